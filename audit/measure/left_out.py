"""Stops a run whose detected shape leaves out much of the rows' text, since its figures would mean nothing."""

import re
from collections.abc import Iterator
from typing import Any

from audit.core.errors import Refusal
from audit.core.quoting import share
from audit.core.records import Layout
from audit.formats.base import Batch
from audit.shapes.cells import letters
from audit.shapes.detect import one_a_line
from audit.shapes.header import plain_name

# Whatever their size, these are fed before a prompt by the trainers that know them.
_PREAMBLES = {"system": "system", "system_prompt": "system", "system_message": "system", "history": "history"}
_NEVER_FED = re.compile(r"meta(data)?(\..*)?|tools?(\..*)?|.*kwargs")
# Addresses, hashes and tags have no spaces. Nor has Chinese, Japanese or Thai.
_PROSE = re.compile("\\S\\s+\\S|[\u0e00-\u0eff\u3040-\u9fff]")
_LARGE_SHARE = 1 / 3
_LEAST_FOR_A_ROW = 40  # characters on average: shorter columns are titles and names, however short the example is
_LARGE_ALONE = 1500  # characters in one row


def refuse_left_out_text(file: str, batch: Batch, layout: Layout) -> None:
    others = _other_columns(batch, layout)
    if not others:
        return
    for name in others:
        if plain_name(name) in _PREAMBLES and "text" not in layout.columns and any(_sizes(batch.values(name))):
            role = _PREAMBLES[plain_name(name)]
            raise Refusal(_message(file, name, "", [["--column", f"{role}={name}"]], layout))
    sizes = _row_sizes(batch, others)
    if sum(sizes) <= _LEAST_FOR_A_ROW * batch.size and max(sizes) < _LARGE_ALONE:
        return
    measured = _row_sizes(batch, layout.names)
    if not _is_large(sizes, measured):
        return
    # Only now is it worth the time to discount copies of the example, and what is not prose.
    own = {name: _new_prose(batch, name, layout) for name in others}
    left_out = [sum(sizes) for sizes in zip(*own.values(), strict=True)]
    if _is_large(left_out, measured):
        name = max(own, key=lambda name: sum(own[name]))
        portion = share(sum(own[name]), sum(left_out) + sum(measured))
        raise Refusal(
            _message(file, name, f", which holds {portion} of the text,", _ways_to_measure(name, batch, layout), layout)
        )


def _other_columns(batch: Batch, layout: Layout) -> list[str]:
    """Those seen in the first rows, and any that only later rows have."""
    known = {name.partition(".")[0] for name in (*layout.names, *layout.unused.texts)}
    late = [name for name in batch.column_names() if name not in known and name not in layout.names]
    names = dict.fromkeys([*layout.unused.texts, *late])
    return [name for name in names if name not in layout.unused.media and not _NEVER_FED.fullmatch(plain_name(name))]


def _is_large(left_out: list[int], measured: list[int]) -> bool:
    total = sum(left_out)
    if total >= _LARGE_SHARE * (total + sum(measured)) and total > _LEAST_FOR_A_ROW * len(left_out):
        return True
    return any(size >= max(_LARGE_ALONE, 2 * own) and own for size, own in zip(left_out, measured, strict=True))


def _strings(value: Any, depth: int = 8) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict):
        for item in value.values():
            yield from _strings(item, depth - 1)
    elif depth and isinstance(value, list) and not (value and isinstance(value[0], int | float)):
        for item in value:
            yield from _strings(item, depth - 1)


def _sizes(values: list[Any]) -> list[int]:
    kinds = set(map(type, values))
    if kinds == {str}:
        return list(map(len, values))
    if kinds.isdisjoint((str, list, dict)):
        return [0] * len(values)
    return [sum(map(len, _strings(value))) for value in values]


def _row_sizes(batch: Batch, columns: list[str]) -> list[int]:
    return list(map(sum, zip(*(_sizes(batch.values(name)) for name in columns), strict=True)))


def _new_prose(batch: Batch, column: str, layout: Layout) -> list[int]:
    """For each row, the characters of prose in the column that the example does not hold."""
    sizes = []
    for value, row in zip(batch.values(column), batch.rows(layout.names), strict=True):
        example = list(_strings(row))
        texts = list(_strings(value))
        is_a_copy = letters(texts) in letters(example)
        known = set(example)
        new = [] if is_a_copy else [text for text in texts if _is_prose(text) and text not in known]
        size = sum(map(len, new))
        # A rendering of the whole example adds only its markers.
        if new and all(own in new[0] for own in example if _is_prose(own)) and size < 2 * sum(map(len, example)) + 200:
            size = 0
        sizes.append(size)
    return sizes


def _is_prose(text: str) -> bool:
    return len(text) >= _LARGE_ALONE or _PROSE.search(text) is not None


def _ways_to_measure(name: str, batch: Batch, layout: Layout) -> list[list[str]]:
    spelling = name + _path_to_text(max(batch.values(name), key=lambda value: sum(map(len, _strings(value)))))
    ways = [["--column", f"text={spelling}"]]
    if layout.conversational:
        return ways
    if list(layout.columns) in (["prompt"], ["prompt", "input"]):
        ways.insert(0, ["--column", f"completion={spelling}"])
    fields = [layout.spelling(role) for role in layout.columns if role not in ("label", "history")]
    fields.insert(1 if len(fields) == 1 else 0, spelling)
    return [*ways, ["--template", "\\n".join(f"{{{field}}}" for field in fields)]]


def _path_to_text(value: Any) -> str:
    """The indexes and keys that lead to most of a value's text."""
    if isinstance(value, dict) and value:
        key = max(value, key=lambda key: sum(map(len, _strings(value[key]))))
        return f".{key}{_path_to_text(value[key])}"
    if isinstance(value, list) and value and not isinstance(value[0], str):
        return f"[*]{_path_to_text(value[0])}"
    return ""


def _message(file: str, column: str, aside: str, ways: list[list[str]], layout: Layout) -> str:
    late = "" if column in layout.unused.texts else " If only late rows have it, first give it to the first row too."
    return (
        f"In {file}, the column {column}{aside} is not part of the detected example, so the lengths may not be "
        f"those that a trainer feeds.{late} To measure it, add one of:{one_a_line(ways)}"
        f"\n  If the trainer does not read it, add: --shape {layout.shape}"
    )

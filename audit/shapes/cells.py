"""Reads and shortens the strings inside a row, however deep they lie."""

import json
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from audit.core.records import EVERY_ITEM, Layout, Path, Row, Span

_JOINT = " "  # between the strings of a list that is read as one text


class Place(NamedTuple):
    """A cell, or a string inside one, that holds a passage's text from the character `start`."""

    path: Path
    start: int = 0


def read(value: Any, path: Path) -> Any:
    """What lies at `path`, or None. The strings that EVERY_ITEM reaches are joined."""
    if not path or value is None:
        return value
    step, rest = path[0], path[1:]
    if step == EVERY_ITEM and isinstance(value, list):
        items = [read(item, rest) for item in value]
        return _JOINT.join(items) if all(isinstance(item, str) for item in items) else items
    if isinstance(step, int) and isinstance(value, list):
        return read(value[step], rest) if -len(value) <= step < len(value) else None
    return read(value.get(step), rest) if isinstance(value, dict) else None


def gaps(spans: Sequence[Span], size: int) -> list[Span]:
    """What lies before, between and after these spans, which are in order."""
    return list(zip([0, *(stop for _, stop in spans)], [*(start for start, _ in spans), size], strict=True))


def without(row: Row, removals: Iterable[tuple[Path, Span]]) -> Row:
    """A copy of `row` that lacks these characters. Nothing in `row` is modified."""
    by_path: defaultdict[Path, list[Span]] = defaultdict(list)
    for path, span in removals:
        by_path[path].append(span)
    for path, spans in by_path.items():
        row = _without(row, path, sorted(spans))
    return row


def _without(value: Any, path: Path, removed: list[Span]) -> Any:
    if not path:
        return "".join(value[start:stop] for start, stop in gaps(removed, len(value)))
    if path[0] == EVERY_ITEM and isinstance(value, list):
        return _items_without(value, path[1:], removed)
    copy = value.copy()
    copy[path[0]] = _without(value[path[0]], path[1:], removed)
    return copy


class _Items:
    """A list that is read as one text. It equals only itself, so that it can be a key however long it is."""

    def __init__(self, items: list[Any], path: Path) -> None:
        self.items, self.path = items, path

    def __hash__(self) -> int:
        return id(self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Items) and other.items is self.items and other.path == self.path


@lru_cache(maxsize=4)
def _origins(own: _Items) -> list[int]:
    """Where each item starts in the joined text, and where one more would. Every chunk of a list asks again."""
    return list(accumulate((len(read(item, own.path)) + len(_JOINT) for item in own.items), initial=0))


def _items_without(items: list[Any], path: Path, removed: list[Span]) -> list[Any]:
    """`removed` counts in the joined text. An item that loses all its text is left out."""
    origins = _origins(_Items(items, path))
    touched: set[int] = set()
    for start, stop in gaps(removed, origins[-1]):
        touched.update(range(bisect_right(origins, start) - 1, min(bisect_left(origins, stop), len(items))))
    kept = []
    for index in sorted(touched):
        origin, size = origins[index], origins[index + 1] - origins[index] - len(_JOINT)
        own = [(max(start - origin, 0), min(stop - origin, size)) for start, stop in removed]
        own = [(start, stop) for start, stop in own if start < stop]
        if sum(stop - start for start, stop in own) < size:
            kept.append(_without(items[index], path, own) if own else items[index])
    return kept


def letters(texts: list[str]) -> str:
    """For comparing texts that may differ in their spaces."""
    return "".join("".join(texts).split())


def decoded(cell: Any) -> Any:
    """What a cell of JSON text holds. One that is not JSON is left, and fails where it is used."""
    if not isinstance(cell, str):
        return cell
    try:
        return json.loads(cell) if cell else None
    except (ValueError, RecursionError):
        return cell


def unpack_json(row: Row, layout: Layout) -> Row:
    return row | {column: decoded(row[column]) for column in layout.json_columns if column in row}


def pack_json(patch: Row, layout: Layout) -> Row:
    return {
        column: json.dumps(value, ensure_ascii=False) if column in layout.json_columns else value
        for column, value in patch.items()
    }

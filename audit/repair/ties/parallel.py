"""Finds lists that have one value for each word, token or turn of the example."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from audit.core.records import EVERY_ITEM
from audit.repair.ties.evidence import Evidence, Site, Tie, column_at, last_name, spelling
from audit.shapes.dialogue import SYSTEM_ROLES

# Short lists under these names describe the whole row, even where their length happens to agree.
_ORDINARY = re.compile(
    r"(.*_)?(tags|keywords|categories|topics|authors|urls|sources|languages|licenses|images|embeddings?|size|shape)"
)
_TOO_LONG_FOR_CHANCE = 12
_LONG_ENOUGH_ALONE = 24
_FEW = 4
_STORED_UNITS = ("turn", "item")  # which the row itself holds as a list
_PIECES = re.compile(r"\w+|[^\w\s]")
_SENTENCE_ENDS = re.compile(r"(?<=[.!?。！？])\s*(?=[^\s.!?])")


class _Sized(NamedTuple):
    size: int
    units: list[str]  # of which the example has just so many


def parallel_ties(rows: list[Evidence]) -> Iterator[Tie]:
    sizes: defaultdict[Site, list[_Sized]] = defaultdict(list)
    for row in rows:
        lists = _lists_in(row)
        counts = _counts(row) if lists else {}
        for site, items in lists:
            if _spells_the_text(items, row):
                yield Tie(site, "spells out the example piece by piece")
            flat = sum(len(item) if isinstance(item, list) else 1 for item in items)
            units = [unit for unit, found in counts.items() if len(items) in found or flat in found]
            sizes[site].append(_Sized(len(items), units))
    for site, own in sizes.items():
        for unit in dict.fromkeys(unit for sized in own for unit in sized.units):
            agreeing = [sized.size for sized in own if unit in sized.units]
            if _is_more_than_chance(last_name(site), unit, set(agreeing), share=len(agreeing) / len(own)):
                yield Tie(site, f"has a value for each {unit} of the example")
                break


def proven_parallel(row: Evidence) -> Iterator[Tie]:
    """What one row shows beyond chance, whatever the column holds in other rows."""
    for site, items in _lists_in(row):
        if _spells_the_text(items, row):
            yield Tie(site, "spells out the example piece by piece")
        # A vector of a fixed size is as long as some row's text, in a large dataset. Tags repeat, and it does not.
        elif len(items) >= _LONG_ENOUGH_ALONE and 2 * len(set(map(str, items))) <= len(items):
            units = (unit for unit in ("word", "character") if len(items) in _counts(row)[unit])
            yield from (Tie(site, f"has a value for each {unit} of the example") for unit in units)


def _lists_in(row: Evidence) -> list[tuple[Site, list[Any]]]:
    """A list that the example is joined from is cut with it. Only a list inside one of its items is left behind."""
    cut_along = set(row.lists)
    for site, value in row.values if cut_along else ():
        is_text = isinstance(value, str) and any(value in text for text in row.texts)
        if EVERY_ITEM in site and not is_text and _items(value):
            cut_along.discard(column_at(site))
    outer = ((site, value) for site, value in row.values if EVERY_ITEM not in site and column_at(site) not in cut_along)
    return [(site, items) for site, value in outer if (items := _items(value))]


def _items(value: Any) -> list[Any]:
    """A list; or tags in one string, as in `O O B-PER` or `0010`."""
    if isinstance(value, str) and len(value) >= _TOO_LONG_FOR_CHANCE:
        parts = value.replace(",", " ").split()
        if len(parts) < 2:
            return list(value) if len(set(value)) <= _FEW else []
        return parts if Counter(parts).most_common(1)[0][1] * 5 >= len(parts) > 5 else []
    return value if isinstance(value, list) else []


def _counts(row: Evidence) -> dict[str, set[int]]:
    """For each unit, the numbers of it that the example has, by one way of counting or another."""
    speakers = [turn.speaker for turn in row.turns]
    spoken = sum(speaker not in SYSTEM_ROLES for speaker in speakers)
    texts = [*row.texts, " ".join(row.texts)] if len(row.texts) > 1 else row.texts
    longest = max(row.texts, key=len, default="")
    lines = longest.split("\n"), [line for line in longest.splitlines() if line.strip()], longest.strip().split("\n\n")
    return {
        "turn": {len(speakers), spoken, speakers.count("assistant"), speakers.count("user")},
        "item": set(row.lists.values()),
        "word": {len(words) for text in texts for words in (text.split(), text.split(" "), _PIECES.findall(text))},
        # With or without special tokens, and shifted or not.
        "token": set(range(row.tokens - 3, row.tokens + 2)) if row.tokens > _TOO_LONG_FOR_CHANCE else {row.tokens},
        "character": {size for text in texts for size in (len(text), len("".join(text.split())))},
        "line": set(map(len, lines)),
        "sentence": {len(_SENTENCE_ENDS.split(longest))},
    }


def _spells_the_text(items: list[Any], row: Evidence) -> bool:
    if len(items) < 4 or not all(isinstance(item, str | int) for item in items):
        return False
    return spelling("".join(map(str, items))) in row.spellings


def _is_more_than_chance(name: str, unit: str, sizes: set[int], share: float) -> bool:
    """Lengths that agree by chance do so in a small share of the rows, and only while they are small."""
    varies = len(sizes) > 1
    if max(sizes) >= _TOO_LONG_FOR_CHANCE and share > (0.25 if varies else 0.5):
        return not name.endswith(("embedding", "embeddings"))
    is_ordinary = _ORDINARY.fullmatch(name) and len(sizes) < 3
    is_enough = max(sizes) > (1 if unit in _STORED_UNITS or varies else _FEW)
    return share >= 0.9 and is_enough and not is_ordinary

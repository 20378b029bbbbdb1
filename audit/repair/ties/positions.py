"""Finds numbers that point into the example: by their names, by what they quote, or by where they fall."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any, NamedTuple

from audit.core.records import EVERY_ITEM
from audit.repair.ties.evidence import Evidence, Site, SpeltRange, Tie, last_name, snake
from audit.shapes.parts.marks import POSITION_NAME

_ID = re.compile(r"(.*_)?((doc|[gu]?u|[pqs])?ids?|identifiers?)")
_MAY_BE_AN_ID = re.compile(r"(.*_)?(key|ref|code|sku|slug|name|no|number)")
# Numbers under these names may well be small and in order, and still point at nothing.
_ORDINARY = re.compile(
    rf"{_ID.pattern}|(.*_)?(years?|month|day|date|time|timestamp|version|size|shape|dims?|resolution|width|height"
    r"|pages?|tags?|labels?|categor(y|ies)|class(es)?|topics?|embeddings?|votes?|helpful|b?box(es)?|scores?|count|likes"
    r"|views|ages?|grades?|price|chapter|section|verses?|season|episode)"
)
# Such as `span_id`, `age_range` and `page_start`.
_OF_SOMETHING_ELSE = re.compile(r"(.*_)?((span|range)_id|(age|year|date|time|page|price|grade|score)s?_[a-z]+)")
_SHORTEST_PROOF = 6  # characters of a quote that chance would not put at a given position
_MOST = 0.9  # of the values: a few wrong annotations do not make the rest independent of the text
# How unlikely it must be that numbers fall on word boundaries by chance: one series, or a start with its end.
_CHANCE_ALONE, _CHANCE_OF_A_PAIR = 0.002, 0.06
_CHANCE_OF_TWO_COLUMNS = 0.005  # A row has many pairs of columns that could agree.


class _Number(NamedTuple):
    value: int
    row: Evidence


class _Group(NamedTuple):
    """The whole numbers that lie directly in one object or short list."""

    numbers: dict[str | int, int]
    row: Evidence
    is_spelt: bool = False


def position_ties(rows: list[Evidence]) -> Iterator[Tie]:
    numbers: defaultdict[Site, list[_Number]] = defaultdict(list)
    groups: defaultdict[Site, list[_Group]] = defaultdict(list)
    for row in rows:
        for site, value in row.values:
            if type(value) is int and value >= 0:  # A negative one says that there is no answer.
                numbers[site].append(_Number(value, row))
            elif value and isinstance(value, dict | list):
                groups[site].append(_Group(_numbers_in(value), row, isinstance(value, SpeltRange)))
    for site, own in numbers.items():
        in_range = _mostly([value <= row.bound for value, row in own])
        if in_range and (_is_named_so(last_name(site)) or _quote_the_text(site, own) or _fall_on_words(site, own)):
            yield Tie(site, "holds positions in the example")
    for site, members in groups.items():
        if keys := _start_and_end(site, members):
            # At the top of a row, the start and the end are columns of their own.
            sites = [site] if site else [(str(key),) for key in keys]
            yield from (Tie(each, "holds spans of the example") for each in sites)


def proven_positions(row: Evidence) -> Iterator[Tie]:
    """What one row shows beyond chance, whatever the column holds in other rows."""
    for site, value in row.values:
        if type(value) is int and 0 < value <= row.bound and not _is_ordinary(last_name(site)):
            quotes = [quote for own in row.quotes_near(site) for quote in own if len(quote) >= _SHORTEST_PROOF]
            if any(text.startswith(quote, value) for text in row.texts for quote in quotes):
                yield Tie(site, "holds positions in the example")
        elif site[-1:] == (EVERY_ITEM,) and isinstance(value, dict):
            named = sorted(number for key, number in _numbers_in(value).items() if _is_named_so(snake(str(key))))
            if len(named) == 2 and any(_is_words(text, *named) for text in row.texts):
                yield Tie(site, "holds spans of the example")


def _is_words(text: str, start: int, stop: int) -> bool:
    return 0 <= start < stop <= len(text) and _is_edge(text, start, True) and _is_edge(text, stop, False)


def _is_named_so(name: str) -> bool:
    return bool(POSITION_NAME.fullmatch(name)) and not _OF_SOMETHING_ELSE.fullmatch(name)


def _is_ordinary(name: str) -> bool:
    return bool(_ORDINARY.fullmatch(name) or _OF_SOMETHING_ELSE.fullmatch(name))


def _numbers_in(container: dict[str, Any] | list[Any]) -> dict[str | int, int]:
    if isinstance(container, list):
        return {at: item for at, item in enumerate(container) if type(item) is int} if len(container) <= 8 else {}
    return {key: item for key, item in container.items() if type(item) is int and not _is_ordinary(snake(str(key)))}


def _mostly(results: list[bool]) -> bool:
    return bool(results) and sum(results) >= _MOST * len(results)


def _quote_the_text(site: Site, numbers: list[_Number]) -> bool:
    """Whether a string beside each number stands in the text at that character, or at that word."""
    found = []
    for value, row in numbers[:200]:
        found.append(any(_stands_at(row, value, quotes) for quotes in row.quotes_near(site) if quotes))
        if found.count(False) > 20:
            return False
    return _mostly(found) and any(value for value, _ in numbers)


def _stands_at(row: Evidence, position: int, quotes: set[str]) -> bool:
    for text, words in zip(row.texts, row.word_starts, strict=True):
        if position > len(text):
            continue
        starts = [position, *words[position : position + 1]]
        if any(text.endswith(q, 0, position) or any(text.startswith(q, at) for at in starts) for q in quotes):
            return True
    return False


def _chance(numbers: list[_Number], are_starts: bool) -> float:
    """How likely it is that so many unrelated numbers all begin a word, or all end one. 1 if these do not."""
    shares: dict[int, float] = {}
    hits = []
    for value, row in numbers[:200]:
        text = next((text for text in row.texts if _is_edge(text, value, are_starts)), None)
        hits.append(text is not None)
        if text and value:
            shares[value] = len(text[:2000].split()) / len(text[:2000])
    return math.prod(shares.values()) if _mostly(hits) else 1.0


def _is_edge(text: str, position: int, is_start: bool) -> bool:
    before, after = text[position - 1 : position] if position else "", text[position : position + 1]
    inside, outside = (after, before) if is_start else (before, after)
    return bool(inside.strip()) and not (outside.isalnum() and inside.isalnum())


def _fall_on_words(site: Site, numbers: list[_Number]) -> bool:
    if _is_ordinary(last_name(site)):
        return False
    return min(_chance(numbers, True), _chance(numbers, False)) < _CHANCE_ALONE


def _start_and_end(site: Site, groups: list[_Group]) -> tuple[str | int, str | int] | None:
    """The keys of two numbers that are, in every group, a start and an end."""
    keys = [key for key in groups[0].numbers if _mostly([key in group.numbers for group in groups])][:8]
    for first, second in combinations(keys, 2):
        full = [group for group in groups if first in group.numbers and second in group.numbers]
        for start, end in ((first, second), (second, first))[: 1 if isinstance(first, int) else 2]:
            in_order = [0 <= group.numbers[start] <= group.numbers[end] <= group.row.bound for group in full]
            if _mostly(in_order) and _is_a_span(site, full, start, end):
                return start, end
    return None


def _is_a_span(site: Site, groups: list[_Group], start: str | int, end: str | int) -> bool:
    """In a list, the form is enough. A lone pair or object is as often metadata, and needs more."""
    name, pairs = last_name(site), [(group.numbers[start], group.numbers[end]) for group in groups]
    if site and site[-1] == EVERY_ITEM:
        if not _ID.fullmatch(name):
            return "box" not in name
    elif isinstance(start, int):
        if _is_ordinary(name) or any(len(group.numbers) != 2 for group in groups):
            return False
        may_be_ids = groups[0].is_spelt and (_MAY_BE_AN_ID.fullmatch(name) or _count_rows(pairs))
        if len(set(pairs)) > 2 and not may_be_ids:
            return True
    starts, ends = ([_Number(group.numbers[key], group.row) for group in groups] for key in (start, end))
    chances = _chance(starts, are_starts=True), _chance(ends, are_starts=False)
    return max(chances) < 1 and math.prod(chances) < (_CHANCE_OF_A_PAIR if site else _CHANCE_OF_TWO_COLUMNS)


def _count_rows(pairs: list[tuple[int, int]]) -> bool:
    """As a shard and a place in it do: the pairs rise from row to row, or many rows share a few first numbers."""
    rises = _mostly([earlier < later for earlier, later in pairwise(pairs)])
    return rises or (len(set(pairs)) == len(pairs) and 3 * len({first for first, _ in pairs}) <= len(pairs))

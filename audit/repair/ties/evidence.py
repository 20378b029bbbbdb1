"""A row as the tests for a tie see it: the example's text beside every other value."""

import ast
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from audit.core.records import EVERY_ITEM, Row
from audit.shapes.dialogue import Turn

# The keys that lead to a value, with every index of a list as EVERY_ITEM. Values at one site mean the same thing.
Site: TypeAlias = tuple[str, ...]

_MOST_DEPTH = 32
_LONGEST_QUOTE = 300
_SUBWORD_MARKS = re.compile(r"\s|##|[▁Ġ]")
_WHOLE_NUMBER = re.compile(r"-?\d{1,12}")
_RANGES = re.compile(r"\d{1,9}[-: ]\d{1,9}([;,|] ?\d{1,9}[-: ]\d{1,9})*")
_NAME_PARTS = re.compile(r"(?<=[a-z])(?=[A-Z])|[\s.-]+")


class Tie(NamedTuple):
    site: Site
    why: str  # continues a sentence that the column's name begins

    @property
    def column(self) -> str:
        return column_at(self.site)


def column_at(site: Site) -> str:
    """As --copy-column takes it: the keys up to the first list."""
    return ".".join(site[: site.index(EVERY_ITEM)] if EVERY_ITEM in site else site)


def snake(name: str) -> str:
    return _NAME_PARTS.sub("_", name).lower()


def last_name(site: Site) -> str:
    return snake(next((key for key in reversed(site) if key != EVERY_ITEM), ""))


@dataclass
class Evidence:
    others: Row  # the values that are no part of the example
    texts: list[str]  # each cell or message that the example is made of
    turns: list[Turn]
    tokens: int
    lists: dict[str, int]  # the size of each list whose items the example is joined from
    aligned: list[str]  # the columns that are files which match the text line for line

    @cached_property
    def filled(self) -> set[Site]:
        return filled_sites(self.others)

    @cached_property
    def bound(self) -> int:
        """No position in the example is larger."""
        return max(self.tokens, sum(len(text.encode(errors="replace")) + 1 for text in self.texts))

    @cached_property
    def values(self) -> list[tuple[Site, Any]]:
        """Every value at any depth, containers too. The items of a list of floats are passed over."""
        return list(_walk((), self.others))

    def column_where(self, test: Callable[[Site, Any], bool]) -> str | None:
        return next((column_at(site) for site, value in self.values if site and test(site, value)), None)

    def quotes_near(self, site: Site) -> tuple[set[str], set[str]]:
        """The short strings that are whole columns, and those inside the column of this site."""
        return self._quotes[None], self._quotes[site[0]]

    @cached_property
    def _quotes(self) -> defaultdict[str | None, set[str]]:
        quotes: defaultdict[str | None, set[str]] = defaultdict(set)
        for site, value in self.values:
            if isinstance(value, str) and 1 < len(value) <= _LONGEST_QUOTE:
                quotes[site[0] if len(site) > 1 else None].add(value)
        return quotes

    @cached_property
    def word_starts(self) -> list[list[int]]:
        """For each text."""
        return [[word.start() for word in re.finditer(r"\S+", text)] for text in self.texts]

    @cached_property
    def spellings(self) -> set[str]:
        return set(map(spelling, self.texts))


class SpeltRange(list[int]):
    """Two numbers in one string, such as `3-7`. Ids are often written so too."""


def filled_sites(others: Row) -> set[Site]:
    return {site for site, value in _walk((), others) if site and value not in (None, [], -1)}


def spelling(text: str) -> str:
    """What is the same in a text and in its words or tokens, joined."""
    return _SUBWORD_MARKS.sub("", text).lower()


def _walk(site: Site, value: Any) -> Iterator[tuple[Site, Any]]:
    yield site, value
    if len(site) > _MOST_DEPTH:
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _walk((*site, str(key)), item)
    elif isinstance(value, list) and not (len(value) > 8 and isinstance(value[0], float)):
        for item in value:
            yield from _walk((*site, EVERY_ITEM), item)


def decoded(value: Any, depth: int = _MOST_DEPTH) -> Any:
    """The value with the numbers and lists that are spelt as text read, as a CSV file has all of them."""
    if isinstance(value, dict) and depth:
        return {key: decoded(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth:
        return value if len(value) > 8 and isinstance(value[0], float) else [decoded(v, depth - 1) for v in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)  # A column of whole numbers that has a null becomes floats in pandas.
    if not isinstance(value, str):
        return value
    if _WHOLE_NUMBER.fullmatch(value):
        return int(value)
    if _RANGES.fullmatch(value):
        ranges = [SpeltRange(map(int, pair)) for pair in re.findall(r"(\d+)[-: ](\d+)", value)]
        return ranges if len(ranges) > 1 else ranges[0]
    return _parsed(value, depth) if depth and value[:1] + value[-1:] in ("[]", "{}", "()") else value


def _parsed(text: str, depth: int) -> Any:
    # NumPy prints an array with no commas.
    for parse, source in ((json.loads, text), (ast.literal_eval, re.sub(r"(?<=[\d'\]])\s+(?=[-\d'\[])", ", ", text))):
        try:
            value = parse(source)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return decoded(value, depth - 1) if isinstance(value, list | tuple | dict) else text
    return text

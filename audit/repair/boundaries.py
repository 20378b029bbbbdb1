"""Where to cut a string: at a paragraph, a sentence, a line or a word, and never inside a grapheme."""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import cache, lru_cache
from typing import Any

_SENTENCE = r"""[.!?…؟।]["'”’»)\]]*"""
_WIDE_SENTENCE = "[。！？][」』”）]*"
# A space stays with the word after it, which is how most vocabularies hold words.
_LAST = [
    re.compile(f".*(?:{pattern})", re.DOTALL).match
    for pattern in (
        r"\n[ \t\r]*\n(?=.)",
        rf"{_SENTENCE}(?:\r?\n(?=.)|(?=\s))|{_WIDE_SENTENCE}(?=.)",
        r"\n(?=.)",
        r"\S(?=\s)|[，、；：](?=.)",
        r"\s(?=.)",
    )
]
_FIRST = [
    re.compile(pattern).search
    for pattern in (r"\n[ \t\r]*\n", rf"{_SENTENCE}\s+|{_WIDE_SENTENCE}", r"\n", r"\s(?=\S)|[，、；：]", r"\s")
]
_WORD_LEVEL = 3
_VISIBLE = re.compile(r"\S").search
# No grapheme spans two characters from these ranges. As a pattern, they would take long to compile.
_SIMPLE = ("\t\n", " ~", "\u00c0\u024f", "\u0400\u0481", "\u3041\u3096", "\u30a1\u30fa", "\u4e00\u9fff", "\uac00\ud7a3")
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))


@cache
def _graphemes() -> Any:
    import regex

    return regex.compile(r"\X").finditer


@lru_cache(maxsize=1 << 14)
def _is_simple(character: str) -> bool:
    return any(ends[0] <= character <= ends[1] for ends in _SIMPLE)


def grapheme_around(text: str, position: int, floor: int = 0) -> tuple[int, int]:
    """The grapheme boundaries at or before `position`, and at or after it. `floor` is a known boundary."""
    if position <= floor or position >= len(text) or (_is_simple(text[position - 1]) and _is_simple(text[position])):
        return position, position
    # The library looks back through all the text that it is given, so it is given only the neighbourhood.
    reach = 16
    while True:
        start, stop = _outside_a_flag(text, max(position - reach, floor), floor), position + reach
        ends = [start, *(start + found.end() for found in _graphemes()(text[start:stop]))]
        index = bisect_left(ends, position)
        # A slice that begins inside a grapheme can get its first two wrong, and one that ends inside, its last.
        if (index > 2 or start == floor) and (ends[index] < stop or stop >= len(text)):
            return (position, position) if ends[index] == position else (ends[index - 1], ends[index])
        reach *= 4


def _outside_a_flag(text: str, position: int, floor: int) -> int:
    """A flag is two letters, so only counting from the start of a run of them tells where one begins."""
    if text[position] not in _FLAG_LETTERS:
        return position
    before = text[floor:position]
    return position - (len(before) - len(before.rstrip(_FLAG_LETTERS))) % 2


def _is_risky(text: str, position: int, risky_starts: str) -> bool:
    """Whether the part that begins here would begin with one of these characters."""
    first = _VISIBLE(text, position) if risky_starts else None
    return first is not None and first[0] in risky_starts


def last_boundary(text: str, start: int, word_low: int, low: int, high: int, risky_starts: str = "") -> int:
    """The best place to end `text[start:]`: from `low` to `high`, or from `word_low` to spare a word.

    It is `start` itself only if the first grapheme reaches past `high`.
    """
    for level, match in enumerate(_LAST):
        least = max((low if level < _WORD_LEVEL else word_low) - 1, start)
        found = match(text, least, high + 1)
        while found and _is_risky(text, found.end(), risky_starts):
            found = match(text, least, found.end())
        if found and start < found.end() <= high and grapheme_around(text, found.end(), start)[0] == found.end():
            return found.end()
    safe = (at for at in range(high, start, -1) if not _is_risky(text, at, risky_starts))
    return grapheme_around(text, next(safe, high), start)[0]


def first_boundary(text: str, floor: int, low: int, high: int, word_high: int, risky_starts: str = "") -> int:
    """The best place to begin: from `low` to `high`, or up to `word_high` to spare a word."""
    for level, search in enumerate(_FIRST):
        most = high if level < _WORD_LEVEL else word_high
        found = search(text, max(low - 1, 0), most + 1)
        while found and _is_risky(text, found.end(), risky_starts):
            found = search(text, found.end(), most + 1)
        if found and low <= found.end() <= most and grapheme_around(text, found.end(), floor)[0] == found.end():
            return found.end()
    safe = (at for at in range(low, len(text)) if not _is_risky(text, at, risky_starts))
    return grapheme_around(text, next(safe, low), floor)[1]

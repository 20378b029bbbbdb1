"""Where to cut a string: at a paragraph, a sentence, a line or a word, and never inside a grapheme."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property

import regex

from audit.core.arrays import Ints
from audit.core.records import Span
from audit.shapes.builder import Passage

FILL = 0.9  # A better boundary is worth this much of the limit, and no more.
_WORD_TOKENS = 8  # How far back a cut may go to spare a word, when the limit is small.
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
SENTENCE_BREAK = re.compile(rf"{_SENTENCE}\s+|{_WIDE_SENTENCE}\s*|\n\s*")
_WORD_LEVEL = 3
_VISIBLE = re.compile(r"\S").search
_GRAPHEMES = regex.compile(r"\X").finditer
_TWO_GRAPHEMES = re.compile(r"[\t\n -~]{2}").match  # plain ASCII, which needs no closer look
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))


def grapheme_around(text: str, position: int, floor: int = 0) -> tuple[int, int]:
    """The grapheme boundaries at or before `position`, and at or after it. `floor` is a known boundary."""
    if position <= floor or position >= len(text) or _TWO_GRAPHEMES(text, position - 1):
        return position, position
    # The library looks back through all the text that it is given, so it is given only the neighbourhood.
    reach = 16
    while True:
        start, stop = _outside_a_flag(text, max(position - reach, floor), floor), position + reach
        ends = [start, *(start + found.end() for found in _GRAPHEMES(text[start:stop]))]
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


class TokenizedText:
    """A passage with the estimated end of each of its tokens, so that a number of tokens can be turned into a cut."""

    def __init__(self, passage: Passage, ends: Ints, risky_starts: str, special: Iterable[Span] = ()) -> None:
        self.passage, self.text = passage, passage.text
        self._risky_starts = risky_starts
        self._ends = ends.data  # Indexing it gives plain ints, quickly.
        self.count = len(self._ends)
        self._whole: list[Span] = []  # which no cut falls inside, with those that overlap made one
        for start, stop in sorted([*passage.whole, *special]):
            if self._whole and start < self._whole[-1][1]:
                self._whole[-1] = self._whole[-1][0], max(stop, self._whole[-1][1])
            else:
                self._whole.append((start, stop))

    def around(self, position: int) -> Span:
        """The nearest places at or before `position`, and at or after it, that break no span."""
        index = bisect_right(self._whole, (position, -1)) - 1
        return self._whole[index] if index >= 0 and position < self._whole[index][1] else (position, position)

    def least_stop(self, start: int) -> int:
        """The end of the smallest part that begins at `start`."""
        return self.around(grapheme_around(self.text, start + 1, start)[1])[1]

    def position(self, tokens: int) -> int:
        return 0 if tokens <= 0 else self._ends[tokens - 1] if tokens <= self.count else len(self.text)

    def before(self, position: int) -> int:
        return bisect_right(self._ends, position) if position else 0

    @cached_property
    def visible(self) -> int:
        """The tokens up to the last one that is not whitespace."""
        return self.before(len(self.text.rstrip()))

    def stop(self, start: int, first: int, least: int, most: int, ceiling: int) -> int:
        """The end of a part that begins at `start`, token `first`, and holds from `least` to `most` tokens."""
        spare = min(least, max(most - _WORD_TOKENS, (most + 1) // 2))
        high = min(self.position(first + most), ceiling)
        low = min(self.position(first + least), high)
        return self._last_boundary(start, self.position(first + spare), low, high)

    def head(self, tokens: int, fill: float = FILL) -> Span:
        start = grapheme_around(self.text, len(self.text) - len(self.text.lstrip()))[0]
        # Whitespace that would fill half the room is not what the user wants kept.
        start = start if start < len(self.text) and self.before(start) * 2 > tokens else 0
        start = self.around(start)[0]
        first = self.before(start)
        if start and first + tokens >= self.count:
            return start, len(self.text)
        stop = self.stop(start, first, int(tokens * fill) + 1, tokens, len(self.text) - 1)
        return start, max(stop, self.least_stop(start))

    def tail(self, tokens: int, fill: float = FILL) -> Span:
        first, last, stop = self.count - tokens, len(self.text.rstrip()) - 1, len(self.text)
        if last >= 0 and (self.count - self.visible) * 2 > tokens:
            first, stop = self.visible - tokens, self.around(grapheme_around(self.text, last + 1)[1])[1]
            if first <= 0:
                return 0, stop
        low = max(1, self.position(first))
        high = min(self.position(first + int(tokens * (1 - fill))), last)
        word_high = min(max(high, self.position(first + min(_WORD_TOKENS, tokens // 2))), last)
        start = self.first_boundary(0, low, high, word_high)
        return min(start, self.around(grapheme_around(self.text, stop - 1)[0])[0]), stop

    def window(self, anchor: Span, tokens: int) -> Span:
        """About so many tokens with `anchor` in their middle. It is kept whole even if it has more."""
        low, high = self.around(anchor[0])[0], self.around(anchor[1])[1]
        spare = tokens - (self.before(high - 1) + 1 - self.before(low))
        if spare <= 0:
            return low, high
        first = min(self.before(low) - spare // 2, self.count - tokens)
        start = 0
        if first > 0:
            earliest, latest = self.position(first), min(self.position(first + int(tokens * (1 - FILL))), low)
            start = min(self.first_boundary(0, min(earliest, low), latest, low), low)
        first = self.before(start)
        if first + tokens >= self.count:
            return start, len(self.text)
        return start, max(high, self.stop(start, first, int(tokens * FILL) + 1, tokens, len(self.text) - 1))

    def first_boundary(self, floor: int, low: int, high: int, word_high: int) -> int:
        """The best place to begin: from `low` to `high`, or up to `word_high` to spare a word."""
        text = self.text
        for level, search in enumerate(_FIRST):
            most = high if level < _WORD_LEVEL else word_high
            found = search(text, max(low - 1, 0), most + 1)
            while found and self._is_risky(found.end()):
                found = search(text, found.end(), most + 1)
            if found and low <= found.end() <= most and grapheme_around(text, found.end(), floor)[0] == found.end():
                return self.around(found.end())[1]
        safe = (at for at in range(low, len(text)) if not self._is_risky(at))
        return self.around(grapheme_around(text, next(safe, low), floor)[1])[1]

    def _last_boundary(self, start: int, word_low: int, low: int, high: int) -> int:
        """The best place to end `text[start:]`: from `low` to `high`, or from `word_low` to spare a word.

        It is `start` itself only if the first grapheme or span reaches past `high`.
        """
        text = self.text
        for level, match in enumerate(_LAST):
            least = max((low if level < _WORD_LEVEL else word_low) - 1, start)
            found = match(text, least, high + 1)
            while found and self._is_risky(found.end()):
                found = match(text, least, found.end())
            if found and start < found.end() <= high and grapheme_around(text, found.end(), start)[0] == found.end():
                return self.around(found.end())[0]
        safe = (at for at in range(high, start, -1) if not self._is_risky(at))
        return self.around(grapheme_around(text, next(safe, high), start)[0])[0]

    def _is_risky(self, position: int) -> bool:
        """Whether the part that begins here would begin with a character that its format must not start with."""
        first = _VISIBLE(self.text, position) if self._risky_starts else None
        return first is not None and first[0] in self._risky_starts

"""A string with the place of each token in it, so that a number of tokens can be turned into a cut."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

from audit.core.arrays import Ints
from audit.core.records import Span
from audit.repair.boundaries import first_boundary, grapheme_around, last_boundary

FILL = 0.9  # A better boundary is worth this much of the limit, and no more.
_WORD_TOKENS = 8  # How far back a cut may go to spare a word, when the limit is small.


class TokenizedText:
    """A string with the estimated end of each of its tokens. No cut falls inside one of the spans in `whole`."""

    def __init__(self, text: str, ends: Ints, risky_starts: str = "", whole: Sequence[Span] = ()) -> None:
        self.text = text
        self.risky_starts = risky_starts
        self._ends = ends.data  # Indexing it gives plain ints, quickly.
        self.count = len(self._ends)
        self._whole = _merged(whole)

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
        stop = last_boundary(self.text, start, self.position(first + spare), low, high, self.risky_starts)
        return self.around(stop)[0]

    def head(self, tokens: int) -> Span:
        start = grapheme_around(self.text, len(self.text) - len(self.text.lstrip()))[0]
        # Whitespace that would fill half the room is not what the user wants kept.
        start = start if start < len(self.text) and self.before(start) * 2 > tokens else 0
        start = self.around(start)[0]
        first = self.before(start)
        if start and first + tokens >= self.count:
            return start, len(self.text)
        stop = self.stop(start, first, int(tokens * FILL) + 1, tokens, len(self.text) - 1)
        return start, max(stop, self.least_stop(start))

    def tail(self, tokens: int) -> Span:
        first, last, stop = self.count - tokens, len(self.text.rstrip()) - 1, len(self.text)
        if last >= 0 and (self.count - self.visible) * 2 > tokens:
            first, stop = self.visible - tokens, self.around(grapheme_around(self.text, last + 1)[1])[1]
            if first <= 0:
                return 0, stop
        low = max(1, self.position(first))
        high = min(self.position(first + int(tokens * (1 - FILL))), last)
        word_high = min(max(high, self.position(first + min(_WORD_TOKENS, tokens // 2))), last)
        start = first_boundary(self.text, 0, low, high, word_high, self.risky_starts)
        return min(self.around(start)[1], self.around(grapheme_around(self.text, stop - 1)[0])[0]), stop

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
            start = first_boundary(self.text, 0, min(earliest, low), latest, low, self.risky_starts)
            start = min(self.around(start)[1], low)
        first = self.before(start)
        if first + tokens >= self.count:
            return start, len(self.text)
        return start, max(high, self.stop(start, first, int(tokens * FILL) + 1, tokens, len(self.text) - 1))


def _merged(spans: Sequence[Span]) -> list[Span]:
    """In order, with those that overlap made one."""
    merged: list[Span] = []
    for start, stop in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged

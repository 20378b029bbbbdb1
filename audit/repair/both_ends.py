"""What a text keeps when it loses its middle. Either end of a prompt may hold what it asks."""

import re
from functools import cached_property

from audit.core.records import Span
from audit.repair.boundaries import FILL, SENTENCE_BREAK, TokenizedText, grapheme_around

_LEAST_END = 8  # tokens
_LONGEST_SENTENCE = 40  # tokens; a longer one is material, and may be cut
MOST_NEEDED = 2 * _LONGEST_SENTENCE  # by any one text, to still ask something
_HEAD_FILL = 0.6  # The start can stop early at a good boundary, since the end takes the room that it leaves.
_QUESTION_MARKS = "?？؟"
_SPACE = re.compile(r"\s")


class BothEnds:
    def __init__(self, tokens: TokenizedText, limit: int) -> None:
        self._spare = limit * (1 - FILL)  # tokens that may go unused, so that the end begins with a sentence
        self._tokens, self._text = tokens, tokens.text
        self._start, self._stop = len(self._text) - len(self._text.lstrip()), len(self._text.rstrip())

    @cached_property
    def _sentences(self) -> list[int]:
        """Where each sentence or line but the first begins."""
        text, stop = self._text, self._stop
        found = (own.end() for own in SENTENCE_BREAK.finditer(text, self._start, stop))
        return [at for at in found if at < stop]

    def _sentence_at(self, position: int) -> int:
        return next((at for at in reversed(self._sentences) if at <= position), self._start)

    def _between(self, start: int, stop: int) -> int:
        return self._tokens.before(stop) - self._tokens.before(start)

    @cached_property
    def _first_stop(self) -> int | None:
        """The end of the first sentence, if it is one to keep whole."""
        stop = len(self._text[: self._sentences[0]].rstrip()) if self._sentences else self._stop
        return stop if self._between(self._start, stop) <= _LONGEST_SENTENCE else None

    @cached_property
    def _last_start(self) -> int | None:
        start = self._sentence_at(self._stop)
        return start if self._between(start, self._stop) <= _LONGEST_SENTENCE else None

    @cached_property
    def _needs(self) -> tuple[int, int]:
        """The fewest tokens for the start, and for the end."""
        head = 0 if self._first_stop is None else self._between(self._start, self._first_stop)
        tail = 0 if self._last_start is None else self._between(self._last_start, self._stop)
        return max(head, _LEAST_END), max(tail, _LEAST_END)

    @property
    def least(self) -> int:
        """With fewer tokens than this, a prompt no longer asks anything."""
        return sum(self._needs)

    def kept(self, budget: int) -> list[Span]:
        """About so many tokens, in order."""
        tokens = self._tokens
        is_roomy = budget >= self.least
        start, head_stop = tokens.head(self._for_the_head(budget) if is_roomy else max(budget // 2, 1), _HEAD_FILL)
        if is_roomy and self._first_stop:
            head_stop = max(head_stop, self._whole_around(self._first_stop)[1])
        room = max(budget - self._between(start, head_stop), 1)
        spare = min(self._spare, max(room - self._for_the_tail(budget), 0), room / 2)
        tail_start, stop = tokens.tail(room, 1 - spare / room)
        if is_roomy and self._last_start is not None:
            tail_start = min(tail_start, self._whole_around(self._last_start)[0])
        return [(start, stop)] if tail_start <= head_stop else self._parted((start, head_stop), (tail_start, stop))

    def _for_the_head(self, budget: int) -> int:
        return max(self._needs[0], min(budget // 2, budget - self._for_the_tail(budget)))

    def _for_the_tail(self, budget: int) -> int:
        """At least the last sentence, and the last question with the choices after it, where there is room."""
        head, tail = self._needs
        question = max(map(self._text.rfind, _QUESTION_MARKS))
        for position, room in ((self._stop, budget - head), (question, budget * 3 // 4)):
            if position >= 0 and (wanted := self._between(self._sentence_at(position), len(self._text)) + 1) <= room:
                tail = max(tail, wanted)
        return tail

    def _whole_around(self, position: int) -> Span:
        before, after = grapheme_around(self._text, position)
        return self._tokens.around(before)[0], self._tokens.around(after)[1]

    def _parted(self, head: Span, tail: Span) -> list[Span]:
        """Keeps a space or a line break from between the two, so that no two words become one."""
        text = self._text
        if text[head[1] - 1].isspace() or text[tail[0]].isspace():
            return [head, tail]
        space = _SPACE.match(text, tail[0] - 1) or _SPACE.search(text, head[1], tail[0])
        if space is None:  # All that goes lies inside one word, or the script has no spaces.
            return [head, tail]
        whole = grapheme_around(text, space.start())[0], grapheme_around(text, space.end())[1]
        return _joined([head, whole, tail])


def _joined(spans: list[Span]) -> list[Span]:
    joined = spans[:1]
    for start, stop in spans[1:]:
        if start <= joined[-1][1]:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined

"""Short stand-ins for a long conversation, so that finding its answers takes time in proportion to its length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from audit.core.records import Json

MOST_ANSWERS_WHOLE = 20  # Up to here, excerpts would cost more than they save.
_ANSWERS_AN_EXCERPT = 6


class ChatExcerpt(NamedTuple):
    messages: list[Json]
    answers: list[int]  # places in `messages`. The last of them are those that the excerpt stands for
    stands_for: list[int]  # places in the whole conversation


def excerpts(messages: list[Json], answers: list[int]) -> Iterator[ChatExcerpt]:
    """One for every few answers, with what templates look at: the opening, the neighbours, the last request, the end.

    It is made of steps, each an answer and all up to the next answer, so its roles follow each other as before.
    """
    steps = [messages[start:stop] for start, stop in zip(answers, [*answers[1:], len(messages)], strict=True)]
    requests = [number for number, step in enumerate(steps) if any(message["role"] == "user" for message in step)]
    for first in range(0, len(steps), _ANSWERS_AN_EXCERPT):
        stop = min(first + _ANSWERS_AN_EXCERPT, len(steps))
        neighbourhood = range(max(first - 1, 0), min(stop + 1, len(steps)))
        kept, places = messages[: answers[0]], []
        for number in sorted({0, *neighbourhood, *requests[-1:], len(steps) - 1}):
            if number < stop:
                places.append(len(kept))
            kept += steps[number]
        yield ChatExcerpt(kept, places, answers[first:stop])

"""A repair is a generator: it yields candidate rows, and is sent what measuring them showed.

That keeps each repair a plain sequence of steps, while the candidates of many rows share one call of the
tokenizer. The driver accepts only the very rows that it measured and found sound, which proves that they fit.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

from audit.core.records import Row

Result = TypeVar("Result")

ANSWER_TOO_LONG = "the answer alone does not fit; --cut-answers would shorten it"
SPAN_TOO_LONG = "an entity, answer or word, which is never cut, does not fit"


class RowVerdict(NamedTuple):
    length: int
    excess: int  # tokens over the limit; negative when there is room
    target_excess: int
    errors: tuple[str, ...]  # the error rules that it would break at any limit
    flags: int = 0

    @property
    def is_short_enough(self) -> bool:
        return self.excess <= 0 and self.target_excess <= 0

    @property
    def ok(self) -> bool:
        return self.is_short_enough and not self.errors


Steps: TypeAlias = Generator[list[Row], list[RowVerdict], Result]


class Kept(NamedTuple):
    """A part of the source row that an output row holds."""

    column: str
    unit: str  # characters, tokens or messages
    start: int
    stop: int


class Output(NamedTuple):
    row: Row
    verdict: RowVerdict
    kept: list[Kept]


class Sample(NamedTuple):
    """For the report: some text that was kept, and what lay across the cut from it."""

    kept: str
    across: str
    across_first: bool = False
    across_kept: bool = False  # in the next chunk


@dataclass
class Outcome:
    action: str  # truncated, chunked or dropped
    reason: str
    outputs: list[Output] = field(default_factory=list)
    answers_lost: int = 0
    sample: Sample | None = None


def smallest_tail(limit: int) -> int:
    """The last chunk gets at least this many tokens, which still leaves the one before it 90% full."""
    return max(2, limit // 12)


def set_aside(reason: str) -> Outcome:
    return Outcome("dropped", reason)


def still_broken(verdict: RowVerdict) -> Outcome:
    return set_aside(f"{', '.join(verdict.errors)} after the cut" if verdict.errors else "no cut makes it fit")


def ask(row: Row) -> Steps[RowVerdict]:
    return (yield [row])[0]


def largest_passing(low: int, high: int, test: Callable[[int], Steps[bool]]) -> Steps[int]:
    """The largest number up to `high` that passes, given that `low` does. Small ones are tried first."""
    step, bounded = 1, False
    while low < high:
        trial = (low + high + 1) // 2 if bounded else min(low + step, high)
        if (yield from test(trial)):
            low, step = trial, step * 2
        else:
            high, bounded = trial - 1, True
    return low

"""A repair is a generator: it yields candidate rows, and is sent what measuring them showed.

That keeps each repair a plain sequence of steps, while the candidates of many rows share one call of the
tokenizer. The driver accepts only the very rows that it measured and found sound, which proves that they fit.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias, TypeVar

from audit.core.errors import Refusal
from audit.core.records import Row
from audit.rules.base import RowRule
from audit.rules.rows import too_long

Result = TypeVar("Result")


class Reason(NamedTuple):
    """Why a row is set aside."""

    words: str  # as the manifest and the change log store them
    remedy: str = "The limit is probably too low for this data."  # said when it takes so many rows that a fix stops

    @classmethod
    def of_rules(cls, errors: tuple[RowRule, ...], is_long: bool = False) -> Reason:
        chief = errors[0] if errors else too_long  # No higher limit would mend the others.
        words = ", ".join(rule.name for rule in ((too_long, *errors) if is_long else errors))
        return cls(words, chief.usual_cause or f"`audit rules {chief.name}` says what to do.")

    @classmethod
    def never_cut(cls, words: str) -> Reason:
        return cls(words, "No cut would leave these rows right, so only a higher limit keeps them.")


ANSWER_TOO_LONG = Reason(
    "the answer alone does not fit; --cut-answers would shorten it",
    "The limit is too low for these answers: raise it, or pass --cut-answers.",
)
NO_CUT_FITS = Reason("no cut makes it fit")


def no_middle(why: str) -> Refusal:
    return Refusal(f"--side middle cannot be obeyed: {why}. Nothing was written. Leave out --side, or use chunk.")


class RowVerdict(NamedTuple):
    length: int
    excess: int  # tokens over the limit; negative when there is room
    target_length: int = 0
    target_excess: int = 0
    errors: tuple[RowRule, ...] = ()  # those that it would have at any limit
    flags: int = 0
    kept_errors: int = 0  # the bits of those that --strategy keep lets pass

    @property
    def limit(self) -> int:
        return self.length - self.excess

    @property
    def is_short_enough(self) -> bool:
        return self.excess <= 0 and self.target_excess <= 0

    @property
    def ok(self) -> bool:
        return self.is_short_enough and not self.errors

    @property
    def after_a_cut(self) -> Reason:
        """Why a row is set aside if this is the best that a cut made of it."""
        return Reason(f"{Reason.of_rules(self.errors).words} after the cut") if self.errors else NO_CUT_FITS

    @property
    def smallest_tail(self) -> int:
        """The last chunk gets at least this many tokens, which still leaves the one before it 90% full."""
        return max(2, self.limit // 12)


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


@dataclass
class Outcome:
    action: str  # truncated, chunked or dropped
    reason: str
    outputs: list[Output] = field(default_factory=list)
    answers_lost: int = 0
    remedy: str = ""  # of the reason, for a row that is set aside
    is_a_copy: bool = False  # It is set aside for that, so another row still has its answers.


def set_aside(reason: Reason, is_a_copy: bool = False) -> Outcome:
    return Outcome("dropped", reason.words, remedy=reason.remedy, is_a_copy=is_a_copy)


def ask(row: Row) -> Steps[RowVerdict]:
    return (yield [row])[0]

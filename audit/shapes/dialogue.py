"""A row seen as turns, whether it stores them as messages, as pairs, or in one string."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from audit.core.records import Row, Span

RESULT_ROLES = ("tool", "function", "ipython")
SYSTEM_ROLES = ("system", "developer")


class Turn(NamedTuple):
    speaker: str
    words: str
    is_trained: bool = True  # false for an answer that is there not to be learnt

    @property
    def is_answer(self) -> bool:
        return self.speaker == "assistant" and self.is_trained


@dataclass(frozen=True)
class Dialogue:
    column: str
    turns: list[Turn]
    marks: list[int]  # the end of the system prompt, then the end of each exchange
    keeping: Callable[[list[Span]], Row]  # the row with only these runs of turns
    is_prompt: bool = False  # the row's answer replies to the last exchange, which must therefore stay
    characters: list[int] | None = None  # in one string: where each turn starts, and where the last ends
    judge: str | None = None  # the column that judges the last answer

    @property
    def exchanges(self) -> int:
        return len(self.marks) - 1


def exchange_marks(turns: Sequence[Turn]) -> list[int]:
    """An exchange ends with an answer that no tool result follows, so a call stays with its result."""
    speakers = [*(turn.speaker for turn in turns), ""]
    head = len(list(takewhile(SYSTEM_ROLES.__contains__, speakers)))
    waiting = ("assistant", *RESULT_ROLES)
    ends = [at + 1 for at, turn in enumerate(turns) if turn.is_answer and speakers[at + 1] not in waiting]
    # An opening greeting is no exchange of its own.
    return [head, *(ends[1:] if len(ends) > 1 and "user" not in speakers[: ends[0]] else ends)]


def prompt_marks(turns: Sequence[Turn]) -> list[int]:
    """As `exchange_marks`, with the turns that await the row's answer as the last exchange."""
    return [*(mark for mark in exchange_marks(turns) if mark < len(turns)), len(turns)]


def list_keeper(row: Row, columns: Sequence[str], size: int) -> Callable[[list[Span]], Row]:
    """For turns that are the first `size` items of each of these lists. What follows them stays."""

    def keeping(runs: list[Span]) -> Row:
        runs = [*runs, (size, max(len(row[name]) for name in columns))]
        return row | {name: [item for start, stop in runs for item in row[name][start:stop]] for name in columns}

    return keeping

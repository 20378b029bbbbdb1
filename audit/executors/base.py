"""The one interface that every executor has."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from audit.tasks.job import Job

Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Executor:
    """`submit` starts a task, and returns a function that waits for its result."""

    submit: Callable[[Callable[[Job, Any], Any], Any], Callable[[], Any]]
    workers: int
    in_flight: int

    def map(self, function: Callable[[Job, Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """`tasks` is read only as far ahead as `in_flight`, so a plan of any size fits in memory."""
        waiting: deque[Callable[[], Result]] = deque()
        for task in tasks:
            waiting.append(self.submit(function, task))
            if len(waiting) >= self.in_flight:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

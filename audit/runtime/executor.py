"""The one interface that every executor has: a `map` that keeps the tasks' order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Context = TypeVar("Context")  # what all the tasks of a run share
Task = TypeVar("Task")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Executor(Generic[Context]):
    """`submit` starts a task, and returns a function that waits for its result."""

    submit: Callable[[Callable[[Context, Any], Any], Any], Callable[[], Any]]
    count_workers: Callable[[], int]  # asked again and again, since a cluster may grow
    tasks_a_worker: int

    def map(self, function: Callable[[Context, Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        """`tasks` is read only a little ahead of the workers, so a plan of any size fits in memory."""
        waiting: deque[Callable[[], Result]] = deque()
        for task in tasks:
            waiting.append(self.submit(function, task))
            while len(waiting) >= self.count_workers() * self.tasks_a_worker:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

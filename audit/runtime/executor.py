"""The one interface that every executor has: a `map` that keeps the tasks' order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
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
        """The first tasks start at once, so a caller can set several maps going before it waits for any.

        `tasks` is read only a little ahead of the workers, so a plan of any size fits in memory.
        """
        remaining = iter(tasks)
        waiting: deque[Callable[[], Result]] = deque()

        def start_more() -> None:
            room = self.count_workers() * self.tasks_a_worker - len(waiting)
            waiting.extend(self.submit(function, task) for task in islice(remaining, max(room, not waiting)))

        def results() -> Iterator[Result]:
            while waiting:
                yield waiting.popleft()()
                start_more()

        start_more()
        return results()

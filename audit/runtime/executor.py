"""The one interface that every executor has: a `map` that keeps the tasks' order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, Generic, TypeVar

Context = TypeVar("Context")  # what all the tasks of a run share
Task = TypeVar("Task")
Result = TypeVar("Result")

LONGEST_RUN = 8  # tasks. Progress shows only when a run ends.


@dataclass(frozen=True)
class Executor(Generic[Context]):
    """`submit` starts a task, and returns a function that waits for its result."""

    submit: Callable[[Callable[[Context, Any], Any], Any], Callable[[], Any]]
    count_workers: Callable[[], int]  # asked again and again, since a cluster may grow
    tasks_a_worker: int
    longest_run: int = 1  # More only where a worker can be stopped part way.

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

    def map_in_runs(
        self, function: Callable[[Context, Task], Result], tasks: Sequence[Task], shared: Callable[[Task], object]
    ) -> Iterator[Result]:
        """As `map`, but one worker takes a run of tasks that share some work, so that it is done less often.

        `shared` names that work, or gives None.
        """
        return chain.from_iterable(self.map(partial(_each, function), self._runs(tasks, shared)))

    def _runs(self, tasks: Sequence[Task], shared: Callable[[Task], object]) -> Iterator[list[Task]]:
        start = 0
        while start < len(tasks):
            # Runs shorten towards the end, so that no worker is left alone with a long one.
            fair_share = (len(tasks) - start) // (2 * max(self.count_workers(), 1))
            run, work = [tasks[start]], shared(tasks[start])
            for task in tasks[start + 1 : start + min(fair_share, self.longest_run)]:
                if work is None or shared(task) != work:
                    break
                run.append(task)
            start += len(run)
            yield run


def _each(function: Callable[[Context, Task], Result], context: Context, tasks: list[Task]) -> list[Result]:
    return [function(context, task) for task in tasks]

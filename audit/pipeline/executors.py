"""Chooses where a plan's tasks run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from audit.formats.cursors import forget_cursor
from audit.plan.context import WorkerContext
from audit.plan.plan import Plan
from audit.runtime.cluster import ray_executor
from audit.runtime.executor import Executor
from audit.runtime.local import available_cpus, local_executor

PieceExecutor: TypeAlias = Executor[WorkerContext]

_SMALLEST_FOR_A_POOL = 1 << 19  # bytes


@contextmanager
def executor_for(plan: Plan) -> Iterator[PieceExecutor]:
    settings = plan.settings
    if settings.ray:
        chosen = ray_executor(settings.ray, plan.context, settings.workers)
    else:
        plan.compile()
        cpus = settings.workers or available_cpus()
        is_worth_a_pool = plan.size >= _SMALLEST_FOR_A_POOL or settings.workers
        workers = min(cpus, len(plan.pieces)) if is_worth_a_pool else 1
        chosen = local_executor(plan.context, max(workers, 1), cpus, plan.context.session.survives_fork)
    with chosen as executor:
        try:
            yield executor
        finally:
            plan.context.session.stop()  # Threads that wait for it must end before the executor can.
            forget_cursor()  # With one worker, this thread did the reading.

"""Where tasks run. An executor is only a `map` that keeps the tasks' order."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from audit.executors.base import Executor
from audit.executors.local import local_executor
from audit.planning import Plan


@contextmanager
def executor_for(plan: Plan) -> Iterator[Executor]:
    if plan.settings.ray:
        from audit.executors.cluster import ray_executor

        manager = ray_executor(plan.settings.ray, plan.job, plan.settings.workers)
    else:
        manager = local_executor(plan)
    with manager as executor:
        yield executor

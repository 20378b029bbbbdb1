"""Chooses where a plan's tasks run, and starts a run again if any task finds a shortcut wrong."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from audit.core import storage
from audit.core.code_digest import digest_of
from audit.core.errors import WrongShortcut
from audit.formats.cursors import forget_cursor
from audit.plan.context import WorkerContext
from audit.plan.plan import Plan
from audit.runtime.cluster import ray_executor
from audit.runtime.executor import Executor, Result
from audit.runtime.local import available_cpus, local_executor
from audit.tokenizing.checked_shortcut import is_known_as_wrong, remember_as_wrong

PieceExecutor: TypeAlias = Executor[WorkerContext]

_SMALLEST_FOR_A_POOL = 1 << 19  # bytes
# Measured in seconds, though only their proportions count. Threads share all of a chat's work but that in Python.
_A_BYTE_OF_CHAT, _OF_THAT_IN_PYTHON = 68e-9, 43e-9
_A_NEW_INTERPRETER, _A_BYTE_OF_TOKENIZER = 0.5, 150e-9


def with_true_ids(run: Callable[[Plan], Result], plan: Plan) -> Result:
    """Runs the plan; or, where the shortcut differs from the reference, all of it with the reference alone."""
    spec, setup = plan.context.tokenizer, plan.context.session.fingerprint
    if spec is None:
        return run(plan)
    if not (is_known_as_wrong(spec) or is_known_as_wrong(spec, setup)):
        try:
            return run(plan)
        except WrongShortcut:
            remember_as_wrong(spec, setup)  # The worker that found it may be on another machine.
    session = replace(plan.context.session, tokenizer=replace(spec, shortcut=None), has_frames=False)
    # Under new keys, no measurement or repair that was saved with the shortcut is found.
    pieces = [planned._replace(key=digest_of((planned.key, "reference"))) for planned in plan.pieces]
    return run(replace(plan, context=replace(plan.context, session=session), pieces=pieces))


def _checked(function: Callable[[WorkerContext, Any], Result], context: WorkerContext, task: Any) -> Result:
    result = function(context, task)
    engine = vars(context).get("engine")  # To ask for it would compile it, in a worker that may need none.
    if engine and engine.shortcut.was_wrong:
        raise WrongShortcut
    return result


def _repays_spawning(plan: Plan, workers: int) -> bool:
    spec = plan.context.tokenizer
    # A new interpreter would lack a remote file system that the caller has set up in this one.
    if spec is None or any(storage.is_remote(file.path) for file, _ in plan.files):
        return False
    if plan.context.session.has_processes:  # It would start them again.
        return False
    chats = sum(planned.piece.weight for planned in plan.pieces if planned.layout.conversational)
    saved = chats * (_OF_THAT_IN_PYTHON - _A_BYTE_OF_CHAT / workers)
    return saved > _A_NEW_INTERPRETER + len(spec.backend) * _A_BYTE_OF_TOKENIZER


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
        workers = max(workers, 1)
        chosen = local_executor(plan.context, workers, cpus, _repays_spawning(plan, workers))
    with chosen as executor:
        runs_again = False
        try:
            yield replace(executor, submit=lambda function, task: executor.submit(partial(_checked, function), task))
        except WrongShortcut:
            runs_again = True
            raise
        finally:
            if not runs_again:
                plan.context.session.stop()  # Threads that wait for it must end before the executor can.
            forget_cursor()  # With one worker, this thread did the reading.

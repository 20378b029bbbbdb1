"""Runs the same tasks on an existing Ray cluster."""

import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any

from audit.core.errors import AuditError, warn
from audit.core.version import __version__
from audit.runtime.executor import LONGEST_RUN, Context, Executor
from audit.tokenizing import compiled

_RETRIES = 3
_TASKS_AHEAD = 4
_CONNECT_SECONDS = 5
_RECOUNT_SECONDS = 1


@lru_cache(maxsize=2)
def _context_at(reference: Any) -> Any:
    """A worker keeps the contexts of its latest runs, so that it compiles a tokenizer once and not for each task."""
    import ray

    return ray.get(reference)


def _run(function: Callable[[Any, Any], Any], task: Any, shared: list[Any], versions: tuple[str, str]) -> Any:
    """`shared` holds the context's reference. Ray would fetch and unpickle a bare one for every task."""
    if versions != (__version__, compiled.VERSION):
        raise AuditError(
            f"A Ray worker has audit {__version__} and tokenizers {compiled.VERSION}; the driver has "
            f"{versions[0]} and {versions[1]}. Install the same versions on every node."
        )
    try:
        with compiled.encoding_threads(1):
            return function(_context_at(shared[0]), task)
    except FileNotFoundError as error:
        raise AuditError(
            f"A Ray worker cannot see {error.filename or error}. Keep the input, --out and --output on storage "
            "that every node shares."
        ) from error


def _connect(ray: Any, address: str) -> None:
    if address.startswith("ray://") and not find_spec("grpc"):
        raise AuditError(f"{address} needs Ray's client: pip install 'ray[client]'.")
    advice = "Start one with `ray start --head`, and pass its HOST:PORT."
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if address != "auto":
            # Ray itself would retry a wrong address for minutes, and would take "local" as a new cluster.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().rpartition("\n")[2]  # Ray's client puts its server's traceback first.
        raise AuditError(f"No Ray cluster answers at {address} ({reason}). {advice}") from error
    except ray.exceptions.RayError as error:
        raise AuditError(f"The Ray cluster at {address} refused the connection: {error}") from error


class _Cpus:
    """The size of a cluster that may scale. It grows only while more tasks wait than it can run."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._recount()
        if not self._count:
            warn("The Ray cluster has no worker with a CPU yet. Waiting for it to start one.")

    def _recount(self) -> None:
        self._count, self._counted_at = int(self._ray.cluster_resources().get("CPU", 0)), time.monotonic()

    def __call__(self) -> int:
        if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._recount()
        return max(self._count, 1)


@contextmanager
def ray_executor(address: str, context: Context, most_tasks: int | None) -> Iterator[Executor[Context]]:
    try:
        import ray
    except ImportError as error:
        raise AuditError("--ray needs the `ray` extra: pip install '.[ray]' in a clone.") from error

    connected_here = not ray.is_initialized()
    if connected_here:
        _connect(ray, address)
    running: set[Any] = set()
    try:
        shared = [ray.put(context)]
        remote = ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy="SPREAD")(_run)

        def wait(reference: Any) -> Any:
            result = ray.get(reference)
            running.discard(reference)
            return result

        def submit(function: Callable[[Context, Any], Any], task: Any) -> Callable[[], Any]:
            running.add(reference := remote.remote(function, task, shared, (__version__, compiled.VERSION)))
            return partial(wait, reference)

        cpus = _Cpus(ray)
        if most_tasks:
            yield Executor(submit, lambda: most_tasks, 1, LONGEST_RUN)
        else:
            yield Executor(submit, cpus, _TASKS_AHEAD, LONGEST_RUN)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, AuditError | OSError):
            raise cause from None
        last_line = str(cause or error).strip().splitlines()[-1:]
        raise AuditError(
            f"Ray could not finish a task ({type(cause or error).__name__}: {' '.join(last_line)}). Check that "
            "audit is installed on every node. Finished pieces are saved: run the same command to go on."
        ) from error
    finally:
        for reference in running:
            ray.cancel(reference, force=True)
        if connected_here:
            ray.shutdown()

"""Runs the same tasks on an existing Ray cluster."""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from audit.core.errors import AuditError
from audit.core.version import __version__
from audit.runtime.executor import Context, Executor
from audit.tokenizing import compiled

_RETRIES = 3
_TASKS_AHEAD = 4
_CONNECT_SECONDS = 5


def _run(function: Callable[[Context, Any], Any], context: Context, task: Any, versions: tuple[str, str]) -> Any:
    if versions != (__version__, compiled.VERSION):
        raise AuditError(
            f"A Ray worker has audit {__version__} and tokenizers {compiled.VERSION}; the driver has "
            f"{versions[0]} and {versions[1]}. Install the same versions on every node."
        )
    try:
        with compiled.encoding_threads(1):
            return function(context, task)
    except FileNotFoundError as error:
        raise AuditError(
            f"A Ray worker cannot see {error.filename or error}. Keep the input, --out and --output on storage "
            "that every node shares."
        ) from error


def _connect(ray: Any, address: str) -> None:
    advice = "Start one with `ray start --head`, and pass its HOST:PORT."
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        if address != "auto":
            # Ray itself would retry a wrong address for minutes, and would take "local" as a new cluster.
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise AuditError(f"No Ray cluster answers at {address} ({error}). {advice}") from error
    except ray.exceptions.RayError as error:
        raise AuditError(f"The Ray cluster at {address} refused the connection: {error}") from error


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
        shared = ray.put(context)
        remote = ray.remote(num_cpus=1, max_retries=_RETRIES, scheduling_strategy="SPREAD")(_run)

        def wait(reference: Any) -> Any:
            result = ray.get(reference)
            running.discard(reference)
            return result

        def submit(function: Callable[[Context, Any], Any], task: Any) -> Callable[[], Any]:
            running.add(reference := remote.remote(function, shared, task, (__version__, compiled.VERSION)))
            return partial(wait, reference)

        cpus = max(int(ray.cluster_resources().get("CPU", 0)), 1)
        yield Executor(submit, most_tasks or cpus, most_tasks or _TASKS_AHEAD * cpus)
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

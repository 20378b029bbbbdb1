"""Runs tasks on this machine.

On Linux the workers are forked, so they share the compiled tokenizer and start at once. Elsewhere they are
threads, since the tokenizer releases the GIL; or new interpreters, for enough work that does not.

A fork copies no thread but its own. So a worker uses neither the tokenizer's thread pool nor the event loop of
the parent's remote file systems, and starts what threads it needs itself.
"""

import ctypes
import gc
import math
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.environment.serve import die_with_parent
from audit.runtime.executor import LONGEST_RUN, Context, Executor
from audit.runtime.spawning import SpawnWithoutMain, ctrl_c_held_back
from audit.tokenizing.compiled import encoding_threads

_MALLOC_TRIM_FROM, _MALLOC_MAP_FROM = -1, -3
_TASKS_AHEAD = 8
_MOST_SPAWNED = 8  # Each has its own tokenizer and libraries in memory.
_contexts: list[Any] = []  # in a worker: the one context of its run
_until_exit = ExitStack()


def available_cpus(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs that this process may use: its affinity, within the quota of every control group above it."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups = [Path()]
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups += [own, *own.parents]
    for group in groups:
        version_one = [cgroups / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in ([cgroups / group / "cpu.max"], version_one):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _can_spawn() -> bool:
    """A program that embeds Python, or is frozen with it, would be started again itself."""
    is_python = Path(sys.executable or "").name.lower().startswith("python") and not hasattr(sys, "frozen")
    return is_python and not multiprocessing.current_process().daemon


@contextmanager
def local_executor(context: Context, workers: int, cpus: int, may_spawn: bool = False) -> Iterator[Executor[Context]]:
    """With fewer workers than `cpus`, the rest help them to encode."""
    with encoding_threads(cpus):
        if workers == 1:
            yield Executor(lambda function, task: partial(function, context, task), lambda: 1, 1)
        elif can_fork():
            with _forked(context, workers, math.ceil(cpus / workers)) as executor:
                yield executor
        elif may_spawn and _can_spawn():
            workers = min(workers, _MOST_SPAWNED)
            with _spawned(context, workers, math.ceil(cpus / workers)) as executor:
                yield executor
        else:
            with _threads(context, workers) as executor:
                yield executor


@contextmanager
def _threads(context: Context, workers: int) -> Iterator[Executor[Context]]:
    pool = ThreadPoolExecutor(workers)
    variables = copy_context()  # These lead a worker to the threads that help it to encode.

    def submit(function: Callable[[Context, Any], Any], task: Any) -> Callable[[], Any]:
        return pool.submit(variables.copy().run, function, context, task).result

    try:
        yield Executor(submit, lambda: workers, _TASKS_AHEAD)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _forked(context: Context, workers: int, threads: int) -> Iterator[Executor[Context]]:
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), _start_forked, (context, os.getpid(), threads)
    )
    with _processes(pool, workers) as executor:
        with ctrl_c_held_back(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*fork")
            pool.submit(int)  # The first task forks every worker.
        yield executor


@contextmanager
def _spawned(context: Context, workers: int, threads: int) -> Iterator[Executor[Context]]:
    with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
        # Sent through a pipe, it would make each worker wait for the one before to start.
        (saved := Path(scratch, "context")).write_bytes(pickle.dumps(context))
        pool = ProcessPoolExecutor(workers, SpawnWithoutMain(), _start_spawned, (saved, threads))
        with _processes(pool, workers) as executor:
            yield executor


@contextmanager
def _processes(pool: ProcessPoolExecutor, workers: int) -> Iterator[Executor[Any]]:
    try:
        yield Executor(
            lambda function, task: pool.submit(_run, function, task).result, lambda: workers, _TASKS_AHEAD, LONGEST_RUN
        )
    except BrokenProcessPool as error:
        raise AuditError(
            "A worker process died, most often for lack of memory. Finished pieces are saved: "
            "run the same command to go on, with fewer --workers if it happens again."
        ) from error
    except BaseException:
        for process in list(pool._processes.values()):  # Only Python 3.14 has `kill_workers`.
            process.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_forked(context: Context, parent: int, threads: int) -> None:
    die_with_parent()  # An orphan would hold the run's lock for ever.
    if os.getppid() != parent:
        os._exit(1)
    gc.freeze()  # Collecting would touch, and so copy, every page shared with the parent.
    _keep_freed_memory()
    storage.forget_event_loop()
    _start_worker(threads)
    _contexts.append(context)


def _start_spawned(saved: Path, threads: int) -> None:
    _start_worker(threads)
    _contexts.append(pickle.loads(saved.read_bytes()))


def _start_worker(threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)  # Rows make no cycles.
    _until_exit.enter_context(encoding_threads(threads, forked=True))


def _keep_freed_memory() -> None:
    """glibc would hand each batch's memory back to the system, and pay for every page again at the next."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_MALLOC_MAP_FROM, 16 << 20)
        set_option(_MALLOC_TRIM_FROM, 32 << 20)


def _run(function: Callable[[Context, Any], Any], task: Any) -> Any:
    return function(_contexts[0], task)

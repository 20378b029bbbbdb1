"""Takes a first look at every file."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

from audit.core import storage
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.inspection import Inspection, inspect
from audit.runtime.local import can_fork, local_executor

FEWEST_FOR_PROCESSES = 1000
FILES_A_TASK = 250
_REMOTE_THREADS = 32


def inspect_all(files: list[DataFile], options: ReadOptions, piece_bytes: int, cpus: int) -> list[Inspection]:
    look = partial(inspect, options=options, piece_bytes=piece_bytes)
    if files and storage.is_remote(files[0].path):
        with ThreadPoolExecutor(_REMOTE_THREADS) as pool:  # A store's latency is the whole cost.
            return list(pool.map(look, files))
    tasks = [files[start : start + FILES_A_TASK] for start in range(0, len(files), FILES_A_TASK)]
    workers = min(cpus, len(tasks)) if len(files) >= FEWEST_FOR_PROCESSES and can_fork() else 1
    with local_executor(look, workers, workers) as executor:
        return list(chain.from_iterable(executor.map(_look_at_each, tasks)))


def _look_at_each(look: Callable[[DataFile], Inspection], files: list[DataFile]) -> list[Inspection]:
    return list(map(look, files))

"""Takes a first look at every file, in whichever way is quickest for their number, size and place."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import NamedTuple

from audit.core import storage
from audit.core.records import Column
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.inspection import Inspection, inspect
from audit.runtime.local import can_fork, local_executor

FEWEST_FOR_PROCESSES = 1000
FILES_A_TASK = 250
_LARGE_BYTES = 1 << 19
_MOST_LOCAL_THREADS, _REMOTE_THREADS = 4, 32


class Inspector(NamedTuple):
    options: ReadOptions
    piece_bytes: int

    def one(self, file: DataFile) -> Inspection:
        return inspect(file, self.options, self.piece_bytes)


def inspect_all(files: list[DataFile], inspector: Inspector, cpus: int) -> list[Inspection]:
    if files and storage.is_remote(files[0].path):
        return _in_threads(files, inspector, _REMOTE_THREADS)  # A store's latency is the whole cost.
    if len(files) >= FEWEST_FOR_PROCESSES:
        tasks = [files[start : start + FILES_A_TASK] for start in range(0, len(files), FILES_A_TASK)]
        workers = min(cpus, len(tasks)) if can_fork() else 1
        with local_executor(inspector, workers, workers) as executor:
            return list(chain.from_iterable(executor.map(_sharing_columns, tasks)))
    # A look at a large file is mostly decompression, which needs no GIL. Over small ones, threads only contend for it.
    if len(files) > 1 and sum(file.size for file in files) > len(files) * _LARGE_BYTES:
        return _in_threads(files, inspector, min(cpus, _MOST_LOCAL_THREADS))
    return list(map(inspector.one, files))


def _in_threads(files: list[DataFile], inspector: Inspector, threads: int) -> list[Inspection]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(inspector.one, files))


def _sharing_columns(inspector: Inspector, files: list[DataFile]) -> list[Inspection]:
    """Tiny files that are alike get the first one's columns, which then cross to the driver only once."""
    columns: dict[object, tuple[Column, ...]] = {}
    return [
        found._replace(columns=columns.setdefault(found.likeness(), found.columns)) if found.file.is_tiny else found
        for found in map(inspector.one, files)
    ]

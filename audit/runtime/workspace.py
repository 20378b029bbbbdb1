"""A folder of saved work that one run at a time may use."""

from __future__ import annotations

import ctypes
import fcntl
import os
import signal
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from audit.core import storage
from audit.core.errors import AuditError

_WAIT_SECONDS = 1.0  # The workers of a killed run take a moment to let go.
_CURRENT_FOLDER, _EXCHANGE = -100, 2


class Workspace:
    def __init__(self, folder: str, destination: str) -> None:
        self.folder, self.destination = folder, destination
        self.measures = storage.join(folder, "measures")
        self._lock = storage.join(folder, "lock")
        self._owner = os.urandom(8).hex()
        # On an object store an earlier run may still be writing, so each run builds under its own name.
        self.stage = storage.join(folder, "stage", self._owner)

    def _busy(self) -> AuditError:
        return AuditError(f"Another run is writing to {self.destination}. Wait for it, or choose another folder.")

    @contextmanager
    def held(self) -> Iterator[Workspace]:
        if storage.is_remote(self.folder):
            storage.write_bytes(self._lock, self._owner.encode())
            storage.remove(storage.parent(self.stage))
            yield self
            return
        descriptor = self._acquire()
        try:
            storage.remove(storage.parent(self.stage))
            os.makedirs(self.stage)
            yield self
        finally:
            with suppress(OSError):
                storage.remove(storage.parent(self.stage))
            os.close(descriptor)

    def _acquire(self) -> int:
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            os.makedirs(self.folder, exist_ok=True)
            descriptor = os.open(self._lock, os.O_RDWR | os.O_CREAT, 0o666)
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The run before may have removed the file between our opening and locking it.
                if os.path.samestat(os.fstat(descriptor), os.stat(self._lock)):
                    return descriptor
            os.close(descriptor)
            if time.monotonic() > deadline:
                raise self._busy()
            time.sleep(0.05)

    def _confirm_owner(self) -> None:
        """An object store has no locks. The later run takes over, and the earlier one must not publish."""
        with suppress(FileNotFoundError):
            if storage.read_bytes(self._lock) == self._owner.encode():
                return
        raise self._busy()

    def staged(self) -> list[str]:
        return names_below(self.stage)

    def publish_by_copying(self, marker: str, earlier: Iterable[str]) -> None:
        """For object stores. The marker goes first and comes last, so it stands only beside a whole result."""
        self._confirm_owner()
        names = set(self.staged())
        storage.remove(storage.join(self.destination, marker))

        def copy(name: str) -> None:
            storage.copy(storage.join(self.stage, name), storage.join(self.destination, name))

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(storage.remove, [storage.join(self.destination, name) for name in set(earlier) - names]))
            list(pool.map(copy, names - {marker}))
        self._confirm_owner()
        copy(marker)
        storage.remove(self.stage)


def names_below(folder: str) -> list[str]:
    """Every file below `folder`, hidden ones too."""
    if storage.is_remote(folder):
        return [entry.path[len(folder) + 1 :] for entry in storage.walk(folder)]
    return [
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, folders, files in os.walk(folder)
        for name in (*files, *(name for name in folders if os.path.islink(os.path.join(parent, name))))
    ]


def exchange(first: str, second: str) -> bool:
    """Swaps two folders in one step. False where the system or the file system cannot."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    paths = os.fsencode(first), os.fsencode(second)
    return swap is not None and swap(_CURRENT_FOLDER, paths[0], _CURRENT_FOLDER, paths[1], _EXCHANGE) == 0


@contextmanager
def uninterrupted() -> Iterator[None]:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

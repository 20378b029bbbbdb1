"""A folder of saved work that one run at a time may use."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import filelock

from audit.core import storage
from audit.core.errors import AuditError, warn
from audit.core.own_folders import PUBLISHING

_CURRENT_FOLDER, _EXCHANGE = -100, 2
_LOCK_WAIT_SECONDS = 1  # The workers of a killed run take a moment to let go.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


class Workspace:
    def __init__(self, folder: str, destination: str) -> None:
        self.folder, self.destination = folder, destination
        self.measures = storage.join(folder, "measures")
        self._lock = storage.join(folder, "lock")
        self._publishing = storage.join(folder, PUBLISHING)  # stays if a run is killed as it publishes
        self._owner = os.urandom(8).hex()
        self._is_locked = False
        # Without a lock an earlier run may still be writing, so each run builds under its own name.
        self.stage = storage.join(folder, "stage", self._owner)

    def _busy(self) -> AuditError:
        return AuditError(f"Another run is writing to {self.destination}. Wait for it, or choose another folder.")

    @contextmanager
    def held(self) -> Iterator[Workspace]:
        if storage.is_remote(self.folder):
            self._take_over()
            storage.remove(storage.parent(self.stage))
            yield self
            return
        with self._locked():
            storage.remove(storage.parent(self.stage))
            try:
                os.makedirs(self.stage)
                yield self
            finally:
                with suppress(OSError):
                    storage.remove(self.stage)
                    os.rmdir(storage.parent(self.stage))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system lets go of this lock when its process dies. A killed run would leave a soft one behind."""
        lock = filelock.FileLock(self._lock, timeout=_LOCK_WAIT_SECONDS, fallback_to_soft=False)
        try:
            lock.acquire()
        except (filelock.Timeout, FileNotFoundError) as error:  # A fix that finishes removes its folder.
            raise self._busy() from error
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            warn(f"The file system of {self.destination} has no locks. Do not aim another run at it meanwhile.")
            self._take_over()
        self._is_locked = lock.is_locked
        try:
            yield
        finally:
            self._is_locked = False
            lock.release()

    def _take_over(self) -> None:
        storage.write_bytes(self._lock, self._owner.encode())

    def _confirm_owner(self) -> None:
        """Where there are no locks, the later run takes over, and the earlier one must not publish."""
        if self._is_locked:
            return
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
        os.path.relpath(os.path.join(parent, name), folder).replace(os.sep, "/")
        for parent, folders, files in os.walk(folder)
        for name in (*files, *(name for name in folders if os.path.islink(os.path.join(parent, name))))
    ]


def exchange(first: str, second: str) -> bool:
    """Swaps two folders in one step. False where the system or the file system cannot."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = os.fsencode(first), os.fsencode(second)
    return swap is not None and swap(_CURRENT_FOLDER, paths[0], _CURRENT_FOLDER, paths[1], _EXCHANGE) == 0


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C and a request to terminate until the block is over."""
    arrived: list[int] = []
    # Python gives signals to the main thread alone, and cannot put back a handler that it did not set.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if is_main and signal.getsignal(number) is not None]
    handlers = {number: signal.signal(number, lambda sent, _: arrived.append(sent)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for sent in arrived:
            signal.raise_signal(sent)

"""A lock on a local file, which the system lets go of when its process dies."""

from __future__ import annotations

import errno
import os
import time
import warnings
from contextlib import suppress
from pathlib import Path

import filelock

_WAIT_SECONDS = 1.0  # The workers of a killed run take a moment to let go.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


def has_locks(folder: str) -> bool:
    """Tries a file that nobody else knows of, so a refusal can only be the file system's.

    The file is made first. That defeats filelock's fallback to a marker file, which a killed run would leave behind.
    """
    probe = Path(folder, f".{os.urandom(8).hex()}.probe")
    _create(probe)
    try:
        with warnings.catch_warnings(action="ignore"), filelock.FileLock(probe, timeout=0):
            return True
    except (filelock.Timeout, NotImplementedError):
        return False
    except OSError as error:
        if error.errno in _UNSUPPORTED:
            return False
        raise
    finally:
        probe.unlink(missing_ok=True)


def acquire(path: str) -> filelock.BaseFileLock | None:
    """None if another run holds the lock."""
    lock = filelock.FileLock(path, timeout=0)
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(filelock.Timeout, FileNotFoundError):
            _create(Path(path))
            before = os.stat(path)
            lock.acquire()
            # The run before may have removed the file between our opening and locking it.
            if os.path.samestat(before, os.stat(path)):
                for probe in Path(path).parent.glob(".*.probe"):  # left by runs that were killed
                    probe.unlink(missing_ok=True)
                return lock
        lock.release()
        time.sleep(0.05)
    return None


def _create(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.open("ab").close()

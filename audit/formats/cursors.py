"""Where a thread stopped in a file that can only be read forwards, so that its next piece goes on from there."""

from __future__ import annotations

import os
import threading
from typing import Any

_resting = threading.local()


def rest_cursor(key: object, cursor: object) -> None:
    _resting.cursor = (os.getpid(), key), cursor


def take_cursor(key: object) -> Any:
    """The cursor left under `key`, or None. A forked worker shares its parent's open files, so it gets None."""
    owner, cursor = vars(_resting).pop("cursor", (None, None))
    return cursor if owner == (os.getpid(), key) else None


def forget_cursor() -> None:
    """Releases the file that this thread may hold open."""
    vars(_resting).pop("cursor", None)

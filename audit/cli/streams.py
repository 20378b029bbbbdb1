"""Standard streams that may be full or closed. A failed write is noted, and judged once, as the program ends."""

from __future__ import annotations

import errno
import io
import os
import sys
import time
from typing import Any


class Outlet(io.RawIOBase):
    """Keeps the first failure instead of raising it: typer and rich would each turn it into exit status 1."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw  # None if the stream was closed before the program began
        self.failure: OSError | None = None

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._raw is not None and bool(self._raw.isatty())

    def fileno(self) -> int:
        return super().fileno() if self._raw is None else int(self._raw.fileno())

    def write(self, data: Any) -> int:
        if self._raw is None:
            self.failure = OSError(errno.EBADF, "it is closed")
        while self.failure is None:
            try:
                if (written := self._raw.write(data)) is not None:
                    return int(written)
                time.sleep(0.01)  # A non-blocking pipe is full, for now.
            except OSError as error:
                self.failure = error
        return len(data)


def guard_streams() -> Outlet:
    """Replaces sys.stdout and sys.stderr, and returns the outlet of stdout."""
    # Otherwise the next file to be opened would take a closed stream's number, and get what libraries print.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    _guard("stderr")
    return _guard("stdout")


def _guard(name: str) -> Outlet:
    stream = getattr(sys, name)
    buffer = getattr(stream, "buffer", None)
    outlet = Outlet(getattr(buffer, "raw", buffer))
    # A caller's own text stream, such as a StringIO, is left alone.
    if stream is None or buffer is not None:
        encoding = stream.encoding if stream else "utf-8"
        guarded = io.TextIOWrapper(io.BufferedWriter(outlet), encoding, "backslashreplace", line_buffering=True)
        setattr(sys, name, guarded)
    return outlet

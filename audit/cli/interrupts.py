"""Ctrl-C, wherever it lands, ends the program with one line and one status."""

import os
import signal
import sys
from contextlib import suppress
from types import FrameType

from audit.cli.status import INTERRUPTED

MESSAGE = "Interrupted. Finished pieces are saved: run the same command to go on."


class Interrupts:
    def __init__(self) -> None:
        self.happened = False
        # A shell starts a background job with the signal ignored, and so it stays.
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._handle)
            sys.unraisablehook = _unraisable

    def _handle(self, _: int, frame: FrameType | None) -> None:
        self.happened = True
        # A library that is stopped while it loads may swallow the exception, print it, or call itself broken.
        while frame is not None:
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                _leave_at_once()
            frame = frame.f_back
        raise KeyboardInterrupt

    def ignore(self) -> None:
        """Once the outcome is settled, there is nothing left to stop."""
        signal.signal(signal.SIGINT, lambda *_: None)


def _unraisable(about: "sys.UnraisableHookArgs") -> None:
    """In a finalizer or a callback, the exception would be printed and the run would go on."""
    if about.exc_type is KeyboardInterrupt:
        _leave_at_once()
    sys.__unraisablehook__(about)


def _leave_at_once() -> None:
    """This is safe at any moment, since a run survives being killed."""
    with suppress(OSError):
        os.write(2, f"{MESSAGE}\n".encode())
    os._exit(INTERRUPTED)

"""Prepares the process, runs the command line in it, and settles the exit status."""

import atexit
import gc
import os
import sys

from audit.cli.interrupts import MESSAGE, Interrupts
from audit.cli.status import FAILED, INTERRUPTED


def program() -> None:
    """`main`, in a process that runs nothing else. It saves the time of taking the interpreter apart."""
    status = None

    def leave_at_once() -> None:
        if isinstance(status, int) and status != INTERRUPTED:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)

    atexit.register(leave_at_once)  # The first to be registered runs last, so every clean-up still happens.
    try:
        main()
    except SystemExit as request:
        status = request.code
        raise


def main() -> None:
    interrupts = Interrupts()
    status: int | str | None = INTERRUPTED
    try:
        status = _run()
        interrupts.ignore()
    except KeyboardInterrupt:
        interrupts.ignore()
    if interrupts.happened:
        print(MESSAGE, file=sys.stderr)
        status = INTERRUPTED
    gc.freeze()  # Spares the interpreter a last collection of everything.
    sys.exit(status)


def _run() -> int | str | None:
    # Nothing here uses BLAS, whose idle threads spin at start-up; and imports make no garbage worth collecting.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    from audit.cli.streams import guard_streams

    stdout = guard_streams()
    from audit.cli.commands import app

    status = None
    try:
        app(prog_name="audit")
    except SystemExit as request:
        status = request.code
    sys.stdout.flush()
    if stdout.failure is None:
        return status
    if not isinstance(stdout.failure, BrokenPipeError):  # A reader such as `head` leaves on purpose.
        print(
            f"error: Cannot write to standard output: {stdout.failure.strerror}. Send it somewhere else. "
            "A report or a repaired dataset is in its folder all the same.",
            file=sys.stderr,
        )
    return FAILED

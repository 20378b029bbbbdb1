"""Runs the command line, and settles the exit status where a stream is full or closed, or Ctrl-C is pressed."""

import gc
import io
import os
import sys
import time
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from audit.cli.status import FAILED, INTERRUPTED

if TYPE_CHECKING:
    from audit.tokenizing.compiled import Compiling


class Beginning(NamedTuple):
    """What a command finds in its context's `obj`."""

    variables: dict[str, str]  # as they came. The command of `audit run` gets these.
    guessed: "Compiling | None" = None


class _Outlet(io.BufferedWriter):
    """Keeps a failure to write instead of raising it. Typer would exit with 1, which here means findings."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest:
                if not (written := self.raw.write(rest)):
                    time.sleep(0.01)  # A non-blocking pipe is full, for now.
                rest = rest[written:]
        except OSError as error:
            self.failure = error
        return len(data)


def _guarded(stream: TextIO | None, descriptor: int) -> tuple[TextIO, _Outlet]:
    if stream is None:
        # It was closed. Otherwise the next file to be opened would take its number, and get what libraries print.
        os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
        outlet, encoding = _Outlet(io.FileIO(descriptor, "w", closefd=False)), "utf-8"
    else:
        outlet, encoding = _Outlet(getattr(stream.buffer, "raw", stream.buffer)), stream.encoding
    return io.TextIOWrapper(outlet, encoding, "backslashreplace", line_buffering=True), outlet


def main() -> None:
    variables = dict(os.environ)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here uses BLAS, whose idle threads spin.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # For typer, it would search every installed package.
    gc.set_threshold(400_000)  # Imports and vocabularies make many objects, and no garbage to search them for.
    sys.stdout, results = _guarded(sys.stdout, 1)
    sys.stderr, _ = _guarded(sys.stderr, 2)
    status = _run(variables)
    sys.stdout.flush()
    if status == INTERRUPTED:
        print("Interrupted. Finished pieces are saved: run the same command to go on.", file=sys.stderr)
    elif results.failure:
        status = FAILED
        if not isinstance(results.failure, BrokenPipeError):  # A reader such as `head` leaves on purpose.
            print(
                f"error: Cannot write to standard output: {results.failure.strerror}. Send it somewhere else. "
                "A report or a repaired dataset is in its folder all the same.",
                file=sys.stderr,
            )
    gc.freeze()  # Python would otherwise search everything for cycles as it exits.
    sys.exit(status)


def _run(variables: dict[str, str]) -> int | str | None:
    try:
        beginning = Beginning(variables)
        if sys.argv[1:2] in (["scan"], ["fix"]) and "--model" in sys.argv:
            from audit.cli.head_start import guess_tokenizer

            beginning = Beginning(variables, guess_tokenizer(sys.argv[2:]))
        from audit.cli.commands import app

        app(prog_name="audit", obj=beginning)
    except SystemExit as request:
        return request.code
    except KeyboardInterrupt:  # Once typer has loaded, it gives this status itself.
        return INTERRUPTED
    return None

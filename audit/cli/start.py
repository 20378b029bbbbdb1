"""Prepares the process, and runs the command line in it."""

import gc
import os
import sys


def main() -> None:
    # Nothing here uses BLAS, whose idle threads spin at start-up; and imports make no garbage worth collecting.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    from audit.cli.commands import app

    try:
        app(prog_name="audit")
    finally:
        gc.freeze()  # Spares the interpreter a last collection of everything.

"""The command line: arguments, progress and exit status."""

from audit.cli.start import main

__all__ = ["main"]

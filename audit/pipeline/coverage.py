"""Checks, by what reading really did, that a file's pieces cover it: nothing left out, and nothing read twice."""

from collections.abc import Iterator
from contextvars import copy_context

from audit.formats.base import Batch, DataFile
from audit.formats.streams import stretch_listener

_REMEDY = "If the file did not change meanwhile, this is a fault in audit: report it, and convert the file for now."


def watched(batches: Iterator[Batch], file: DataFile, stretch: list[int]) -> Iterator[Batch]:
    """Keeps in `stretch` where in the file the reading began and stopped, and 1 if it met the end."""

    def extend(told_of: DataFile, start: int, stop: int, is_the_end: bool) -> None:
        if told_of.path == file.path:
            follows = stretch and stretch[1] == start
            stretch[:] = stretch[0] if follows else start, stop, int(is_the_end)

    context = copy_context()  # What the caller reads between two batches is no evidence.
    context.run(stretch_listener.set, extend)
    while batch := context.run(next, batches, None):
        yield batch


def coverage_fault(file: DataFile, rows: int, stretches: list[list[int]]) -> str | None:
    """Why a file cannot be called read, given all the rows that were read and the stretch of each piece."""
    if file.listed_rows is None:
        start = len((file.sides[0] if file.sides else file).dialect.bom)  # The evidence is of the first side.
        gap = _gap_between(start, list(filter(None, stretches))) if file.size else None
    else:
        gap = None if rows == file.listed_rows else f"it lists {file.listed_rows:,} rows, and {rows:,} were read"
    return gap and f"was not read whole: {gap}. {_REMEDY}"


def _gap_between(reached: int, stretches: list[list[int]]) -> str | None:
    has_ended = False
    for start, stop, is_the_end in stretches:
        if has_ended and start == stop:
            continue  # A compressed file's size is a guess, so some pieces lie past its end.
        if start != reached:
            return f"reading stopped at position {reached:,} and went on at position {start:,}"
        reached, has_ended = stop, bool(is_the_end)
    return None if has_ended else f"reading stopped at position {reached:,}, before the end"

"""Proves that a fix lost no row: its counts add up, and each file that it wrote holds the rows that it should."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa

from audit.core import storage
from audit.core.errors import AuditError, Refusal
from audit.core.quoting import counted
from audit.formats.base import DataFile, Piece, ReadOptions
from audit.formats.discovery.finding import discover
from audit.formats.registry import format_of, probed
from audit.formats.streams import raws_of, read_blocks
from audit.formats.text.base import TextFormat
from audit.pipeline.executors import PieceExecutor
from audit.report.schema.fix import RowCounts

_PIECE_BYTES = 16 << 20
_REMEDY = "Nothing was published. Check the disk and run the command again, or choose another --format."


class WrittenRows(NamedTuple):
    """What a format's `write` made of some rows."""

    name: str  # in the output folder
    file: DataFile  # in whose manner they were written
    paths: list[str]
    rows: int
    options: ReadOptions


def check_counts(name: str, counts: RowCounts, measured: int) -> None:
    kept, changed, dropped = counts["kept"], counts["changed"], counts["dropped"]
    if kept + changed + dropped != measured:
        raise Refusal(
            f"{name} had {counted(measured, 'row')} when it was measured, and the repair accounts for "
            f"{kept + changed + dropped:,}: {kept:,} kept, {changed:,} changed and {dropped:,} set aside. {_REMEDY}"
        )


def copy_whole(source: str, target: str) -> None:
    storage.copy(source, target)
    if (size := storage.stat(target).size) != (wanted := storage.stat(source).size):
        raise Refusal(f"{source} has {counted(wanted, 'byte')}, and its copy has {size:,}. {_REMEDY}")


def check_outputs(outputs: list[WrittenRows], executor: PieceExecutor) -> None:
    """Finds and reads each file as a scan would, a piece in each worker."""
    found = list(executor.map(_pieces_found, outputs))
    counts = executor.map_in_runs(rows_in, list(chain.from_iterable(found)), lambda piece: piece.read_from_the_top)
    for written, pieces in zip(outputs, found, strict=True):
        _compare(written, islice(counts, len(pieces)))


def check_set_aside(written: WrittenRows, tables: Iterator[pa.RecordBatch]) -> None:
    """A few odd rows can mislead the guess at a file's dialect, so that of their source is tried first."""
    with suppress(AuditError):
        if sum(rows_in(None, piece) for piece in _pieces(_as_written(written))) == written.rows:
            return
    with suppress(AuditError):
        if isinstance(format_of(written.file), TextFormat) and _holds_their_bytes(written, tables):
            return
    _compare(written, (rows_in(None, piece) for piece in _pieces_found(None, written)))


def _holds_their_bytes(written: WrittenRows, tables: Iterator[pa.RecordBatch]) -> bool:
    """For records that read otherwise among new neighbours.

    An open quote mark may find a closing one in the next such row, and blank lines at the end are no rows.
    """
    files = [side for file in _as_written(written) for side in file.sides or [file]]
    records = chain([written.file.dialect.prefix], map(b"".join, raws_of(tables)))
    return _visible_bytes(chain.from_iterable(map(read_blocks, files))) == _visible_bytes(records)


def _visible_bytes(blocks: Iterable[bytes]) -> int:
    return sum(len(block.translate(None, b" \t\r\n")) for block in blocks)


def _compare(written: WrittenRows, counts: Iterator[int]) -> None:
    with _reading(written):
        found = sum(counts)
    if found != written.rows:
        raise Refusal(
            f"{written.name} should have {counted(written.rows, 'row')}, and {found:,} were read back. {_REMEDY}"
        )


@contextmanager
def _reading(written: WrittenRows) -> Iterator[None]:
    try:
        yield
    except AuditError as fault:
        rows = counted(written.rows, "row")
        raise Refusal(f"{written.name} should have {rows}, and cannot be read back ({fault}). {_REMEDY}") from fault


def _pieces_found(_: object, written: WrittenRows) -> list[Piece]:
    with _reading(written):
        # Which files make one table is told from the whole dataset, so that is not guessed again.
        files = _as_written(written) if written.file.sides else discover(written.paths).files
        return _pieces([probed(file, written.options) for file in files])


def _as_written(written: WrittenRows) -> list[DataFile]:
    file, paths = written.file, written.paths
    if file.sides:
        return [_moved(file, paths[0])._replace(sides=tuple(map(_moved, file.sides, paths)))]
    return [_moved(file, path) for path in paths]


def _moved(file: DataFile, path: str) -> DataFile:
    entry = storage.stat(path)
    return file._replace(path=path, size=entry.size, stamp=entry.stamp)


def _pieces(files: list[DataFile]) -> list[Piece]:
    return [piece for file in files for piece in format_of(file).split(file, _PIECE_BYTES)]


def rows_in(_: object, piece: Piece) -> int:
    return sum(batch.size for batch in format_of(piece.file).read(piece, columns=()))

"""Parquet."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from audit.core import storage
from audit.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Format,
    Loading,
    Piece,
    corrupt,
)
from audit.formats.compression import KeptOpen
from audit.formats.cursors import read_on
from audit.formats.tables.arrow_rows import ArrowBatch, arrow_faults, bounded, holds_dictionary, top_level
from audit.formats.tables.cells import check_row_size
from audit.formats.tables.ipc import group_pieces

_ROW_GROUP_BYTES = 16 << 20
_CODECS = {"UNCOMPRESSED": "none", "LZ4_RAW": "lz4", "LZO": "snappy", "UNKNOWN": "lz4"}


def _source(path: str) -> Any:
    return storage.open_read(path, reads_ahead=False) if storage.is_remote(path) else pa.OSFile(path)


@lru_cache(maxsize=8)
def _read_footer(path: str, stamp: str) -> pq.FileMetaData:
    """Every piece needs it, and with thousands of columns or row groups it runs to megabytes."""
    return pq.read_metadata(_source(path))


def _open(file: DataFile, int96_unit: str = "ns") -> pq.ParquetFile:
    return pq.ParquetFile(
        _source(file.path),
        metadata=_read_footer(file.path, file.stamp) if file.stamp else None,
        buffer_size=BATCH_BYTES,  # or each column of a row group is read whole
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def _int96_columns(about: pq.FileMetaData) -> list[str]:
    return [column.path for column in about.schema if column.physical_type == "INT96"]


@lru_cache(maxsize=8)
def _int96_unit(file: DataFile) -> str:
    """Spark's timestamps reach the year 9999, and nanoseconds wrap around in 2262."""
    coarse, fine = _open(file, "us"), _open(file)
    names = top_level(fine.schema_arrow, _int96_columns(fine.metadata))
    wanted = pa.schema(map(fine.schema_arrow.field, names))
    try:
        for table in coarse.iter_batches(columns=names, use_threads=False):
            table.cast(wanted)
    except pa.ArrowInvalid:
        return "us"
    return "ns"


def _tables(piece: Piece, columns: Sequence[str] | None, most_rows: int, unit: str = "ns") -> Iterator[pa.RecordBatch]:
    reader, groups = _open(piece.file, unit), range(*piece.groups)
    about = [reader.metadata.row_group(index) for index in groups]
    names = None if columns is None else top_level(reader.schema_arrow, columns)
    check_row_size(max(group.total_byte_size // max(group.num_rows, 1) for group in about))
    expected, size = sum(group.num_rows for group in about), sum(group.total_byte_size for group in about)
    step = max(1, min(most_rows, expected * BATCH_BYTES // max(size, 1)))
    # Arrow cannot join nested dictionary columns across row groups.
    together = not holds_dictionary(reader.schema_arrow)
    for chosen in [list(groups)] if together else [[index] for index in groups]:
        for table in reader.iter_batches(step, chosen, names, use_threads=False):
            expected -= table.num_rows
            yield table
    if expected:
        raise corrupt("Parquet", f"{expected:,} rows that its footer lists are missing")


class Parquet(Format):
    name = "parquet"
    claim = Claim(endings=(".parquet", ".pq"), signatures=(b"PAR1",))
    capacity = Capacity(is_arrow=True, written_variant="snappy")
    loading = Loading(accepts_empty=True, goes_by_first_file=True)

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        with arrow_faults("Parquet"):
            about = _open(file).metadata
            groups = [about.row_group(index) for index in range(about.num_row_groups)]
            if groups and groups[0].num_columns:
                codec = groups[0].column(groups[0].num_columns - 1).compression
                stamps = "INT96" if _int96_columns(about) else ""
                file = file._replace(dialect=Dialect(variant=_CODECS.get(codec, codec.lower()), dtype=stamps))
            # Repeated text is stored once, so the size on disk can say little about the work.
            sizes = [(group.num_rows, max(group.total_byte_size, group.num_rows * 16)) for group in groups]
        file = file._replace(listed_rows=sum(rows for rows, _ in sizes))
        # A row group is read from its top, so each piece of one would fetch it again.
        return group_pieces(file, sizes, piece_bytes, most=1 if storage.is_remote(file.path) else None)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        file, wanted = piece.file, piece.stop - piece.start
        with arrow_faults("Parquet"):
            unit = _int96_unit(file) if columns is None and file.dialect.dtype == "INT96" else "ns"
            opener = partial(_tables, piece, columns, BATCH_ROWS, unit)
            for table in read_on(file, (piece.groups, columns and tuple(columns)), opener, piece.start, piece.stop):
                if wanted:
                    yield from bounded(table.slice(0, wanted))
                if (wanted := wanted - table.num_rows) < 0:
                    return

    def sample(self, piece: Piece) -> Batch | None:
        with arrow_faults("Parquet"):
            return next((ArrowBatch(table) for table in _tables(piece, None, 64)), None)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        first = next(batches)
        with storage.open_write(target) as stream:
            codec, int96 = file.dialect.variant or "snappy", file.dialect.dtype == "INT96"
            with pq.ParquetWriter(
                KeptOpen(stream), first.schema, compression=codec, use_deprecated_int96_timestamps=int96
            ) as writer:
                group, size = [], 0
                for batch in chain([first], batches):
                    if batch.num_rows:
                        group.append(batch)
                    if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES and group:
                        writer.write_table(pa.Table.from_batches(group))
                        group, size = [], 0
                if group:
                    writer.write_table(pa.Table.from_batches(group))
        return [target]

    def describe(self, file: DataFile) -> str:
        return "Parquet"

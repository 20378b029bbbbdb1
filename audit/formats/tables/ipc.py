"""Arrow IPC, in both its forms: the file, and the stream that `save_to_disk` writes."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import IO, Any

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.formats.base import (
    TO_THE_END,
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Format,
    Loading,
    Piece,
    ReadOptions,
    corrupt,
    even_ranges,
)
from audit.formats.compression import KeptOpen
from audit.formats.streams import tell_stretch
from audit.formats.tables.arrow_rows import ArrowBatch, arrow_faults, bounded, holds_dictionary, top_level
from audit.formats.tables.sparse_file import SparseFile

HUGE_BATCH_BYTES = 256 << 20
_SPARSE = "sparse"  # marks the dialect of a file of which a piece reads only its own rows
_MOST_READS_OF_A_BATCH = 8  # Each piece of a batch reads all of it.
# Arrow tells a batch's rows only by reading it whole. So a piece's bounds count shares: so many to a batch.
_SHARES = 1 << 20
_USUAL_RATIO = 3  # of a batch's size in memory to its compressed size
_FRAMES = {b"\x04\x22\x4d\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}


def group_pieces(file: DataFile, groups: list[tuple[int, int]], piece_bytes: int, most: int | None) -> list[Piece]:
    """From each group's rows and bytes: small groups share a piece, and a large one is split by rows, into `most`."""
    scale = file.size / max(sum(size for _, size in groups), 1)
    pieces: list[Piece] = []
    first = rows = size = 0
    for index, (group_rows, group_size) in enumerate(groups):
        rows, size = rows + group_rows, size + group_size
        following = groups[index + 1][1] if index + 1 < len(groups) else None
        if following is None or size >= piece_bytes or following >= piece_bytes:
            count = min(size // piece_bytes, most or rows)
            for start, stop in even_ranges(rows, count) if rows else ():
                pieces.append(Piece(file, start, stop, int(scale * size * (stop - start) / rows), (first, index + 1)))
            first, rows, size = index + 1, 0, 0
    return pieces


def _open(file: DataFile) -> Any:
    """Never mapped: a mapped file that shrinks kills the process with no message."""
    if file.dialect.dtype == _SPARSE:
        return SparseFile(storage.open_read(file.path), file.size)
    return storage.open_read(file.path) if storage.is_remote(file.path) else pa.OSFile(file.path)


def _schema(file: DataFile) -> pa.Schema:
    with arrow_faults("Arrow"), _open(file) as source:
        return (pa.ipc.open_file if file.dialect.variant == "file" else pa.ipc.open_stream)(source).schema


class _HeaderOnly(io.RawIOBase):
    """Serves Arrow one message, and passes over its body. Arrow asks for lengths of 4 bytes, a header, and the body."""

    def __init__(self, stream: IO[bytes], end: int) -> None:
        self._stream, self._end = stream, end
        self._is_at_body = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        size = min(size, self._end - self._stream.tell())
        if self._is_at_body:
            self._stream.seek(size, io.SEEK_CUR)
            return np.empty(size, np.uint8)
        self._is_at_body = size > 4
        return self._stream.read(size)


def _batch_bounds(file: DataFile) -> list[int]:
    """Where the record batches begin, and the last one ends. The file form is read by number, so a guess serves."""
    with arrow_faults("Arrow"), storage.open_read(file.path) as stream:
        if file.dialect.variant == "file":
            count = pa.ipc.open_file(_open(file)).num_record_batches
            return [file.size * index // max(count, 1) for index in range(count + 1)]
        bounds, kinds = [0], []
        with suppress(EOFError):
            while True:
                kinds.append(pa.ipc.read_message(pa.PythonFile(_HeaderOnly(stream, file.size), "r")).type)
                if kinds[-1] == "record batch":
                    bounds.append(stream.tell())
        if stream.read(64).strip(b"\0"):
            raise corrupt("Arrow", "more follows the mark that ends its stream")
    # No piece would read what follows the last batch.
    if kinds != ["schema"] and kinds[-1:] != ["record batch"]:
        raise corrupt("Arrow", "it does not end with a batch of rows")
    return bounds


def _tables(piece: Piece, source: Any) -> Iterator[pa.RecordBatch]:
    file, (first, stop) = piece.file, piece.groups
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with arrow_faults("Arrow"):
        if file.dialect.variant == "file":
            reader = pa.ipc.open_file(source, options=options)
            tables: Iterator[pa.RecordBatch] = map(reader.get_batch, range(first, min(stop, reader.num_record_batches)))
        else:
            reader = pa.ipc.open_stream(source, options=options)
            # A batch with dictionaries depends on the messages before it, so those cannot be skipped.
            if piece.position and not holds_dictionary(reader.schema):
                source.seek(piece.position)
                first, stop = 0, stop - first
            tables = islice(reader, first, stop)
        shares = 0
        for table in tables:
            table.validate()  # A damaged header may count fewer rows than its columns hold.
            yield table
            shares += _SHARES
        # After a stream's last batch there is at most its end mark.
        more = stop < reader.num_record_batches if file.dialect.variant == "file" else source.read(8).strip(b"\0\xff")
    before = piece.groups[0] * _SHARES
    tell_stretch(file, before + piece.start, before + min(piece.stop, shares), not more and piece.stop >= shares)


def _rows_of(table: pa.RecordBatch, start: int, stop: int, source: Any) -> pa.RecordBatch:
    """Offsets are used as they stand, so a wrong one would read outside the batch."""
    with arrow_faults("Arrow"):
        rows = table.slice(start, stop - start)
        if isinstance(source, SparseFile):
            source.fill(table, start, stop)
            # Copied, since the check of a slice looks at all the values of its lists, and most were not read.
            columns = [pa.concat_arrays([column]) for column in rows.columns]
            rows = pa.RecordBatch.from_arrays(columns, schema=rows.schema) if columns else rows
        rows.validate(full=True)
    return rows


def _codec(file: DataFile) -> str | None:
    """Arrow's readers do not tell. A compressed buffer is its length, and then a frame that names its codec."""
    source = SparseFile(storage.open_read(file.path), file.size)
    with source, suppress(pa.ArrowException, OSError, EOFError):
        source.seek(8 if file.dialect.variant == "file" else 0)
        for message in pa.ipc.MessageReader.open_stream(source):
            if message.body is not None and message.body.size >= 12:
                return _FRAMES.get(message.body[8:12].to_pybytes())
    return None


class Ipc(Format):
    name = "arrow"
    claim = Claim(endings=(".arrow", ".arrows", ".feather", ".ipc"), signatures=(b"ARROW1", b"\xff\xff\xff\xff"))
    capacity = Capacity(is_arrow=True, written_variant="stream")
    loading = Loading(accepts_empty=True)

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        is_file = storage.read_bytes(file.path, 6) == b"ARROW1"
        file = file._replace(dialect=Dialect(variant="file" if is_file else "stream"))
        return file._replace(dialect=file.dialect._replace(compression=_codec(file)))

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        if storage.is_remote(file.path):  # Finding its batches would mean downloading it.
            return [Piece(file, 0, TO_THE_END, file.size, (0, TO_THE_END))]
        bounds = _batch_bounds(file)
        sizes = [stop - start for start, stop in pairwise(bounds)]
        is_huge = max(sizes, default=0) > HUGE_BATCH_BYTES
        if is_huge and not file.dialect.compression and not holds_dictionary(_schema(file)):
            file = file._replace(dialect=file.dialect._replace(dtype=_SPARSE))
        scale = _USUAL_RATIO if file.dialect.compression else 1
        most = None if file.dialect.dtype == _SPARSE else _MOST_READS_OF_A_BATCH
        pieces = group_pieces(file, [(_SHARES, size * scale) for size in sizes], piece_bytes, most=most)
        return [piece._replace(position=bounds[piece.groups[0]]) for piece in pieces]

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        source = _open(piece.file)
        for index, table in enumerate(_tables(piece, source)):
            first, last = max(piece.start - index * _SHARES, 0), min(piece.stop - index * _SHARES, _SHARES)
            start, stop = table.num_rows * first // _SHARES, table.num_rows * last // _SHARES
            if start < stop:
                wanted = table if columns is None else table.select(top_level(table.schema, columns))
                yield from bounded(_rows_of(wanted, start, stop, source))

    def sample(self, piece: Piece) -> Batch | None:
        source = _open(piece.file)
        tables = (table for table in _tables(piece, source) if table.num_rows)
        return next((ArrowBatch(_rows_of(table, 0, min(table.num_rows, 64), source)) for table in tables), None)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        first = next(batches)
        tables: Iterable[pa.RecordBatch] = chain([first], batches)
        is_file = file.dialect.variant == "file"
        if is_file and holds_dictionary(first.schema):
            # The file form allows one dictionary for each column.
            tables = pa.Table.from_batches(list(tables)).unify_dictionaries().to_batches()
        new_writer = pa.ipc.new_file if is_file else pa.ipc.new_stream
        options = pa.ipc.IpcWriteOptions(compression=file.dialect.compression, use_threads=False)
        with (
            storage.open_write(target) as stream,
            new_writer(KeptOpen(stream), first.schema, options=options) as writer,
        ):
            for table in tables:
                if table.num_rows:
                    writer.write_batch(table)
        return [target]

    def describe(self, file: DataFile) -> str:
        return f"Arrow {file.dialect.variant}"

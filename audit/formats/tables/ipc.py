"""Arrow IPC, in both its forms: the file, and the stream that `save_to_disk` writes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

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
from audit.formats.streams import KeptOpen
from audit.formats.tables.arrow_rows import ArrowBatch, bounded, holds_dictionary, top_level
from audit.formats.tables.ipc_index import stored_batches

HUGE_BATCH_BYTES = 256 << 20
_MAPPED = "mapped"  # marks the dialect of a file with a batch too large for each worker to hold
_MOST_READS_OF_A_BATCH = 8  # Each piece of a batch reads all of it.
_USUAL_RATIO = 3  # of a batch's size in memory to its compressed size
_FRAMES = {b"\x04\x22\x4d\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}


def group_pieces(
    file: DataFile, groups: list[tuple[int, int]], piece_bytes: int, whole_groups: bool = False, most: int | None = None
) -> list[Piece]:
    """From each group's rows and bytes: small groups share a piece, and a large one is split by rows, into `most`."""
    scale = file.size / max(sum(size for _, size in groups), 1)
    pieces: list[Piece] = []
    first = rows = size = 0
    for index, (group_rows, group_size) in enumerate(groups):
        rows, size = rows + group_rows, size + group_size
        following = groups[index + 1][1] if index + 1 < len(groups) else None
        if following is None or size >= piece_bytes or following >= piece_bytes:
            count = 1 if whole_groups else min(size // piece_bytes, most or rows)
            for start, stop in even_ranges(rows, count) if rows else ():
                pieces.append(Piece(file, start, stop, int(scale * size * (stop - start) / rows), (first, index + 1)))
            first, rows, size = index + 1, 0, 0
    return pieces


def _open(file: DataFile) -> Any:
    """A mapped file that shrinks kills the process with no message, so one is mapped only where it must be."""
    if storage.is_remote(file.path):
        return storage.open_read(file.path)
    return pa.memory_map(file.path) if file.dialect.dtype == _MAPPED else pa.OSFile(file.path)


def _tables(piece: Piece) -> Iterator[pa.RecordBatch]:
    file, (first, stop) = piece.file, piece.groups
    source = _open(file)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    try:
        if file.dialect.variant == "file":
            reader = pa.ipc.open_file(source, options=options)
            yield from map(reader.get_batch, range(first, min(stop, reader.num_record_batches)))
            return
        reader = pa.ipc.open_stream(source, options=options)
        # A batch with dictionaries depends on the messages before it, so those cannot be skipped.
        seekable = not holds_dictionary(reader.schema)
        if seekable and piece.position:
            source.seek(piece.position)
            first, stop = 0, stop - first
        yield from islice(reader, first, stop)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise corrupt("Arrow", error) from error


def _checked(table: pa.RecordBatch) -> pa.RecordBatch:
    """Offsets are used as they stand, so a wrong one would read outside the batch."""
    try:
        table.validate(full=True)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise corrupt("Arrow", error) from error
    return table


def _codec(file: DataFile) -> str | None:
    """Arrow's readers do not tell. A compressed buffer is its length, and then a frame that names its codec."""
    with _open(file) as source, suppress(pa.ArrowException, OSError, EOFError):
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
        may_be_huge = file.size > HUGE_BATCH_BYTES and not storage.is_remote(file.path)
        if may_be_huge and any(batch.size > HUGE_BATCH_BYTES for batch in stored_batches(file)):
            file = file._replace(dialect=file.dialect._replace(dtype=_MAPPED))
        return file._replace(dialect=file.dialect._replace(compression=_codec(file)))

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        whole = Piece(file, 0, TO_THE_END, file.size, (0, TO_THE_END))
        if storage.is_remote(file.path):
            return [whole]  # Finding its batches would mean downloading it.
        batches = stored_batches(file)
        if not batches and any(table.num_rows for table in _tables(whole)):
            raise corrupt("Arrow", "its headers list no batch")
        for index, batch in enumerate(batches):
            if batch.size and not batch.rows:  # No piece may read it, so Arrow must say now whether it is damaged.
                _checked(next(_tables(whole._replace(groups=(index, index + 1), position=batch.position))))
        scale = _USUAL_RATIO if file.dialect.compression else 1
        most = None if file.dialect.dtype == _MAPPED and not file.dialect.compression else _MOST_READS_OF_A_BATCH
        pieces = group_pieces(file, [(batch.rows, batch.size * scale) for batch in batches], piece_bytes, most=most)
        return [piece._replace(position=batches[piece.groups[0]].position) for piece in pieces]

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        row = 0
        for table in _tables(piece):
            start, stop = max(piece.start - row, 0), min(piece.stop - row, table.num_rows)
            row += table.num_rows
            if start < stop:
                wanted = table if columns is None else table.select(top_level(table.schema, columns))
                yield from bounded(_checked(wanted.slice(start, stop - start)))

    def sample(self, piece: Piece) -> Batch | None:
        tables = (table for table in _tables(piece) if table.num_rows)
        return next((ArrowBatch(_checked(table.slice(0, 64))) for table in tables), None)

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

"""Arrow IPC, in both its forms: the file, and the stream that `save_to_disk` writes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa

from audit.core import storage
from audit.formats.arrow_rows import ArrowBatch, bounded, holds_dictionary, top_level
from audit.formats.base import TO_THE_END, Batch, DataFile, Dialect, Format, Piece, ReadOptions, corrupt, even_ranges
from audit.formats.streams import KeptOpen

_FRAMES = {b"\x04\x22\x4d\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}


def group_pieces(
    file: DataFile, groups: list[tuple[int, int]], piece_bytes: int, whole_groups: bool = False
) -> list[Piece]:
    """From each group's rows and bytes: small groups share a piece, and a large one is split by rows."""
    scale = file.size / max(sum(size for _, size in groups), 1)
    pieces: list[Piece] = []
    first = rows = size = 0
    for index, (group_rows, group_size) in enumerate(groups):
        rows, size = rows + group_rows, size + group_size
        following = groups[index + 1][1] if index + 1 < len(groups) else None
        if following is None or size >= piece_bytes or following >= piece_bytes:
            for start, stop in even_ranges(rows, 1 if whole_groups else size // piece_bytes) if rows else ():
                pieces.append(Piece(file, start, stop, int(scale * size * (stop - start) / rows), (first, index + 1)))
            first, rows, size = index + 1, 0, 0
    return pieces


def _tables(piece: Piece, positions: list[int] | None = None) -> Iterator[pa.RecordBatch]:
    """The piece's record batches. `positions` is told where in a stream each one begins."""
    file, (first, stop) = piece.file, piece.groups
    source = storage.open_read(file.path) if storage.is_remote(file.path) else pa.memory_map(file.path)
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
        position = source.tell()
        for table in islice(reader, first, stop):
            if positions is not None:
                positions.append(position)
                position = source.tell()
            yield table
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise corrupt("Arrow", error) from error


def _checked(table: pa.RecordBatch) -> pa.RecordBatch:
    """Memory-mapped offsets are used as they stand, so a wrong one would read outside the file."""
    try:
        table.validate(full=True)
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise corrupt("Arrow", error) from error
    return table


def _codec(file: DataFile, is_file: bool) -> str | None:
    """Arrow's readers do not tell. A compressed buffer is its length, and then a frame that names its codec."""
    source = storage.open_read(file.path) if storage.is_remote(file.path) else pa.memory_map(file.path)
    with source, suppress(pa.ArrowException, OSError, EOFError):
        source.seek(8 if is_file else 0)
        for message in pa.ipc.MessageReader.open_stream(source):
            if message.body is not None and message.body.size >= 12:
                return _FRAMES.get(message.body[8:12].to_pybytes())
    return None


class Ipc(Format):
    name = "arrow"
    endings = (".arrow", ".arrows", ".feather", ".ipc")
    signatures = (b"ARROW1", b"\xff\xff\xff\xff")
    is_arrow = True
    written_variant = "stream"
    loads_when_empty = True

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        is_file = storage.read_bytes(file.path, 6) == b"ARROW1"
        return replace(file, dialect=Dialect(_codec(file, is_file), variant="file" if is_file else "stream"))

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        whole = Piece(file, 0, TO_THE_END, file.size, (0, TO_THE_END))
        if storage.is_remote(file.path):
            return [whole]  # Finding its batches would mean downloading it.
        positions: list[int] = []
        sizes = [(table.num_rows, table.get_total_buffer_size()) for table in _tables(whole, positions)]
        pieces = group_pieces(file, sizes, piece_bytes)
        return [replace(piece, position=positions[piece.groups[0]]) for piece in pieces] if positions else pieces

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

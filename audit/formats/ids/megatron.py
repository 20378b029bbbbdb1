"""Megatron's token files: bare ids in a `.bin`, and their lengths in an `.idx`."""

import struct
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints, offsets_of
from audit.core.errors import FileFault
from audit.formats.base import (
    BATCH_ROWS,
    Batch,
    Capacity,
    DataFile,
    Disguised,
    Indexed,
    Piece,
    ReadOptions,
    corrupt,
    row_pieces,
)
from audit.formats.ids.stored_ids import WINDOW_IDS, count_up_to, id_batch, read_array, stamped_with
from audit.formats.tables.arrow_rows import ArrowBatch
from audit.formats.tables.cells import check_row_size

_INDEX_HEADER = struct.Struct("<9sQBQQ")  # magic, version, id type, sequences, document indices
_INDEX_MAGIC = b"MMIDIDX\0\0"
_INDEX_DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16"}


def _index_path(path: str) -> str:
    return path.removesuffix(".bin") + ".idx"


class Megatron(Disguised, Indexed):
    name = "megatron"
    hides_in = ("bin",)
    capacity = Capacity(holds_lists=False)

    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        return storage.exists(_index_path(file.path))

    def file_called(self, path: str) -> str | None:
        """Megatron's trainers name a token file by the prefix that it shares with its index."""
        prefix = path.removesuffix(".idx")
        return f"{prefix}.bin" if storage.exists(f"{prefix}.idx") and storage.exists(f"{prefix}.bin") else None

    def indexed_by(self, name: str, path: str) -> list[str]:
        if not name.endswith(".idx"):
            return []
        is_index = storage.exists(path.removesuffix(".idx") + ".bin") or storage.read_bytes(path, 9) == _INDEX_MAGIC
        return [name.removesuffix(".idx") + ".bin"] if is_index else []

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        index = _index_path(file.path)
        head = storage.read_bytes(index, _INDEX_HEADER.size)
        if len(head) < _INDEX_HEADER.size or not head.startswith(_INDEX_MAGIC):
            raise corrupt("Megatron data", "its .idx does not begin with MMIDIDX")
        _, version, code, count, documents = _INDEX_HEADER.unpack(head)
        if version != 1 or code not in _INDEX_DTYPES:
            raise FileFault(f"has an .idx of version {version} and id type {code}. Version 1 with integers is read.")
        if storage.stat(index).size != _INDEX_HEADER.size + 12 * count + 8 * documents:
            raise corrupt("Megatron text data", f"its .idx has the wrong size for {count:,} sequences")
        dtype = _INDEX_DTYPES[code]
        file = stamped_with(file, index)._replace(format=self.name, dialect=file.dialect._replace(dtype=dtype))
        lengths, pointers = self._sequences(file, max(count - 1, 0), count)
        end = int(pointers[0]) + int(lengths[0]) * np.dtype(dtype).itemsize if count else 0
        if end != file.size:
            raise corrupt("Megatron data", f"its .idx describes {end:,} bytes and it has {file.size:,}")
        return file

    def _counts(self, file: DataFile) -> tuple[int, int]:
        count, documents = _INDEX_HEADER.unpack(storage.read_bytes(_index_path(file.path), _INDEX_HEADER.size))[3:]
        return count, documents

    def _sequences(self, file: DataFile, start: int, stop: int) -> tuple[Ints, Ints]:
        index, (count, _) = _index_path(file.path), self._counts(file)
        lengths = read_array(index, "<i4", _INDEX_HEADER.size + 4 * start, stop - start)
        pointers = read_array(index, "<i8", _INDEX_HEADER.size + 4 * count + 8 * start, stop - start)
        return lengths.astype(np.int64), pointers

    def _documents(self, piece: Piece) -> Ints:
        count, documents = self._counts(piece.file)

        def starts(first: int, last: int) -> Ints:
            offset = _INDEX_HEADER.size + 12 * count + 8 * first
            return read_array(_index_path(piece.file.path), "<i8", offset, max(last - first, 0))

        first, last = (count_up_to(row, documents, starts) for row in (piece.start, piece.stop))
        return first - 1 + np.searchsorted(starts(first, last), np.arange(piece.start, piece.stop), "right")

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        count, _ = self._counts(file)
        return row_pieces(file, count, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        file, width = piece.file, np.dtype(piece.file.dialect.dtype).itemsize
        lengths, pointers = self._sequences(file, piece.start, piece.stop)
        offsets = offsets_of(lengths)
        follows = lengths.min() >= 0 and (pointers == pointers[0] + offsets[:-1] * width).all()
        if not follows or not 0 <= pointers[0] <= file.size - offsets[-1] * width:
            raise corrupt("Megatron data", "the lengths and pointers in its .idx disagree")
        check_row_size(int(lengths.max()) * width)
        documents = self._documents(piece) if columns is None else None
        start = 0
        while start < len(lengths):
            stop = int(np.searchsorted(offsets, offsets[start] + WINDOW_IDS))
            stop = min(stop, len(lengths), start + 16 * BATCH_ROWS)
            own = offsets[start : stop + 1] - offsets[start]
            ids = read_array(file.path, file.dialect.dtype, int(pointers[start]), int(own[-1]))
            yield id_batch(ids, own, **({} if documents is None else {"document": documents[start:stop]}))
            start = stop

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        all_lengths, all_documents = [], []
        with storage.open_write(target) as stream:
            for table in batches:
                ids = ArrowBatch(table).id_lists("input_ids")
                stream.write(ids.values.tobytes())
                all_lengths.append(ids.lengths)
                all_documents.append(np.array(table.column("document").to_pylist(), np.int64))
        lengths, documents = np.concatenate(all_lengths), np.concatenate(all_documents)
        starts = np.concatenate([[0], np.flatnonzero(np.diff(documents)) + 1, [len(lengths)]])
        code = next(code for code, name in _INDEX_DTYPES.items() if name == file.dialect.dtype)
        with storage.open_write(_index_path(target)) as stream:
            stream.write(_INDEX_HEADER.pack(_INDEX_MAGIC, 1, code, len(lengths), len(starts)))
            stream.write(lengths.astype("<i4").tobytes())
            stream.write((offsets_of(lengths)[:-1] * np.dtype(file.dialect.dtype).itemsize).astype("<i8").tobytes())
            stream.write(starts.astype("<i8").tobytes())
        return [target]

    def indexes(self, path: str) -> list[str]:
        return [_index_path(path)]

    def describe(self, file: DataFile) -> str:
        return f"Megatron, {file.dialect.dtype}"

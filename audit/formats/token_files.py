"""The three kinds of `.bin`: Megatron's with its `.idx`, InternEvo's with its `.meta`, and bare ids."""

from __future__ import annotations

import io
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints, number_array, offsets_of
from audit.core.errors import AuditError, FileFault
from audit.formats import streams
from audit.formats.arrow_rows import ArrowBatch
from audit.formats.base import (
    BATCH_ROWS,
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
    Batch,
    DataFile,
    Format,
    Piece,
    ReadOptions,
    byte_pieces,
    corrupt,
    even_ranges,
)
from audit.formats.json_lines import JsonLines
from audit.formats.json_rows import JsonBatch

_INDEX_HEADER = struct.Struct("<9sQBQQ")  # magic, version, id type, sequences, document indices
_INDEX_MAGIC = b"MMIDIDX\0\0"
_INDEX_DTYPES = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16"}
_WINDOW_IDS = 1 << 20


def _read_array(path: str, dtype: str, offset: int, count: int) -> Ints:
    if not count:
        return np.zeros(0, dtype)
    if not storage.is_remote(path):
        return np.asarray(np.memmap(path, dtype, "r", offset, (count,)))
    with storage.open_read(path) as stream:
        stream.seek(offset)
        return np.frombuffer(stream.read(count * np.dtype(dtype).itemsize), dtype)


def _id_batch(ids: Ints, offsets: Ints, **more: Ints) -> ArrowBatch:
    lists = pa.LargeListArray.from_arrays(number_array(offsets), number_array(ids))
    return ArrowBatch(pa.RecordBatch.from_arrays([lists, *map(number_array, more.values())], ["input_ids", *more]))


def _stamped(file: DataFile, index: str) -> DataFile:
    """Saved work must go stale when the index changes, too."""
    stamp = storage.stat(index).stamp
    return replace(file, stamp=file.stamp and stamp and f"{file.stamp} {stamp}")


def _index_path(path: str) -> str:
    return path.removesuffix(".bin") + ".idx"


class Megatron(Format):
    name = "megatron"
    holds_lists = False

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
        file = replace(_stamped(file, index), format=self.name, dialect=replace(file.dialect, dtype=dtype))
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
        lengths = _read_array(index, "<i4", _INDEX_HEADER.size + 4 * start, stop - start)
        pointers = _read_array(index, "<i8", _INDEX_HEADER.size + 4 * count + 8 * start, stop - start)
        return lengths.astype(np.int64), pointers.copy()

    def _documents(self, piece: Piece) -> Ints:
        count, documents = self._counts(piece.file)
        starts: Any = _read_array(_index_path(piece.file.path), "<i8", _INDEX_HEADER.size + 12 * count, documents)
        first, last = bisect_right(starts, piece.start), bisect_right(starts, piece.stop)
        return first - 1 + np.searchsorted(starts[first:last].copy(), np.arange(piece.start, piece.stop), "right")

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        count, _ = self._counts(file)
        ranges = even_ranges(count, file.size // piece_bytes) if count else []
        return [Piece(file, start, stop, file.size * (stop - start) // count) for start, stop in ranges]

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        file, width = piece.file, np.dtype(piece.file.dialect.dtype).itemsize
        lengths, pointers = self._sequences(file, piece.start, piece.stop)
        offsets = offsets_of(lengths)
        follows = lengths.min() >= 0 and (pointers == pointers[0] + offsets[:-1] * width).all()
        if not follows or not 0 <= pointers[0] <= file.size - offsets[-1] * width:
            raise corrupt("Megatron data", "the lengths and pointers in its .idx disagree")
        if lengths.max() * width > MAX_ROW_BYTES:
            raise FileFault(ROW_TOO_LARGE)
        documents = self._documents(piece) if columns is None else None
        start = 0
        while start < len(lengths):
            stop = int(np.searchsorted(offsets, offsets[start] + _WINDOW_IDS))
            stop = min(stop, len(lengths), start + 16 * BATCH_ROWS)
            own = offsets[start : stop + 1] - offsets[start]
            ids = _read_array(file.path, file.dialect.dtype, int(pointers[start]), int(own[-1]))
            yield _id_batch(ids, own, **({} if documents is None else {"document": documents[start:stop]}))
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


class InternEvo(JsonLines):
    name = "internevo"
    endings = ()
    loader = None
    loads_by_first_file = False
    holds_lists = False

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file = replace(file, format=self.name, dialect=replace(file.dialect, signed_ids=True))
        if not storage.exists(file.path + ".meta"):
            return file
        self._meta(file)
        return replace(_stamped(file, file.path + ".meta"), dialect=replace(file.dialect, variant="indexed"))

    def _meta(self, file: DataFile) -> Ints:
        path = file.path + ".meta"
        try:
            remote = storage.is_remote(path)
            meta: Ints = np.load(io.BytesIO(storage.read_bytes(path))) if remote else np.load(path, mmap_mode="r")
        except Exception as error:  # NumPy's header parser raises many kinds.
            raise self._stale() from error
        if getattr(meta, "ndim", 0) != 2 or meta.shape[1] != 2 or meta.dtype.kind not in "iu":
            raise self._stale()
        return meta

    def _stale(self) -> FileFault:
        return FileFault("does not match its .meta index. Delete the .meta, and `audit fix` writes a new one.")

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        if piece.file.dialect.variant != "indexed":
            yield from super().read(piece, columns)
            return
        meta = self._meta(piece.file)
        starts: Any = meta[:, 0]
        entry = bisect_right(starts, piece.start - 1)
        stop = len(meta) if piece.stop >= piece.file.size else bisect_right(starts, piece.stop - 1)
        for batch in super().read(piece, columns):
            listed = np.array(meta[entry : entry + batch.size], np.int64)
            entry += batch.size
            if len(listed) < batch.size or not isinstance(batch, JsonBatch):
                raise self._stale()
            sizes = np.array([len(raw) + 1 for raw in batch.raws], np.int64)
            counts = zip(batch.values("tokens"), listed[:, 1].tolist(), strict=True)
            miscounted = any(isinstance(tokens, list) and len(tokens) != count for tokens, count in counts)
            if miscounted or (np.diff(listed[:, 0]) < sizes[:-1]).any():
                raise self._stale()
            yield batch
        if entry != stop:
            raise self._stale()

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        sizes: list[int] = []
        counts: list[int] = []
        with storage.open_write(target) as stream:
            for raws in streams.raws_of(batches):
                stream.write(b"\n".join([*raws, b""]))
                sizes += [len(raw) + 1 for raw in raws]
                counts += JsonBatch(raws, file.dialect).id_lists("tokens").lengths.tolist()
        meta = np.column_stack([offsets_of(sizes)[:-1], counts])
        with storage.open_write(target + ".meta") as stream:
            np.save(stream, meta.astype(np.int32 if sum(sizes) < 2**31 else np.int64))
        return [target]

    def indexes(self, path: str) -> list[str]:
        return [path + ".meta"]

    def describe(self, file: DataFile) -> str:
        return "InternEvo"


class BareIds(Format):
    """nanoGPT's layout: nothing but ids, with EOS after each document."""

    name = "bin"
    endings = (".bin",)
    holds_lists = False

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        if file.name.lower().endswith(streams.COMPRESSED_ENDINGS):
            raise FileFault("is compressed, and token files are memory-mapped. Decompress it first.")
        if storage.exists(_index_path(file.path)):
            return Megatron().probe(file, options)
        head = storage.read_bytes(file.path, 256)
        if (head.startswith(b"{") and b'"tokens"' in head) or storage.exists(file.path + ".meta"):
            return InternEvo().probe(file, options)
        if not options.dtype:
            raise AuditError(
                f"{file.name} has no .idx or .meta beside it, so the type of its ids is unknown. "
                "Pass --dtype (nanoGPT writes uint16), or leave the file out with --exclude."
            )
        if file.size % np.dtype(options.dtype).itemsize:
            raise corrupt(f"{options.dtype} ids", f"it has {file.size:,} bytes")
        eos_id = options.model_eos_id() if options.eos_id is None and options.model_eos_id else options.eos_id
        return replace(file, dialect=replace(file.dialect, dtype=options.dtype, eos_id=eos_id))

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return byte_pieces(file, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        """The documents that start within the piece."""
        file, dtype = piece.file, piece.file.dialect.dtype
        width = np.dtype(dtype).itemsize
        total, start, stop = file.size // width, piece.start // width, piece.stop // width
        if start:
            before = _read_array(file.path, dtype, (start - 1) * width, stop - start)
            ends = np.flatnonzero(before == file.dialect.eos_id)
            start = start + int(ends[0]) if len(ends) else stop
        window = _WINDOW_IDS
        while start < stop:
            ids = _read_array(file.path, dtype, start * width, min(window, total - start))
            ends = np.flatnonzero(ids == file.dialect.eos_id) + 1
            if start + len(ids) == total and len(ids) not in ends[-1:]:
                ends = np.append(ends, len(ids))
            if not len(ends):
                if len(ids) * width >= MAX_ROW_BYTES:
                    raise FileFault(
                        f"has no id {file.dialect.eos_id} in {MAX_ROW_BYTES >> 20} MiB, so its documents cannot "
                        "be told apart. Check --dtype and --eos-id."
                    )
                window *= 2
                continue
            offsets = np.append(0, ends[: np.searchsorted(ends, stop - start) + 1])
            yield _id_batch(ids[: offsets[-1]], offsets)
            start, window = start + int(offsets[-1]), _WINDOW_IDS

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        with storage.open_write(target) as stream:
            for table in batches:
                stream.write(ArrowBatch(table).id_lists("input_ids").values.tobytes())
        return [target]

    def describe(self, file: DataFile) -> str:
        return f"bare {file.dialect.dtype} ids, each document ending with id {file.dialect.eos_id}"

"""InternEvo's token files: JSON Lines in a `.bin`, and their offsets in a `.bin.meta`."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints, offsets_of
from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import (
    Batch,
    DataFile,
    Piece,
    ReadOptions,
)
from audit.formats.json_lines import JsonLines
from audit.formats.json_rows import JsonBatch
from audit.formats.stored_ids import stamped_with


class InternEvo(JsonLines):
    name = "internevo"
    endings = ()
    loader = None
    loads_by_first_file = False
    holds_lists = False

    def recognises(self, file: DataFile, head: bytes) -> bool:
        return (head.startswith(b"{") and b'"tokens"' in head[:256]) or storage.exists(file.path + ".meta")

    def indexed_by(self, name: str, path: str) -> list[str]:
        return [name.removesuffix(".meta")] if name.endswith(".bin.meta") else []

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file = replace(file, format=self.name, dialect=replace(file.dialect, signed_ids=True))
        if not storage.exists(file.path + ".meta"):
            return file
        self._meta(file)
        return replace(stamped_with(file, file.path + ".meta"), dialect=replace(file.dialect, variant="indexed"))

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

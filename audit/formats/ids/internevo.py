"""InternEvo's token files: JSON Lines in a `.bin`, and their offsets in a `.bin.meta`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints, offsets_of
from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import Batch, Capacity, Claim, DataFile, Disguised, Indexed, Loading, Piece, ReadOptions
from audit.formats.ids.stored_ids import count_up_to, read_array, read_npy_header, stamped_with
from audit.formats.text.json_document import JsonLines
from audit.formats.text.json_rows import JsonBatch

_STALE = "does not match its .meta index. Delete the .meta, and `audit fix` writes a new one."


class _Meta(NamedTuple):
    """A `.meta`, which has each line's offset and number of tokens."""

    path: str
    dtype: str
    start: int  # of the numbers
    lines: int
    by_column: bool

    def entries(self, first: int, stop: int) -> Ints:
        def numbers(place: int, count: int) -> Ints:
            offset = self.start + place * np.dtype(self.dtype).itemsize
            return read_array(self.path, self.dtype, offset, count).astype(np.int64)

        if self.by_column:
            return np.column_stack([numbers(place, stop - first) for place in (first, self.lines + first)])
        return numbers(2 * first, 2 * (stop - first)).reshape(-1, 2)

    def lines_before(self, offset: int) -> int:
        return count_up_to(offset - 1, self.lines, lambda first, stop: self.entries(first, stop)[:, 0])


class InternEvo(JsonLines, Disguised, Indexed):
    name = "internevo"
    hides_in = ("bin",)
    claim = Claim()
    capacity = Capacity(holds_lists=False)
    loading = Loading(accepts_empty=True, changes_in=JsonLines.loading.changes_in)

    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        head = storage.read_bytes(file.path, 256)
        return (head.startswith(b"{") and b'"tokens"' in head) or storage.exists(file.path + ".meta")

    def indexed_by(self, name: str, path: str) -> list[str]:
        return [name.removesuffix(".meta")] if name.endswith(".bin.meta") else []

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file = file._replace(format=self.name, dialect=file.dialect._replace(signed_ids=True))
        if not storage.exists(file.path + ".meta"):
            return file
        self._meta(file)
        return stamped_with(file, file.path + ".meta")._replace(dialect=file.dialect._replace(variant="indexed"))

    def _meta(self, file: DataFile) -> _Meta:
        path = file.path + ".meta"
        try:
            with storage.open_read(path, reads_ahead=False) as stream:
                shape, by_column, dtype = read_npy_header(stream)
                start = stream.tell()
        except FileFault as error:
            raise FileFault(_STALE) from error
        is_a_table = len(shape) == 2 and shape[1] == 2 and dtype.kind in "iu"
        if not is_a_table or not 0 <= 2 * shape[0] * dtype.itemsize <= storage.stat(path).size - start:
            raise FileFault(_STALE)
        return _Meta(path, dtype.str, start, shape[0], by_column)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        if piece.file.dialect.variant != "indexed":
            yield from super().read(piece, columns)
            return
        meta = self._meta(piece.file)
        entry = meta.lines_before(piece.start)
        stop = meta.lines if piece.stop >= piece.file.size else meta.lines_before(piece.stop)
        for batch in super().read(piece, columns):
            listed = meta.entries(entry, min(entry + batch.size, meta.lines))
            entry += batch.size
            if len(listed) < batch.size or not isinstance(batch, JsonBatch):
                raise FileFault(_STALE)
            sizes = np.array([len(raw) + 1 for raw in batch.raws], np.int64)
            counts = zip(batch.values("tokens"), listed[:, 1].tolist(), strict=True)
            miscounted = any(isinstance(tokens, list) and len(tokens) != count for tokens, count in counts)
            if miscounted or (np.diff(listed[:, 0]) < sizes[:-1]).any():
                raise FileFault(_STALE)
            yield batch
        if entry != stop:
            raise FileFault(_STALE)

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

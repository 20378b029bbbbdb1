"""What the formats of token ids share: reading arrays, and finding the documents in one long stream."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from audit.core import storage
from audit.core.arrays import Ints, number_array
from audit.core.errors import FileFault, Refusal
from audit.formats.base import (
    MAX_ROW_BYTES,
    Batch,
    Capacity,
    DataFile,
    Format,
    Piece,
    ReadOptions,
    byte_pieces,
    corrupt,
    even_ranges,
)
from audit.formats.streams import tell_stretch
from audit.formats.tables.arrow_rows import ArrowBatch

WINDOW_IDS = 1 << 20
_WORTH_ONE_READ = 1 << 14


def read_array(path: str, dtype: str, offset: int, count: int) -> Ints:
    """Read, and not mapped: a mapped file that shrinks kills the process with no message."""
    if not count:
        return np.zeros(0, dtype)
    size = count * np.dtype(dtype).itemsize
    with storage.open_read(path, reads_ahead=False) as stream:
        stream.seek(offset)
        content = stream.read(size)
    if len(content) < size:
        raise FileFault("is shorter than it was when the run began, or than its index says.")
    return np.frombuffer(content, dtype)


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """The array's shape, whether it is stored by columns, and its type."""
    try:
        is_short = npy.read_magic(stream) == (1, 0)
        return npy.read_array_header_1_0(stream) if is_short else npy.read_array_header_2_0(stream)
    except Exception as error:  # NumPy's header parser raises many kinds.
        raise corrupt("NumPy data", error) from error


def row_pieces(file: DataFile, rows: int, piece_bytes: int) -> list[Piece]:
    """For a file in which any row can be sought."""
    file = file._replace(listed_rows=rows)
    ranges = even_ranges(rows, file.size // piece_bytes) if rows else []
    return [Piece(file, start, stop, file.size * (stop - start) // rows) for start, stop in ranges]


def count_up_to(value: int, count: int, read: Callable[[int, int], Ints]) -> int:
    """How many of `count` sorted numbers in a file are at most `value`. `read` takes a start and a stop."""
    low, high = 0, count
    while high - low > _WORTH_ONE_READ:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if read(middle, middle + 1)[0] <= value else (low, middle)
    return low + int(np.searchsorted(read(low, high), value, "right"))


def id_batch(ids: Ints, offsets: Ints, **more: Ints) -> ArrowBatch:
    lists = pa.LargeListArray.from_arrays(number_array(offsets), number_array(ids))
    return ArrowBatch(pa.RecordBatch.from_arrays([lists, *map(number_array, more.values())], ["input_ids", *more]))


def stamped_with(file: DataFile, index: str) -> DataFile:
    """Saved work must go stale when the index changes, too."""
    stamp = storage.stat(index).stamp
    return file._replace(stamp=file.stamp and stamp and f"{file.stamp} {stamp}")


def chosen_eos(options: ReadOptions) -> int | None:
    return options.model_eos_id() if options.eos_id is None and options.model_eos_id else options.eos_id


class IdRun:
    """The ids after a file's header. One id ends each document (`eos_id`) or starts it (`opening_id`)."""

    def __init__(self, file: DataFile) -> None:
        self._file, self._dialect = file, file.dialect
        self._header = len(file.dialect.prefix)
        self._width = np.dtype(file.dialect.dtype).itemsize
        self._opens = file.dialect.opening_id is not None
        self._mark = file.dialect.opening_id if self._opens else file.dialect.eos_id
        self.length = (file.size - self._header) // self._width

    def ids(self, start: int, count: int) -> Ints:
        count = max(min(count, self.length - start), 0)
        return read_array(self._file.path, self._dialect.dtype, self._header + start * self._width, count)

    def documents(self, piece: Piece) -> Iterator[Batch]:
        """The documents that start within the piece, whose bounds are bytes."""
        start, stop = (max(at - self._header, 0) // self._width for at in (piece.start, piece.stop))
        if start:
            later = self._boundaries(self.ids(start - 1, stop - start + 1))
            start = start - 1 + int(later[0]) if len(later) else stop
        while start < stop:
            ids, ends = self._whole_documents(start, stop - start + _WORTH_ONE_READ)
            offsets = np.append(0, ends[: np.searchsorted(ends, stop - start) + 1])
            yield id_batch(ids[: offsets[-1]], offsets)
            end = start + int(offsets[-1])
            tell_stretch(self._file, start, end, end == self.length)
            start = end

    def _boundaries(self, ids: Ints) -> Ints:
        """The positions after the first at which a document starts."""
        return np.flatnonzero((ids[1:] if self._opens else ids) == self._mark) + 1

    def _whole_documents(self, start: int, wanted: int) -> tuple[Ints, Ints]:
        """Ids from `start` on, and where at least one document ends in them."""
        window = min(wanted, WINDOW_IDS)
        while True:
            ids = self.ids(start, window)
            ends = self._boundaries(ids)
            if start + len(ids) == self.length and len(ids) not in ends[-1:]:
                ends = np.append(ends, len(ids))
            if len(ends):
                return ids, ends
            if ids.nbytes >= MAX_ROW_BYTES:
                raise FileFault(
                    f"has no id {self._mark} in {MAX_ROW_BYTES >> 20} MiB, so its documents cannot "
                    "be told apart. Check --dtype and --eos-id."
                )
            window *= 2


class IdRunFormat(Format):
    """A header, which may be empty, and then one long run of ids."""

    capacity = Capacity(holds_lists=False)

    def header(self, file: DataFile, count: int) -> bytes:
        """For so many ids. It has one length for any number."""
        return b""

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return byte_pieces(file, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        return IdRun(piece.file).documents(piece)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        opening, count = file.dialect.opening_id, 0
        with storage.open_write(target) as stream:
            stream.write(self.header(file, 0))
            for table in batches:
                ids = ArrowBatch(table).id_lists("input_ids")
                # Only a file's first document may have begun in the file before.
                if opening is not None and (ids.at(0)[0 if count else 1 :] != opening).any():
                    raise Refusal(
                        f"A chunk in {file.name} would not start with id {opening}, so it would read back as part of "
                        "the document before it. Use --strategy truncate or drop."
                    )
                stream.write(ids.values.astype(file.dialect.dtype, copy=False).tobytes())
                count += len(ids.values)
            stream.seek(0)
            stream.write(self.header(file, count))
        return [target]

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


def id_count(file: DataFile) -> int:
    return (file.size - len(file.dialect.prefix)) // np.dtype(file.dialect.dtype).itemsize


def ids_at(file: DataFile, start: int, count: int) -> Ints:
    """So many of the ids after a file's header, or as many as are left."""
    offset = len(file.dialect.prefix) + start * np.dtype(file.dialect.dtype).itemsize
    return read_array(file.path, file.dialect.dtype, offset, max(min(count, id_count(file) - start), 0))


def _boundaries(file: DataFile, ids: Ints) -> Ints:
    """The positions after the first at which a document starts."""
    opening = file.dialect.opening_id
    return np.flatnonzero(ids == file.dialect.eos_id if opening is None else ids[1:] == opening) + 1


def _whole_documents(file: DataFile, start: int, window: int) -> tuple[Ints, Ints]:
    """Ids from `start` on, and where at least one document ends in them."""
    while True:
        ids = ids_at(file, start, window)
        ends = _boundaries(file, ids)
        if start + len(ids) == id_count(file) and len(ids) not in ends[-1:]:
            ends = np.append(ends, len(ids))
        if len(ends):
            return ids, ends
        if ids.nbytes >= MAX_ROW_BYTES:
            mark = file.dialect.eos_id if file.dialect.opening_id is None else file.dialect.opening_id
            raise FileFault(
                f"has no id {mark} in {MAX_ROW_BYTES >> 20} MiB, so its documents cannot "
                "be told apart. Check --dtype and --eos-id."
            )
        window *= 2


class IdRunFormat(Format):
    """A header, which may be empty, and then one run of ids. One id ends each document, or starts it."""

    capacity = Capacity(holds_lists=False)

    def header(self, file: DataFile, count: int) -> bytes:
        """For so many ids. It has one length for any number."""
        return b""

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return byte_pieces(file, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        """The documents that start within the piece, whose bounds are bytes."""
        file, width = piece.file, np.dtype(piece.file.dialect.dtype).itemsize
        start, stop = (max(at - len(file.dialect.prefix), 0) // width for at in (piece.start, piece.stop))
        if start:
            later = _boundaries(file, ids_at(file, start - 1, stop - start + 1))
            start = start - 1 + int(later[0]) if len(later) else stop
        while start < stop:
            ids, ends = _whole_documents(file, start, min(stop - start + _WORTH_ONE_READ, WINDOW_IDS))
            offsets = np.append(0, ends[: np.searchsorted(ends, stop - start) + 1])
            yield id_batch(ids[: offsets[-1]], offsets)
            end = start + int(offsets[-1])
            tell_stretch(file, start, end, end == id_count(file))
            start = end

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

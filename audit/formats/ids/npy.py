"""NumPy's `.npy`, holding ids: a row for each example, or one stream with EOS after each document."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from audit.core import storage
from audit.core.errors import FileFault, Refusal
from audit.formats.base import (
    BATCH_ROWS,
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
    Batch,
    BinFormat,
    Capacity,
    Claim,
    DataFile,
    Piece,
    ReadOptions,
    byte_pieces,
    corrupt,
    even_ranges,
)
from audit.formats.ids.bare_ids import BareIds
from audit.formats.ids.stored_ids import WINDOW_IDS, IdStream, chosen_eos, id_batch, read_array, write_documents
from audit.formats.tables.arrow_rows import ArrowBatch

_MAGIC = b"\x93NUMPY"
_NOT_IDS = re.compile(r"(?<![a-z])((label|mask|position|offset)s?|targets|lengths|weights|type_ids)(?![a-z])")


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """The array's shape, whether it is stored by columns, and its type."""
    try:
        is_short = npy.read_magic(stream) == (1, 0)
        return npy.read_array_header_1_0(stream) if is_short else npy.read_array_header_2_0(stream)
    except Exception as error:  # NumPy's header parser raises many kinds.
        raise corrupt("NumPy data", error) from error


def _shape(file: DataFile) -> tuple[int, ...]:
    return _read_header(io.BytesIO(file.dialect.prefix))[0]


def _header(file: DataFile, shape: tuple[int, ...]) -> bytes:
    """NumPy pads it, so that it has one length for any shape of ours."""
    stream = io.BytesIO()
    npy.write_array_header_1_0(
        stream, {"descr": np.dtype(file.dialect.dtype).str, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


def _check_array(file: DataFile, shape: tuple[int, ...], by_columns: bool, dtype: np.dtype[np.generic]) -> None:
    if dtype.kind not in "iu" or len(shape) not in (1, 2):
        raise FileFault(
            f"holds {dtype} values of shape {shape}, and ids are whole numbers in rows or in one stream. "
            "Save the ids that way, or leave the file out with --exclude."
        )
    if by_columns or not dtype.isnative:
        raise FileFault("is stored by columns or big-endian. Save it again in C order and this machine's byte order.")
    if min(shape) < 0 or len(file.dialect.prefix) + math.prod(shape) * dtype.itemsize != file.size:
        raise corrupt("NumPy data", f"its header gives the shape {shape}, and it has {file.size:,} bytes")
    if math.prod(shape[1:]) * dtype.itemsize > MAX_ROW_BYTES:
        raise FileFault(ROW_TOO_LARGE)


class Npy(BinFormat):
    name = "npy"
    claim = Claim(endings=(".npy",), signatures=(_MAGIC,), is_auxiliary=True)
    capacity = Capacity(holds_lists=False)

    def recognises(self, file: DataFile, head: bytes) -> bool:
        return head.startswith(_MAGIC)

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        if found := _NOT_IDS.search(storage.basename(file.name).lower()):
            raise FileFault(
                f"has {found[1]!r} in its name, so it belongs to the ids in another file, and arrays are read singly. "
                "Store them as columns of one Parquet file; or, if it holds ids, rename it."
            )
        with storage.open_read(file.path) as stream:
            head = stream.read(1 << 14)
        if not head.startswith(_MAGIC):
            return BareIds().probe(file, options)  # OLMo and Dolma give bare ids this ending.
        header = io.BytesIO(head)
        shape, by_columns, dtype = _read_header(header)
        file = file._replace(dialect=file.dialect._replace(prefix=head[: header.tell()], dtype=dtype.name))
        _check_array(file, shape, by_columns, dtype)
        if len(shape) == 2:
            return file._replace(format=self.name, dialect=file.dialect._replace(variant="rows"))
        return file._replace(format=self.name, dialect=file.dialect._replace(eos_id=chosen_eos(options)))

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        if file.dialect.variant != "rows":
            return byte_pieces(file, piece_bytes)
        rows, width = _shape(file)
        ranges = even_ranges(rows, file.size // piece_bytes) if rows * width else []
        return [Piece(file, start, stop, file.size * (stop - start) // rows) for start, stop in ranges]

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        file = piece.file
        if file.dialect.variant != "rows":
            yield from IdStream(file).documents(piece)
            return
        width, dtype = _shape(file)[1], file.dialect.dtype
        step = max(1, min(WINDOW_IDS // width, 16 * BATCH_ROWS))
        for start in range(piece.start, piece.stop, step):
            rows = min(step, piece.stop - start)
            offset = len(file.dialect.prefix) + start * width * np.dtype(dtype).itemsize
            yield id_batch(read_array(file.path, dtype, offset, rows * width), np.arange(rows + 1) * width)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        with storage.open_write(target) as stream:
            stream.write(_header(file, _shape(file)))
            in_rows = file.dialect.variant == "rows"
            shape = _write_rows(file, batches, stream) if in_rows else (write_documents(file, batches, stream),)
            stream.seek(0)
            stream.write(_header(file, shape))
        return [target]

    def describe(self, file: DataFile) -> str:
        if file.dialect.variant == "rows":
            return f"NumPy, rows of {_shape(file)[1]:,} {file.dialect.dtype} ids"
        return f"NumPy, {file.dialect.dtype} ids, each document ending with id {file.dialect.eos_id}"


def _write_rows(file: DataFile, batches: Iterable[pa.RecordBatch], stream: IO[bytes]) -> tuple[int, int]:
    """Returns the shape. Padding is not added, since without a mask it would be trained on."""
    widths: set[int] = set()
    rows = 0
    for table in batches:
        ids = ArrowBatch(table).id_lists("input_ids")
        widths.update(np.unique(ids.lengths).tolist())
        if len(widths) > 1:
            raise Refusal(
                f"The rows of {file.name} would have from {min(widths):,} to {max(widths):,} ids, and an array's "
                "rows are all of one length. Pass --format parquet."
            )
        stream.write(ids.values.tobytes())
        rows += len(ids)
    return rows, max(widths, default=0)

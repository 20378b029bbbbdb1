"""NumPy's `.npy`, holding ids: a row for each example, or one stream with EOS after each document."""

import io
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from audit.core import storage
from audit.core.errors import FileFault, Refusal
from audit.formats.base import BATCH_ROWS, Batch, Claim, DataFile, Disguised, Piece, ReadOptions, corrupt, row_pieces
from audit.formats.ids.bare_ids import BareIds
from audit.formats.ids.stored_ids import WINDOW_IDS, IdRunFormat, chosen_eos, id_batch, read_array, read_npy_header
from audit.formats.tables.arrow_rows import ArrowBatch
from audit.formats.tables.cells import check_row_size

_MAGIC = b"\x93NUMPY"
_NOT_IDS = re.compile(r"(?<![a-z])((label|mask|position|offset)s?|targets|lengths|weights|type_ids)(?![a-z])")


def _shape(file: DataFile) -> tuple[int, ...]:
    return read_npy_header(io.BytesIO(file.dialect.prefix))[0]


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
    check_row_size(math.prod(shape[1:]) * dtype.itemsize)


class Npy(IdRunFormat, Disguised):
    name = "npy"
    hides_in = ("bin",)
    claim = Claim(endings=(".npy",), signatures=(_MAGIC,), is_auxiliary=True)

    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        return storage.read_bytes(file.path, len(_MAGIC)) == _MAGIC

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        if found := _NOT_IDS.search(storage.basename(file.name).lower()):
            raise FileFault(
                f"has {found[1]!r} in its name, so it belongs to the ids in another file, and arrays are read singly. "
                "Store them as columns of one Parquet file; or, if it holds ids, rename it."
            )
        head = storage.read_bytes(file.path, 1 << 14)
        if not head.startswith(_MAGIC):
            return BareIds().probe(file, options)  # OLMo and Dolma give bare ids this ending.
        header = io.BytesIO(head)
        shape, by_columns, dtype = read_npy_header(header)
        file = file._replace(dialect=file.dialect._replace(prefix=head[: header.tell()], dtype=dtype.name))
        _check_array(file, shape, by_columns, dtype)
        if len(shape) == 2:
            return file._replace(format=self.name, dialect=file.dialect._replace(variant="rows"))
        return file._replace(format=self.name, dialect=file.dialect._replace(eos_id=chosen_eos(options)))

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        if file.dialect.variant != "rows":
            return super().split(file, piece_bytes)
        rows, width = _shape(file)
        return row_pieces(file, rows if width else 0, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        file = piece.file
        if file.dialect.variant != "rows":
            yield from super().read(piece, columns)
            return
        width, dtype = _shape(file)[1], file.dialect.dtype
        step = max(1, min(WINDOW_IDS // width, 16 * BATCH_ROWS))
        for start in range(piece.start, piece.stop, step):
            rows = min(step, piece.stop - start)
            offset = len(file.dialect.prefix) + start * width * np.dtype(dtype).itemsize
            yield id_batch(read_array(file.path, dtype, offset, rows * width), np.arange(rows + 1) * width)

    def header(self, file: DataFile, count: int) -> bytes:
        return _header(file, (count,))

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        if file.dialect.variant != "rows":
            return super().write(file, batches, target)
        # Padding is not added, since without a mask it would be trained on.
        widths: set[int] = set()
        rows = 0
        with storage.open_write(target) as stream:
            stream.write(_header(file, _shape(file)))
            for table in batches:
                ids = ArrowBatch(table).id_lists("input_ids")
                widths.update(np.unique(ids.lengths).tolist())
                if len(widths) > 1:
                    raise Refusal(
                        f"The rows of {file.name} would have from {min(widths):,} to {max(widths):,} ids, and an "
                        "array's rows are all of one length. Pass --format parquet."
                    )
                stream.write(ids.values.tobytes())
                rows += len(ids)
            stream.seek(0)
            stream.write(_header(file, (rows, max(widths, default=0))))
        return [target]

    def describe(self, file: DataFile) -> str:
        if file.dialect.variant == "rows":
            return f"NumPy, rows of {_shape(file)[1]:,} {file.dialect.dtype} ids"
        return f"NumPy, {file.dialect.dtype} ids, each document ending with id {file.dialect.eos_id}"

"""Reads some rows of an Arrow batch that is too large for each worker to hold.

To map the file would do that too, but a mapped file that shrinks kills the process with no message.
"""

import io
from typing import IO, Any

import numpy as np
import pyarrow as pa

from audit.formats.base import corrupt

_HEADER_BYTES = 4 << 20  # Arrow may ask for a batch's header and its body at once.
_OFFSET_TYPES = {"string": "i4", "binary": "i4", "list": "i4", "map": "i4"}
_OFFSET_TYPES |= {f"large_{name}": "i8" for name in ("string", "binary", "list")}


class SparseFile(io.RawIOBase):
    """Gives Arrow zeros for most of a batch, which take no memory. `fill` then reads the rows that are wanted.

    Not for compressed batches or dictionaries, which Arrow reads itself.
    """

    def __init__(self, stream: IO[bytes], size: int) -> None:
        self._stream, self._size = stream, size
        self._block, self._block_start = np.zeros(0, np.uint8), 0  # the last large read, and its place in the file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def close(self) -> None:
        self._stream.close()
        super().close()

    def read(self, size: int = -1) -> Any:
        start = self._stream.tell()
        size = max(min(size, self._size - start), 0)
        if size <= _HEADER_BYTES:
            return self._stream.read(size)
        self._block, self._block_start = np.zeros(size, np.uint8), start
        self._read_into_block(0, _HEADER_BYTES)
        self._stream.seek(start + size)
        return self._block

    def fill(self, table: pa.RecordBatch, start: int, stop: int) -> None:
        """`table` is the batch that was read last."""
        position = self._stream.tell()
        for column in table.columns:
            self._fill_array(column, start, stop)
        self._stream.seek(position)

    def _fill_array(self, array: pa.Array, start: int, stop: int) -> None:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        kind, buffers = array.type, array.buffers()
        self._fill_buffer(buffers[0], start // 8, stop // 8 + 1)
        if offset_type := _OFFSET_TYPES.get(str(kind).partition("<")[0]):
            width = np.dtype(offset_type).itemsize
            # Arrow's checks look at the first and the last offset, whichever rows are taken.
            for first, last in ((0, 0), (start, stop), (len(array), len(array))):
                self._fill_buffer(buffers[1], first * width, (last + 1) * width)
            offsets = np.frombuffer(buffers[1], offset_type, stop + 1) if start < stop else np.zeros(stop + 1, int)
            if kind.num_fields:
                self._fill_array(array.values, int(offsets[start]), int(offsets[stop]))
            else:
                self._fill_buffer(buffers[2], int(offsets[start]), int(offsets[stop]))
        elif pa.types.is_fixed_size_list(kind):
            self._fill_array(array.values, start * kind.list_size, stop * kind.list_size)
        elif pa.types.is_struct(kind):
            for index in range(kind.num_fields):
                self._fill_array(array.field(index), start, stop)
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            self._fill_buffer(buffers[1], start * kind.byte_width, stop * kind.byte_width)
        else:
            for buffer in filter(None, buffers):
                self._fill_buffer(buffer, 0, buffer.size)

    def _fill_buffer(self, buffer: pa.Buffer | None, start: int, stop: int) -> None:
        place = buffer.address - self._block.ctypes.data if buffer else -1
        if buffer and 0 <= place < len(self._block):  # Any other is of a small batch, which was read whole.
            self._read_into_block(place + max(start, 0), place + min(stop, buffer.size))

    def _read_into_block(self, start: int, stop: int) -> None:
        if start < stop:
            self._stream.seek(self._block_start + start)
            if self._stream.readinto(self._block[start:stop]) != stop - start:  # type: ignore[attr-defined]
                raise corrupt("Arrow", "it ends within a batch")

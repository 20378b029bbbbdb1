"""What the formats share whose rows are runs of separately encoded cells."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from audit.core.arrays import Ragged
from audit.core.errors import FileFault
from audit.core.records import Row
from audit.formats.base import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES, ROW_TOO_LARGE, Dialect, RawBatch

T = TypeVar("T")
_CONTROL_BYTES = re.compile(rb"[\0-\x08\x0e-\x1f]")


class CellBatch(RawBatch):
    """Arrays stay in NumPy until their values are asked for, so that a scan of ids makes no Python numbers."""

    def __init__(self, raws: list[bytes], dialect: Dialect, decode: Callable[[int], Row]) -> None:
        super().__init__(raws, dialect)
        for row in range(len(raws)):
            try:
                self.parsed.append(decode(row))
            except (ValueError, LookupError, RecursionError) as error:
                self.faults[row] = f"the sample cannot be decoded ({str(error)[:120]})"
                self.parsed.append({})

    def values(self, column: str, rows: Sequence[int] | None = None) -> list[Any]:
        return list(map(_plain, super().values(column, rows)))

    def records(self, rows: Sequence[int] | None = None) -> list[Row]:
        return [{name: _plain(value) for name, value in row.items()} for row in super().records(rows)]

    def id_lists(self, column: str) -> Ragged:
        cells = super().values(column)
        if all(isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype.kind in "iub" for cell in cells):
            return Ragged.of([cell.astype(np.int64, copy=False) for cell in cells])
        return super().id_lists(column)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def text_or_bytes(data: bytes) -> str | bytes:
    """For a cell of no stated type. Text must not escape a scan by being stored as bytes."""
    try:
        return data if _CONTROL_BYTES.search(data) else data.decode()
    except UnicodeDecodeError:
        return data


def check_row_size(size: int) -> None:
    if size > MAX_ROW_BYTES:
        raise FileFault(ROW_TOO_LARGE)


def in_batches(rows: Iterable[T], size_of: Callable[[T], int], most_bytes: int = BATCH_BYTES) -> Iterator[list[T]]:
    """Runs of rows that are bounded by bytes and by rows."""
    batch: list[T] = []
    total = 0
    for row in rows:
        size = size_of(row)
        check_row_size(size)
        batch.append(row)
        if (total := total + size) >= most_bytes or len(batch) == BATCH_ROWS:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


class BlockReader:
    """Blocks of bytes as a stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._waiting = bytearray()

    def read(self, size: int) -> bytes:
        while len(self._waiting) < size and (block := next(self._blocks, b"")):
            self._waiting += block
        taken = bytes(self._waiting[:size])
        del self._waiting[:size]
        return taken

"""Lists of ids as flat NumPy arrays, and conversions to and from Arrow.

The conversions go through buffers, because `pyarrow.array` and `to_numpy` import pandas, which takes longer
than a small scan.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[np.bool_]

ID_TYPE = np.int32  # of a tokenizer's ids. Every pass over them takes half as long as with 64 bits.
ID_BYTES = np.dtype(ID_TYPE).itemsize


def offsets_of(lengths: Ints | Sequence[int]) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def run_starts(values: Ints) -> Ints:
    """Where each run of equal values starts."""
    is_new = np.ones(len(values), bool)
    is_new[1:] = values[1:] != values[:-1]
    return is_new.nonzero()[0]


def outside(ids: Ints, table_rows: int | None) -> Mask:
    """The ids that have no row in a table. One of unknown size still has none below 0."""
    return (ids < 0) | (ids >= (table_rows or np.inf))


def places_of_ids(ids: Ints, wanted: Iterable[int]) -> Ints:
    """Where any of a few special ids stand. Those lie at the ends of a vocabulary, so two comparisons find them."""
    edges = sorted(set(wanted))
    if not (edges and len(ids)):
        return np.zeros(0, np.int64)
    low, high = max(pairwise([-1, *edges, max(int(ids.max()), edges[-1]) + 1]), key=lambda gap: gap[1] - gap[0])
    likely = np.flatnonzero((ids <= low) | (ids >= high))
    found: Ints = likely[np.isin(ids[likely], edges)]
    return found


@dataclass
class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. A null or faulty row is empty."""

    values: Ints
    offsets: Ints
    faults: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: Sequence[Ints], faults: dict[int, str] | None = None, dtype: type | None = None) -> Ragged:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        values = np.concatenate(rows, dtype=dtype) if rows else np.zeros(0, np.int64)
        return cls(values, offsets_of(lengths), faults or {})

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def reduce(self, operation: np.ufunc, empty: int = 0) -> Ints:
        result = np.full(len(self), empty, np.int64)
        filled = self.lengths > 0
        if filled.any():
            result[filled] = operation.reduceat(self.values, self.offsets[:-1][filled])
        return result

    def at(self, position: int | Ints) -> Ints:
        """Each row's value at `position`, or -1 where the row has none."""
        result = np.full(len(self), -1, np.int64)
        inside = (position >= 0) & (position < self.lengths)
        result[inside] = self.values[np.add(self.offsets[:-1], position)[inside]]
        return result

    def rows_of(self, positions: Ints) -> Ints:
        return np.searchsorted(self.offsets, positions, "right") - 1

    def common_prefix(self, other: Ragged) -> Ints:
        """For each row, how many leading values the two have in common."""
        shared = np.minimum(self.lengths, other.lengths)
        starts = offsets_of(shared)
        steps = np.arange(starts[-1])
        mine = self.values[steps + np.repeat(self.offsets[:-1] - starts[:-1], shared)]
        theirs = other.values[steps + np.repeat(other.offsets[:-1] - starts[:-1], shared)]
        differences = np.append(np.flatnonzero(mine != theirs), starts[-1])
        first = differences[np.searchsorted(differences, starts[:-1])] - starts[:-1]
        result: Ints = np.minimum(first, shared)
        return result


def _validity(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))


def number_array(values: Ints, valid: Mask | None = None) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [_validity(valid), data])


def binary_array(values: Sequence[bytes], valid: Mask | None = None, text: bool = False) -> pa.Array:
    offsets = offsets_of(np.fromiter(map(len, values), np.int64, len(values)))
    buffers = [_validity(valid), pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.large_string() if text else pa.large_binary(), len(values), buffers)


def string_array(values: Sequence[str], valid: Mask | None = None) -> pa.Array:
    return binary_array([value.encode(errors="backslashreplace") for value in values], valid, text=True)


def sparse_string_array(values: dict[int, str], size: int) -> pa.Array:
    if not values:
        return pa.nulls(size, pa.large_string())
    valid = np.zeros(size, bool)
    valid[list(values)] = True
    return string_array([values.get(row, "") for row in range(size)], valid)


def list_array(values: pa.Array, offsets: Ints) -> pa.Array:
    return pa.ListArray.from_arrays(number_array(offsets.astype(np.int32)), values)


def to_numpy(array: pa.Array) -> Ints:
    """A view of an integer array. Null slots hold arbitrary values."""
    sign = "u" if pa.types.is_unsigned_integer(array.type) else "i"
    dtype = np.dtype(f"{sign}{array.type.bit_width // 8}")
    if not len(array):
        return np.zeros(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)

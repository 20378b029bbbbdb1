"""Picks rows from a stream of tables, in any order and with bounded memory."""

import math
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints
from audit.formats.base import BATCH_ROWS
from audit.formats.tables.arrow_rows import ArrowBatch
from audit.pipeline.parts import part_writer, read_part

BUCKET_BYTES = 64 << 20


def picked(tables: Iterator[pa.RecordBatch], rows: Ints, size: float, scratch: str) -> Iterator[pa.RecordBatch]:
    """`size` is about the bytes of those rows. Where they are out of order, they wait in the folder `scratch`."""
    order = np.argsort(rows, kind="stable")
    ascending = _ascending(tables, rows[order])
    if np.all(np.diff(rows) >= 0):
        yield from ascending
        return
    # Each bucket is a stretch of the result that can be sorted in memory.
    count = max(math.ceil(size / BUCKET_BYTES), 1)
    buckets = order * count // len(rows)
    paths = [storage.join(scratch, f"{number}.arrow") for number in range(count)]
    with ExitStack() as stack:
        writers = [stack.enter_context(part_writer(path)) for path in paths]
        done = 0
        for table in ascending:
            own = buckets[done : (done := done + table.num_rows)]
            for number in np.unique(own).tolist():
                writers[number](_taken(table, np.flatnonzero(own == number)))
    for number, path in enumerate(paths):
        if waiting := list(read_part(path)):
            [bucket] = pa.Table.from_batches(waiting).combine_chunks().to_batches()
            yield _taken(bucket, np.argsort(order[buckets == number]))
    storage.remove(scratch)


def _ascending(tables: Iterator[pa.RecordBatch], rows: Ints) -> Iterator[pa.RecordBatch]:
    first = 0
    for table in tables:
        start, stop = np.searchsorted(rows, [first, first + table.num_rows]).tolist()
        for own in range(start, stop, BATCH_ROWS):  # A row may be repeated any number of times.
            yield _taken(table, rows[own : min(own + BATCH_ROWS, stop)] - first)
        first += table.num_rows


def _taken(table: pa.RecordBatch, rows: Ints) -> pa.RecordBatch:
    return ArrowBatch(table).select(rows.tolist())

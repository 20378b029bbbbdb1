"""The measurements of each row as they are saved: whole numbers in columns, and two columns of text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, number_array, sparse_string_array, to_numpy
from audit.core.measurements import Columns, Measurements
from audit.pipeline.parts import part_writer, read_part

ROWS_A_TABLE = 1 << 16
_TEXTS = ("detail", "label_names")


class SavedRows(NamedTuple):
    columns: Columns
    details: pa.Array
    label_names: pa.Array

    @classmethod
    def of(cls, table: pa.RecordBatch) -> SavedRows:
        columns = {name: to_numpy(table.column(name)) for name in table.schema.names if name not in _TEXTS}
        return cls(columns, *map(table.column, _TEXTS))

    def between(self, start: int, stop: int) -> SavedRows:
        columns = {name: values[start:stop] for name, values in self.columns.items()}
        return SavedRows(columns, self.details[start:stop], self.label_names[start:stop])


@contextmanager
def saved_rows_writer(path: str) -> Iterator[Callable[[Measurements, Ints | None], None]]:
    """Gives a function that takes a batch's measurements and line numbers. Many batches go into one table."""
    waiting: list[tuple[Columns, dict[int, str], dict[int, str]]] = []
    with part_writer(path, compressed=True) as write:

        def save(measurements: Measurements, lines: Ints | None) -> None:
            columns = measurements.columns | ({} if lines is None else {"line": lines})
            waiting.append((columns, measurements.details, measurements.label_names))
            if sum(len(own["flags"]) for own, _, _ in waiting) >= ROWS_A_TABLE:
                write(_table(waiting))
                waiting.clear()

        yield save
        if waiting:
            write(_table(waiting))


def _table(batches: list[tuple[Columns, dict[int, str], dict[int, str]]]) -> pa.RecordBatch:
    columns, details, label_names = zip(*batches, strict=True)
    names, sizes = sorted(columns[0]), [len(own["flags"]) for own in columns]
    arrays = [number_array(np.concatenate([own[name] for own in columns], dtype=np.int64)) for name in names]
    arrays += [pa.concat_arrays(list(map(sparse_string_array, texts, sizes))) for texts in (details, label_names)]
    return pa.RecordBatch.from_arrays(arrays, [*names, *_TEXTS])


def saved_rows(path: str) -> Iterator[SavedRows]:
    return map(SavedRows.of, read_part(path))


def saved_in_a_bundle(path: str, start: int, stop: int) -> Iterator[SavedRows]:
    first = _first_table(path)
    for table in [first] if stop <= len(first.details) else saved_rows(path):
        if start < len(table.details) and stop > 0:
            yield table.between(max(start, 0), stop)
        start, stop = start - len(table.details), stop - len(table.details)


@lru_cache(maxsize=2)
def _first_table(path: str) -> SavedRows:
    """It is nearly always the whole bundle, whose pieces are read in turn. The path stands for its content."""
    return next(saved_rows(path))


def saved_keys(path: str) -> Iterator[tuple[Ints, Ints]]:
    """The key of each example and of its label, a table at a time."""
    for table in read_part(path):
        keys = to_numpy(table.column("example_key"))
        yield keys, to_numpy(table.column("label_key")) if "label_key" in table.schema.names else np.zeros_like(keys)

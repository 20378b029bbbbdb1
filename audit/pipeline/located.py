"""The measurements of each row as they are saved, and a piece that reads them back with its place in the dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, number_array, sparse_string_array, to_numpy
from audit.core.measurements import Columns, Measurements
from audit.core.records import Flag
from audit.measure.labels import beyond_the_head
from audit.pipeline.parts import part_writer, read_part
from audit.plan.context import PlannedPiece
from audit.rules.base import DATASET_RULES

ROWS_A_TABLE = 1 << 16
_TEXTS = ("detail", "label_names")


class SavedRows(NamedTuple):
    """Whole numbers in columns, and two columns of text."""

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


def _saved_rows(path: str) -> Iterator[SavedRows]:
    return map(SavedRows.of, read_part(path))


def _saved_in_a_bundle(path: str, start: int, stop: int) -> Iterator[SavedRows]:
    first = _first_table(path)
    for table in [first] if stop <= len(first.details) else _saved_rows(path):
        if start < len(table.details) and stop > 0:
            yield table.between(max(start, 0), stop)
        start, stop = start - len(table.details), stop - len(table.details)


@lru_cache(maxsize=2)
def _first_table(path: str) -> SavedRows:
    """It is nearly always the whole bundle, whose pieces are read in turn. The path stands for its content."""
    return next(_saved_rows(path))


def saved_keys(path: str) -> Iterator[tuple[Ints, Ints]]:
    """The key of each example and of its label, a table at a time."""
    for table in read_part(path):
        keys = to_numpy(table.column("example_key"))
        yield keys, to_numpy(table.column("label_key")) if "label_key" in table.schema.names else np.zeros_like(keys)


class Matches(NamedTuple):
    """What the rules about the whole dataset found in a piece: each a row, and the other row that it names."""

    rows: Ints  # within the piece
    rules: Ints  # places in DATASET_RULES
    other_files: Ints  # places in `file_names`
    other_rows: Ints
    file_names: list[str]


class LocatedPiece(NamedTuple):
    planned: PlannedPiece
    saved: str  # the path of its saved measurements
    rows: int
    first_row: int
    first_line: int
    matches: Matches | None = None
    offset: int | None = None  # of its first row, where `saved` holds a bundle
    head: frozenset[str] = frozenset()  # where there are more class names than the head has rows: those that fit
    # By split: how often the trainer takes each row. None where nothing was rehearsed, so the file's split holds.
    taken: dict[str, Ints] | None = None
    is_private: bool = False  # so what measuring said of a row is withheld, since it may quote the row

    @property
    def read_from_the_top(self) -> object:
        return self.planned.piece.read_from_the_top

    def measurements(self) -> Iterator[tuple[Columns, pa.Array]]:
        """The saved columns and details, a table at a time, with what only the whole dataset showed."""
        if self.offset is None:
            tables = _saved_rows(self.saved)
        else:
            tables = _saved_in_a_bundle(self.saved, self.offset, self.offset + self.rows)
        first = 0
        for columns, details, label_names in tables:
            if self.head:
                details = _add_excess_classes(self.head, label_names, columns, details)
            if self.is_private:
                details = sparse_string_array({}, len(details))
            if self.matches:
                details = _add_matches(self.matches, first, columns, details)
            first += len(details)
            yield columns, details


def as_saved(pieces: Iterable[LocatedPiece]) -> list[LocatedPiece]:
    """The same rows with each bundle as one piece, for reading measurements alone."""
    groups = (list(own) for _, own in groupby(pieces, attrgetter("saved")))
    return [own[0]._replace(rows=sum(piece.rows for piece in own), matches=None, offset=None) for own in groups]


def _said(details: pa.Array) -> dict[int, str]:
    if details.null_count == len(details):
        return {}
    return {row: text for row, text in enumerate(details.to_pylist()) if text}


def _add_excess_classes(head: frozenset[str], label_names: pa.Array, columns: Columns, details: pa.Array) -> pa.Array:
    names = _said(label_names)
    fault_of = {own: beyond_the_head(own, head) for own in set(names.values())}
    faults = {row: fault for row, own in names.items() if (fault := fault_of[own])}
    columns["flags"] = columns["flags"].copy()
    columns["flags"][list(faults)] |= Flag.BAD_LABEL
    return sparse_string_array(faults | _said(details), len(details))


def _add_matches(matches: Matches, first: int, columns: Columns, details: pa.Array) -> pa.Array:
    size, said = len(details), _said(details)
    inside = (matches.rows >= first) & (matches.rows < first + size)
    for number, rule in enumerate(DATASET_RULES):
        own = inside & (matches.rules == number)
        rows = matches.rows[own] - first
        columns[rule.name] = np.zeros(size, np.int64)
        columns[rule.name][rows] = 1
        others = zip(matches.other_files[own].tolist(), matches.other_rows[own].tolist(), strict=True)
        for row, (file, other) in zip(rows.tolist(), others, strict=True):
            words = f"{rule.relation} {matches.file_names[file]}:{other}"
            said[row] = f"{said[row]}; {words}" if row in said else words
    return sparse_string_array(said, size)

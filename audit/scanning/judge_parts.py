"""Judges pieces, and writes a part of the table of examples. That has a fixed cost, so small pieces share a part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, number_array, offsets_of, string_array
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag
from audit.pipeline.located import LocatedPiece
from audit.plan.context import WorkerContext
from audit.repair.costs import needs_a_cut
from audit.rules.base import DATASET_RULES
from audit.rules.registry import bit_of, error_bits, judge
from audit.rules.rows import too_long
from audit.scanning.judge import Summary, examples_table, examples_writer, summary_of

MOST_ROWS_TOGETHER = 16_000
_MOST_SAVED_TOGETHER = 16  # Each is read in turn, perhaps from a remote store.
_MOST_PIECES_TOGETHER = 2000  # The driver adds up one part while the workers judge the next.

Numbered = list[tuple[int, LocatedPiece]]


class PieceFigures(NamedTuple):
    """What the report gives for each file, of some rows of one piece."""

    piece: int
    examples: int
    with_errors: int
    too_long: int
    to_cut: int
    lengths: Histogram


class _Table(NamedTuple):
    piece: int
    first_row: int
    first_line: int
    columns: Columns
    details: pa.Array


def judged_together(pieces: Iterable[LocatedPiece]) -> Iterator[Numbered]:
    """The pieces with their numbers, in a list for each part of the table."""
    waiting: Numbered = []
    rows = saved = 0
    for _, group in groupby(enumerate(pieces), lambda pair: pair[1].saved):
        own = list(group)
        own_rows = sum(piece.rows for _, piece in own)
        is_full = rows + own_rows > MOST_ROWS_TOGETHER or saved == _MOST_SAVED_TOGETHER
        is_full |= len(waiting) >= _MOST_PIECES_TOGETHER
        if waiting and (is_full or not _are_alike(waiting[0][1], own[0][1])):
            yield waiting
            waiting, rows, saved = [], 0, 0
        waiting += own
        rows, saved = rows + own_rows, saved + 1
    yield waiting


def _are_alike(one: LocatedPiece, other: LocatedPiece) -> bool:
    first, second = one.planned, other.planned
    return first.layout == second.layout and first.piece.file.split == second.piece.file.split


def judge_part(
    context: WorkerContext, task: tuple[Numbered, str, frozenset[str]]
) -> tuple[Summary, list[PieceFigures]]:
    """`task` ends with the part's path, and the rules for which the report already has enough rows to list."""
    numbered, target, listed_enough = task
    (first, located), bounds = numbered[0], context.bounds
    names, name_of_piece = _file_names(numbered)
    summary, figures = Summary(), []
    with examples_writer(target) as write:
        for tables in _to_join(numbered):
            columns, details = _joined(tables)
            findings = judge(columns, bounds)
            files = pa.DictionaryArray.from_arrays(number_array(name_of_piece[columns["piece"] - first]), names)
            write(examples_table(files, located.planned.piece.file.split, columns, findings, details))
            summary.add(summary_of(columns, findings, details, bounds, located.planned.layout, listed_enough))
            figures += _figures(tables, columns, findings, bounds)
    return summary, figures


def _file_names(numbered: Numbered) -> tuple[pa.Array, Ints]:
    """Each name once, as Parquet needs a dictionary to be; and the place of each piece's name among them."""
    places: dict[str, int] = {}
    own = [places.setdefault(piece.planned.piece.file.name, len(places)) for _, piece in numbered]
    return string_array(list(places)), np.array(own, np.int32)


def _to_join(numbered: Numbered) -> Iterator[list[_Table]]:
    """A piece that is alone may be of any size, so its tables come one at a time."""
    tables = (table for number, located in numbered for table in _tables_of(number, located))
    if len(numbered) == 1:
        return ([table] for table in tables)
    of_matches = {rule.name for rule in DATASET_RULES}
    return (list(own) for _, own in groupby(tables, lambda table: table.columns.keys() - of_matches))


def _tables_of(number: int, located: LocatedPiece) -> Iterator[_Table]:
    row = located.first_row
    for columns, details in located.measurements():
        yield _Table(number, row, located.first_line, columns, details)
        row += len(details)


def _joined(tables: list[_Table]) -> tuple[Columns, pa.Array]:
    """With each row's place in the dataset."""
    pieces, first_rows, first_lines, parts, details = zip(*tables, strict=True)
    sizes = list(map(len, details))
    columns: Columns = parts[0]
    if len(parts) > 1:  # Only a piece that has a match has the columns of the rules about the whole dataset.
        columns = {
            name: np.concatenate([own[name] if name in own else np.zeros_like(own["flags"]) for own in parts])
            for name in set().union(*parts)
        }
    columns["piece"] = np.repeat(pieces, sizes)
    columns["row"] = np.arange(sum(sizes)) + np.repeat(np.array(first_rows) - offsets_of(sizes)[:-1], sizes)
    if "line" in columns:
        columns["line"] = columns["line"] + np.repeat(first_lines, sizes)
    return columns, pa.concat_arrays(details)


def _figures(tables: list[_Table], columns: Columns, findings: Ints, bounds: Bounds) -> list[PieceFigures]:
    sizes = [len(table.details) for table in tables]
    starts, errors = offsets_of(sizes)[:-1], findings & error_bits(bounds)
    kinds = errors != 0, findings & bit_of(too_long) != 0, needs_a_cut(columns, errors, bounds)
    with_errors, long, to_cut = (np.add.reduceat(rows, starts, dtype=np.int64).tolist() for rows in kinds)
    measured = columns["flags"] & Flag.UNMEASURED == 0
    lengths = Histogram.of_each(columns["length"][measured], np.add.reduceat(measured, starts, dtype=np.int64))
    return list(map(PieceFigures, (table.piece for table in tables), sizes, with_errors, long, to_cut, lengths))

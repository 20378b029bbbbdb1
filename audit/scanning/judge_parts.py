"""Judges pieces, and writes a part of the table of examples. That has a fixed cost, so small pieces share a part."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from audit.core import storage
from audit.core.arrays import run_starts
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Bounds
from audit.formats.compression import KeptOpen
from audit.pipeline.located import LocatedPiece
from audit.plan.context import WorkerContext
from audit.repair.costs import needs_a_cut
from audit.rules.base import DATASET_RULES
from audit.rules.registry import bit_of
from audit.rules.rows import too_long
from audit.scanning.judge import EXAMPLES_SCHEMA, JudgedRows, Summary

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


class PartTask(NamedTuple):
    pieces: Numbered
    target: str
    listed_enough: frozenset[str]  # the rules for which the report has enough rows of this split
    runs: dict[int, range]  # the rows whose lengths are wanted for packing, counted from this part's first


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


def judge_part(context: WorkerContext, task: PartTask) -> tuple[Summary, list[PieceFigures]]:
    planned, bounds = task.pieces[0][1].planned, context.bounds
    # Each name once, as Parquet needs a dictionary to be.
    files = list(dict.fromkeys(located.planned.piece.file.name for _, located in task.pieces))
    summary, figures = Summary(), []
    with (
        storage.open_write(task.target) as stream,
        pq.ParquetWriter(
            KeptOpen(stream),
            EXAMPLES_SCHEMA,
            store_schema=False,  # So the dictionary columns read back as plain strings.
            use_dictionary=["file", "split", "findings.list.element"],
            write_statistics=False,
        ) as writer,
    ):
        for columns, details in _joined_tables(task.pieces, files):
            rows, done = (
                JudgedRows(columns, details, files, planned.piece.file.split, bounds),
                summary.counts["examples"],
            )
            for number, run in task.runs.items():
                own = slice(max(run.start - done, 0), max(run.stop - done, 0))
                summary.runs[number] += columns["length"][own][rows.measured[own]].tolist()
            writer.write_batch(rows.table())
            summary.add(rows.summary(planned.layout, task.listed_enough))
            figures += _by_piece(rows, bounds)
    return summary, figures


def _joined_tables(pieces: Numbered, files: list[str]) -> Iterator[tuple[Columns, pa.Array]]:
    tables = _placed_tables(pieces, {name: place for place, name in enumerate(files)})
    if len(pieces) == 1:  # It may be of any size, so its tables come one at a time.
        yield from tables
        return
    # Only a piece that has a match has the columns of the rules about the whole dataset.
    of_matches = {rule.name for rule in DATASET_RULES}
    for _, alike in groupby(tables, lambda table: table[0].keys() - of_matches):
        parts, details = zip(*alike, strict=True)
        columns = {
            name: np.concatenate([own[name] if name in own else np.zeros_like(own["flags"]) for own in parts])
            for name in set().union(*parts)
        }
        yield columns, pa.concat_arrays(details)


def _placed_tables(pieces: Numbered, files: dict[str, int]) -> Iterator[tuple[Columns, pa.Array]]:
    """The saved measurements, with each row's place in the dataset."""
    for number, located in pieces:
        row, file = located.first_row, files[located.planned.piece.file.name]
        for columns, details in located.measurements():
            size = len(details)
            places = {"piece": np.full(size, number), "file": np.full(size, file), "row": np.arange(row, row + size)}
            if "line" in columns:
                places["line"] = columns["line"] + located.first_line
            yield columns | places, details
            row += size


def _by_piece(rows: JudgedRows, bounds: Bounds) -> list[PieceFigures]:
    columns, starts = rows.columns, run_starts(rows.columns["piece"])
    kinds = rows.errors != 0, rows.findings & bit_of(too_long) != 0, needs_a_cut(columns, rows.errors, bounds)
    counts = (np.add.reduceat(own, starts, dtype=np.int64).tolist() for own in (np.ones_like(rows.measured), *kinds))
    sizes = np.add.reduceat(rows.measured, starts, dtype=np.int64)
    lengths = Histogram.of_each(columns["length"][rows.measured], sizes)
    return list(map(PieceFigures, columns["piece"][starts].tolist(), *counts, lengths))

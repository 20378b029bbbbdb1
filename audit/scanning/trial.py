"""Samples of a measured piece: the lengths of neighbouring rows, and a real repair of a few long ones."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints
from audit.core.measurements import Columns
from audit.core.records import Flag
from audit.core.settings import FixSettings
from audit.formats.base import Batch
from audit.pipeline.located import LocatedPiece
from audit.plan.context import WorkerContext
from audit.repair.base import Outcome
from audit.repair.costs import CUTTING, Figures, answers_in, needs_a_cut
from audit.rules.registry import error_bits, judge

_ROWS_REACHED = 50_000  # A compressed file is one piece however large, and reading it all again would show.


def _tables(located: LocatedPiece, stop: int) -> Iterator[Columns]:
    for columns, _ in located.measurements():
        yield columns
        if (stop := stop - len(columns["flags"])) <= 0:
            return


def lengths_in(_: WorkerContext, task: tuple[LocatedPiece, list[range]]) -> list[list[int]]:
    """For each range of the piece's rows, the lengths of those that were measured."""
    located, ranges = task
    found: list[list[int]] = [[] for _ in ranges]
    first = 0
    for columns in _tables(located, ranges[-1].stop):
        for lengths, rows in zip(found, ranges, strict=True):
            own = slice(max(rows.start - first, 0), max(rows.stop - first, 0))
            lengths += columns["length"][own][columns["flags"][own] & Flag.UNMEASURED == 0].tolist()
        first += len(columns["flags"])
    return found


class TriedRow(NamedTuple):
    length: int
    answers: int
    result: Figures


@dataclass
class Trial:
    rows: dict[str, list[TriedRow]] = field(default_factory=lambda: {name: [] for name in CUTTING})  # by strategy
    obstacle: str | None = None  # why `fix` would refuse to cut

    @classmethod
    def joined(cls, trials: Iterable[Trial]) -> Trial:
        whole = cls()
        for trial in trials:
            for name, rows in trial.rows.items():
                whole.rows[name] += rows
            whole.obstacle = whole.obstacle or trial.obstacle
        return whole


class TrialSize(NamedTuple):
    rows: int
    longest: int  # Longer rows would take too long.
    more: int  # rows of which only the other columns are examined


class PieceTrial:
    """Chooses its rows from the saved measurements, and is then shown the piece's batches."""

    def __init__(self, context: WorkerContext, located: LocatedPiece, size: TrialSize | None) -> None:
        self._context, self._located = context, located
        self.rows: list[int] = []  # within the file
        if size is None:
            return
        tables = list(_tables(located, _ROWS_REACHED))
        self._columns = columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        errors = judge(columns, context.bounds) & error_bits(context.bounds)
        candidates = np.flatnonzero(needs_a_cut(columns, errors, context.bounds) & (columns["length"] <= size.longest))
        self._tried = _spread(candidates, columns, size.rows)
        # A column that forbids cuts may be filled in only a few rows, so more are examined than repaired.
        others = np.delete(candidates, np.searchsorted(candidates, self._tried))
        self._examined = np.sort(np.concatenate([self._tried, others[: size.more]]))
        self.rows = (self._examined + located.first_row).tolist()

    def of_batch(self, batch: Batch, first_row: int) -> Trial:
        if not self.rows:
            return Trial()
        start = first_row - self._located.first_row
        stop = start + batch.size
        tried, examined = (rows[(rows >= start) & (rows < stop)] - start for rows in (self._tried, self._examined))
        if not len(examined):
            return Trial()
        columns = {name: values[start:stop] for name, values in self._columns.items()}
        return _try_batch(self._context, self._located, batch, columns, tried, examined)


def _spread(rows: Ints, columns: Columns, most: int) -> Ints:
    """One from each of `most` equal bands, so that the sample has each kind of row in its true proportion.

    A row with one answer stands or falls by that answer's size. Of any other, the length tells most.
    """
    if len(rows) <= most:
        return rows
    sizes = columns["length"]
    if "longest_answer" in columns:
        sizes = np.where(columns["answers"] == 1, columns["longest_answer"], sizes)
    in_order = rows[np.argsort(sizes[rows], kind="stable")]
    edges, chance = [band * len(rows) // most for band in range(most + 1)], random.Random(len(rows))
    return np.sort(in_order[[chance.randrange(start, stop) for start, stop in pairwise(edges)]])


def _try_batch(
    context: WorkerContext, located: LocatedPiece, batch: Batch, columns: Columns, places: Ints, examined: Ints
) -> Trial:
    # A scan that finds nothing to cut need not wait for these.
    from audit.repair.driver import Repairer, verdicts_of
    from audit.repair.ties.guard import TiedColumn

    measurer = context.measurer(located.planned.layout)
    picked = {name: values[places] for name, values in columns.items()}
    verdicts = dict(zip(places.tolist(), verdicts_of(picked, context.bounds), strict=True))
    lengths = np.pad(columns["length"], (0, batch.size - len(columns["length"]))).tolist()
    trial = Trial()
    try:
        if len(examined) > len(places):
            Repairer(measurer, FixSettings()).refuse_ties(batch, examined.tolist(), lengths)
        for strategy in CUTTING:
            if strategy == "chunk" and not measurer.shape.can_chunk(located.planned.layout):
                trial.rows["chunk"] = list(trial.rows["truncate"])
                continue
            outcomes = Repairer(measurer, FixSettings(strategy=strategy)).repair(batch, verdicts, lengths)
            for row, answers in zip(verdicts, answers_in(picked).tolist(), strict=True):
                trial.rows[strategy].append(TriedRow(lengths[row], answers, _figures(outcomes[row], answers)))
    except TiedColumn as tied:
        return Trial(obstacle=f"the column {tied.tie.column} {tied.tie.why}")
    return trial


def _figures(outcome: Outcome, answers: int) -> Figures:
    outputs = outcome.outputs
    tokens = sum(output.verdict.length for output in outputs)
    return Figures(int(bool(outputs)), len(outputs), tokens, outcome.answers_lost if outputs else answers)

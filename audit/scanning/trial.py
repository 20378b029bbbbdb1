"""A real repair of a few long rows, from which a scan tells what repairing them all would keep."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints
from audit.core.measurements import Columns
from audit.core.settings import FixSettings
from audit.formats.base import Batch
from audit.pipeline.located import LocatedPiece
from audit.plan.context import WorkerContext
from audit.repair.base import Outcome
from audit.repair.costs import CUTTING, Figures, answers_in, is_plain, needs_a_cut
from audit.repair.driver import Repairer, verdicts_of
from audit.repair.ties.guard import TiedColumn
from audit.rules.registry import error_bits, judge
from audit.scanning.summary.tally import Tally

_ROWS_REACHED = 50_000  # A compressed file is one piece however large, and reading it all again would show.
# The most rows that a trial repairs, and the most tokens. Of plain text, lengths tell nearly all.
_TRIAL, _PLAIN_TRIAL = (100, 80_000), (16, 20_000)
_TRIED_TOKENS_SHARE = 1 / 1000  # of a large dataset, if that is more
_MOST_EXAMINED = 1000  # long rows of a small dataset, for a column that forbids cuts
_REREAD_BYTES, _REREAD_SHARE = 8 << 20, 1 / 16


class TriedRow(NamedTuple):
    length: int
    answers: int
    result: Figures


@dataclass
class Trial:
    rows: dict[str, list[TriedRow]] = field(default_factory=lambda: {name: [] for name in CUTTING})  # by strategy
    obstacle: str | None = None  # why `fix` would refuse to cut

    def add(self, other: Trial) -> None:
        for name, rows in other.rows.items():
            self.rows[name] += rows
        self.obstacle = self.obstacle or other.obstacle


class TrialSize(NamedTuple):
    rows: int
    longest: int  # Longer rows would take too long.
    more: int  # rows of which only the other columns are examined


def trial_sizes(pieces: Sequence[LocatedPiece], tally: Tally) -> dict[int, TrialSize]:
    """By piece, how many of the rows that need a cut are repaired."""
    counts, long_rows = tally.total.counts, tally.rows_to_cut
    if not (total := counts["cut.rows"]):
        return {}
    most_rows, most_tokens = _PLAIN_TRIAL if all(is_plain(piece.planned.layout) for piece in pieces) else _TRIAL
    allowed = int(max(most_tokens, tally.total.histograms["length"].total * _TRIED_TOKENS_SHARE))
    if total <= 2 * most_rows and counts["cut.tokens"] <= 2 * allowed:  # Exact figures are worth a little more.
        most_rows, allowed = total, counts["cut.tokens"]
    rows = max(min(total, most_rows, allowed * total // counts["cut.tokens"]), 1)
    size = sum(piece.planned.piece.weight for piece in pieces)
    draws = rows if size <= _REREAD_BYTES else min(rows, max(int(len(pieces) * _REREAD_SHARE), 2))
    drawn = Counter(np.searchsorted(np.cumsum(long_rows), (np.arange(draws) + 0.5) * total / draws).tolist())
    more = _MOST_EXAMINED // len(drawn) if size <= _REREAD_BYTES else 0
    return {piece: TrialSize(times * rows // draws, allowed, more) for piece, times in drawn.items()}


class PieceTrial:
    """Chooses its rows from the saved measurements, and is then shown the piece's batches."""

    def __init__(self, context: WorkerContext, located: LocatedPiece, size: TrialSize) -> None:
        self._context, self._located = context, located
        tables = []
        for table, _ in located.measurements():
            tables.append(table)
            if sum(len(own["flags"]) for own in tables) >= _ROWS_REACHED:
                break
        self._columns = columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        errors = judge(columns, context.bounds) & error_bits(context.bounds)
        candidates = np.flatnonzero(needs_a_cut(columns, errors, context.bounds) & (columns["length"] <= size.longest))
        self._tried = _spread(candidates, columns, size.rows)
        # A column that forbids cuts may be filled in only a few rows, so more are examined than repaired.
        others = np.delete(candidates, np.searchsorted(candidates, self._tried))
        self._examined = np.sort(np.concatenate([self._tried, others[: size.more]]))
        self.rows: list[int] = (self._examined + located.first_row).tolist()  # within the file

    def of_batch(self, batch: Batch, first_row: int) -> Trial:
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

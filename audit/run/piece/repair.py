"""Repairs one piece, and saves its output rows, the rows set aside and its part of the change log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.errors import AuditError, FileFault
from audit.core.histogram import Histogram
from audit.core.records import Flag, Json
from audit.core.settings import FixSettings
from audit.formats.arrow_rows import ArrowBatch
from audit.formats.base import Batch
from audit.measure.base import Columns
from audit.repair.base import Outcome
from audit.repair.change_log import change_table
from audit.repair.costs import answers_in
from audit.repair.driver import Repairer, verdicts_of
from audit.rules.registry import error_bits, judge
from audit.run.piece.context import WorkerContext
from audit.run.piece.judge import LocatedPiece
from audit.run.piece.measure import saved_measurements
from audit.run.piece.output import Conversion
from audit.run.piece.parts import part_writer, read_receipt, write_receipt

ROWS, DROPPED, CHANGES = ".rows.arrow", ".dropped.arrow", ".changes.arrow"
_SAMPLES = 6


class RepairTask(NamedTuple):
    located: LocatedPiece
    settings: FixSettings
    base: str  # the start of the paths of this piece's parts
    converts: bool
    rewrites: bool  # false if the whole file can simply be copied


@dataclass
class Repaired:
    counts: dict[str, int] = field(default_factory=dict)
    reasons: dict[str, int] = field(default_factory=dict)  # of the rows set aside
    before: list[list[int]] = field(default_factory=list)  # lengths, and how many rows have each
    after: list[list[int]] = field(default_factory=list)
    samples: list[Json] = field(default_factory=list)
    schema: str | None = None  # of rows that go from JSON to Arrow
    retyped: bool = False
    reused: bool = False


def count_errors(context: WorkerContext, located: LocatedPiece) -> int:
    bits = error_bits(context.bounds)
    tables = saved_measurements(located.saved)
    return sum(int(np.count_nonzero(judge(columns, context.bounds) & bits)) for columns, _ in tables)


class _Saved:
    """Hands out the saved measurements in step with the batches."""

    def __init__(self, path: str) -> None:
        self._tables = saved_measurements(path)
        self._columns: Columns = {"flags": np.zeros(0)}
        self._details: list[str | None] = []

    def take(self, size: int) -> tuple[Columns, list[str | None]]:
        while len(self._details) < size:
            columns, details = next(self._tables, ({}, None))
            if details is None:
                raise AuditError("A file changed while it was being repaired. Run the command again.")
            waiting = self._columns if self._details else {}
            self._columns = {k: np.concatenate([waiting[k], v]) if waiting else v for k, v in columns.items()}
            self._details += [None] * len(details) if details.null_count == len(details) else details.to_pylist()
        taken = {name: values[:size] for name, values in self._columns.items()}, self._details[:size]
        self._columns = {name: values[size:] for name, values in self._columns.items()}
        del self._details[:size]
        return taken


def repair_piece(context: WorkerContext, task: RepairTask) -> Repaired:
    if saved := read_receipt(task.base):
        return replace(Repaired(**saved), reused=True)
    tally = _Tally(task.located)
    if not task.rewrites:
        for columns, _ in saved_measurements(task.located.saved):
            tally.add(columns, {}, [])
        return tally.result()

    measurer = context.measurer(task.located.planned.layout)
    repairer = Repairer(measurer, task.settings)
    conversion = Conversion(task.located.planned.piece.file, task.settings, measurer)
    retyped = task.converts
    with (
        part_writer(task.base + ROWS) as write_rows,
        part_writer(task.base + DROPPED) as write_dropped,
        part_writer(task.base + CHANGES) as write_changes,
    ):
        for batch, columns, details in _batches(task.located):
            broken = np.flatnonzero(judge(columns, context.bounds) & error_bits(context.bounds))
            verdicts = verdicts_of({name: values[broken] for name, values in columns.items()}, context.bounds)
            outcomes = repairer.repair(batch, broken.tolist(), verdicts)
            if dropped := [row for row, outcome in outcomes.items() if not outcome.outputs]:
                write_dropped(batch.select(dropped))
            if outcomes:
                first = task.located.first_row + tally.counts["rows"]
                lines = columns["line"] + task.located.first_line if "line" in columns else None
                write_changes(change_table(outcomes, first, tally.counts["output_rows"], lines, columns, details))
            edits = {row: [output.row for output in outcome.outputs] for row, outcome in outcomes.items()}
            loosened = _loosened(batch, context, task)
            retyped |= loosened is not batch
            if batch.size > len(dropped):
                write_rows(conversion.apply(loosened, edits))
            tally.add(columns, outcomes, details)
    result = tally.result()
    result.schema, result.retyped = conversion.schema_text(), retyped
    write_receipt(task.base, [ROWS, DROPPED, CHANGES], vars(result))
    return result


def _loosened(batch: Batch, context: WorkerContext, task: RepairTask) -> Batch:
    if not isinstance(batch, ArrowBatch):
        return batch
    limits = [limit for limit in (context.bounds.max_length, context.bounds.max_target_length) if limit]
    cuts = task.settings.strategy != "drop" and not context.bounds.packed
    return batch.loosened(task.located.planned.layout.names, min(limits, default=None)) if cuts else batch


def _batches(located: LocatedPiece) -> Iterator[tuple[Batch, Columns, list[str | None]]]:
    saved = _Saved(located.saved)
    try:
        for batch in located.planned.batches(whole_rows=True):
            if batch.size:
                yield batch, *saved.take(batch.size)
    except FileFault as fault:
        raise AuditError(f"{located.planned.piece.file.name} {fault}") from fault


class _Tally:
    def __init__(self, located: LocatedPiece) -> None:
        self._placed = located
        self.counts: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._before, self._after = Histogram(), Histogram()
        self._samples: dict[str, list[Json]] = {}

    def add(self, columns: Columns, outcomes: dict[int, Outcome], details: list[str | None]) -> None:
        lengths, measured = columns["length"], columns["flags"] & Flag.UNMEASURED == 0
        kept = np.delete(lengths, list(outcomes))
        written = [output.verdict.length for outcome in outcomes.values() for output in outcome.outputs]
        self._before.add(Histogram.of(lengths[measured]))
        self._after.add(Histogram.of(np.concatenate([kept, np.array(written, np.int64)])))
        answers = answers_in(columns)
        for row, outcome in outcomes.items():
            self.counts[outcome.action] += 1
            self.counts["answers_lost"] += outcome.answers_lost if outcome.outputs else int(answers[row])
            if not outcome.outputs:
                self._reasons[outcome.reason] += 1
            samples = self._samples.setdefault("cut" if outcome.outputs else outcome.reason, [])
            if len(samples) < _SAMPLES:
                samples.append(self._sample(row, outcome, columns, details[row]))
        self.counts.update(rows=len(lengths), kept=len(kept), output_rows=len(kept) + len(written))
        self.counts["answers"] += int(answers.sum())

    def _sample(self, row: int, outcome: Outcome, columns: Columns, detail: str | None) -> Json:
        return {
            "file": self._placed.planned.piece.file.name,
            "row": self._placed.first_row + self.counts["rows"] + row,
            "line": int(columns["line"][row]) + self._placed.first_line if "line" in columns else None,
            "action": outcome.action,
            "reason": outcome.reason,
            "detail": detail,
            "length": None if columns["flags"][row] & Flag.UNMEASURED else int(columns["length"][row]),
            "output_rows": len(outcome.outputs),
            "output_lengths": [output.verdict.length for output in outcome.outputs[:8]],
            "text": outcome.sample and [outcome.sample.kept, outcome.sample.across],
            "removed_first": bool(outcome.sample and outcome.sample.across_first),
            "next_chunk": bool(outcome.sample and outcome.sample.across_kept),
        }

    def result(self) -> Repaired:
        before, after = ([side.tolist() for side in lengths.arrays()] for lengths in (self._before, self._after))
        samples = [sample for group in self._samples.values() for sample in group]
        return Repaired(dict(self.counts), dict(self._reasons), before, after, samples)


def schema_from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text)))

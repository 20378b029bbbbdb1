"""Runs the repair of each row, measures what the repairs propose, and lets nothing else out."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag, Row
from audit.core.settings import FixSettings
from audit.formats.base import Batch, RowBatch
from audit.measure.base import Measurer
from audit.repair.base import Outcome, Reason, RowVerdict, Steps, set_aside
from audit.repair.policy import may_be_cut, repair_of
from audit.repair.relabel import with_new_labels
from audit.repair.ties.guard import Guard
from audit.rules.registry import error_bits, judge, rules_in
from audit.shapes.cells import pack_json, unpack_json


def verdicts_of(columns: Columns, bounds: Bounds) -> list[RowVerdict]:
    unlimited = replace(bounds, max_length=None, max_target_length=None)
    errors = (judge(columns, unlimited) & error_bits(bounds)).tolist()
    rules = {bits: tuple(rules_in(bits)) for bits in set(errors)}
    lengths, targets = columns["length"], columns.get("target_length", np.zeros_like(columns["length"]))
    limits = unlimited if bounds.packed else bounds
    excess = lengths - (limits.max_length or sys.maxsize)
    target_excess = targets - (limits.max_target_length or sys.maxsize)
    sizes = (array.tolist() for array in (lengths, excess, targets, target_excess))
    return list(map(RowVerdict, *sizes, map(rules.__getitem__, errors), columns["flags"].tolist()))


@dataclass
class _Running:
    """One row's repair, and each of its candidates that proved sound."""

    steps: Steps[Outcome]
    reply: list[RowVerdict] | None = None
    # By identity, and holding the row so that no other takes that identity. The copy shows a later edit.
    _sound: dict[int, tuple[Row, Row, RowVerdict]] = field(default_factory=dict)

    def advance(self) -> list[Row] | Outcome:
        try:
            return next(self.steps) if self.reply is None else self.steps.send(self.reply)
        except StopIteration as end:
            outcome: Outcome = end.value
        for output in outcome.outputs:
            if self._sound.get(id(output.row)) != (output.row, output.row, output.verdict):
                raise RuntimeError("a repair returned a row that was not measured and found to fit")
        return outcome

    def answer(self, candidates: list[Row], verdicts: list[RowVerdict]) -> None:
        self.reply = verdicts
        for row, verdict in zip(candidates, verdicts, strict=True):
            if verdict.ok:
                self._sound[id(row)] = row, dict(row), verdict


def drive(repairs: dict[int, Steps[Outcome]], measurer: Measurer) -> dict[int, Outcome]:
    """Advances every repair by one step at a time, and measures all their candidates together."""
    running = {row: _Running(steps) for row, steps in repairs.items()}
    outcomes: dict[int, Outcome] = {}
    while True:
        candidates: list[Row] = []
        asked: dict[int, slice] = {}
        for row, repair in running.items():
            step = repair.advance()
            if isinstance(step, Outcome):
                outcomes[row] = step
            else:
                asked[row] = slice(len(candidates), len(candidates) + len(step))
                candidates += step
        if not asked:
            return outcomes
        verdicts = verdicts_of(measurer.measure(RowBatch(candidates)).columns, measurer.bounds)
        running = {row: running[row] for row in asked}
        for row, own in asked.items():
            running[row].answer(candidates[own], verdicts[own])


class Repairer:
    def __init__(self, measurer: Measurer, settings: FixSettings) -> None:
        self._measurer, self._settings = measurer, settings
        self._layout = measurer.layout

    def repair(self, batch: Batch, verdicts: dict[int, RowVerdict], lengths: Sequence[int]) -> dict[int, Outcome]:
        """An outcome for each row that has a verdict or a new label, whose outputs hold only the changed cells.

        `lengths` has one for every row of the batch. Raises TiedColumn where a cut would corrupt another column.
        """
        outcomes = self._cut(batch, verdicts, lengths)
        return with_new_labels(outcomes, batch, self._layout, lengths) if self._layout.labelling.renamed else outcomes

    def _cut(self, batch: Batch, verdicts: dict[int, RowVerdict], lengths: Sequence[int]) -> dict[int, Outcome]:
        wanted = [row for row, verdict in verdicts.items() if may_be_cut(verdict, self._settings)]
        outcomes = {
            row: set_aside(Reason.of_rules(own.errors, not own.is_short_enough)) for row, own in verdicts.items()
        }
        if not wanted:
            return outcomes
        sources = self._sources(batch, wanted)
        guard = Guard(batch, self._measurer, sources, lengths, self._settings.copy_column)
        repairs = {
            row: repair_of(sources[row], verdicts[row], guard.judge(row), batch, self._measurer, self._settings)
            for row in wanted
        }
        for row, outcome in sorted(drive(repairs, self._measurer).items()):
            if any(own.verdict.flags & ~verdicts[row].flags & Flag.FALSE_NEGATIVE for own in outcome.outputs):
                outcomes[row] = set_aside(Reason("a cut would make a negative the same as the positive"))
            elif outcome.outputs:
                outcomes[row] = self._as_patches(guard.checked(row, outcome), sources[row])
            elif not verdicts[row].errors:
                outcomes[row] = outcome
        return outcomes

    def refuse_ties(self, batch: Batch, rows: list[int], lengths: Sequence[int]) -> None:
        """Raises TiedColumn if a cut of any of these rows would, without making one."""
        guard = Guard(batch, self._measurer, self._sources(batch, rows), lengths, self._settings.copy_column)
        for row in rows:
            guard.refuse_if_tied(row)

    def _sources(self, batch: Batch, rows: list[int]) -> dict[int, Row]:
        stored = batch.rows(self._layout.names, rows)
        return {row: unpack_json(values, self._layout) for row, values in zip(rows, stored, strict=True)}

    def _as_patches(self, outcome: Outcome, source: Row) -> Outcome:
        for index, output in enumerate(outcome.outputs):
            changed = {name: value for name, value in output.row.items() if value is not source[name]}
            outcome.outputs[index] = output._replace(row=pack_json(changed, self._layout))
        return outcome

"""Runs the repair of each row, measures what the repairs propose, and lets nothing else out."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from audit.core.arrays import Ints
from audit.core.measurements import Columns
from audit.core.quoting import shortened
from audit.core.records import Bounds, Flag, Row
from audit.core.settings import FixSettings
from audit.formats.base import Batch, RowBatch
from audit.measure.base import Measurer
from audit.measure.labels import remapped
from audit.repair.base import Outcome, Output, Reason, RowVerdict, Steps, set_aside
from audit.repair.policy import may_be_cut, repair_of
from audit.repair.ties.evidence import Tie
from audit.repair.ties.guard import Guard
from audit.rules.base import error_bits, judge, rules_in
from audit.rules.dataset import duplicate_example
from audit.shapes.cells import pack_json, unpack_json


def verdicts_of(columns: Columns, bounds: Bounds) -> list[RowVerdict]:
    unlimited = replace(bounds, max_length=None, max_target_length=None)
    errors = (judge(columns, unlimited) & error_bits(bounds)).tolist()
    rules = {bits: tuple(rules_in(bits)) for bits in set(errors)}
    lengths, targets = columns["length"], columns.get("target_length", np.zeros_like(columns["length"]))
    limits = unlimited if bounds.packed or bounds.keeps_errors else bounds
    excess = lengths - np.where(columns["flags"] & Flag.SLICED, sys.maxsize, limits.max_length or sys.maxsize)
    target_excess = targets - (limits.max_target_length or sys.maxsize)
    sizes = (array.tolist() for array in (lengths, excess, targets, target_excess))
    flags, kept = columns["flags"].tolist(), kept_errors(columns, bounds).tolist()
    return list(map(RowVerdict, *sizes, map(rules.__getitem__, errors), flags, kept))


def kept_errors(columns: Columns, bounds: Bounds) -> Ints:
    """For each row, the bits of the errors that --strategy keep lets pass."""
    if not bounds.keeps_errors:
        return np.zeros(len(columns["flags"]), np.int64)
    strict = replace(bounds, keeps_errors=False)
    return judge(columns, strict) & error_bits(strict)


def drive(repairs: dict[int, Steps[Outcome]], measurer: Measurer) -> dict[int, Outcome]:
    """Advances every repair by one step at a time, and measures all their candidates together."""
    outcomes: dict[int, Outcome] = {}
    replies: dict[int, Any] = dict.fromkeys(repairs)  # None starts a generator.
    # By identity, and holding the candidate so that no other takes that identity. The copy shows a later edit.
    measured: dict[int, dict[int, tuple[Row, Row, RowVerdict]]] = {row: {} for row in repairs}
    while True:
        asked: dict[int, list[Row]] = {}
        for row, reply in replies.items():
            try:
                asked[row] = repairs[row].send(reply)
            except StopIteration as end:
                outcomes[row], sound = end.value, measured.pop(row)
                if any(sound.get(id(own.row)) != (own.row, own.row, own.verdict) for own in outcomes[row].outputs):
                    raise RuntimeError("a repair returned a row that was not measured and found to fit") from None
        if not asked:
            return outcomes
        columns = measurer.measure(RowBatch(list(chain.from_iterable(asked.values())))).columns
        verdicts = iter(verdicts_of(columns, measurer.bounds))
        replies = {row: list(islice(verdicts, len(candidates))) for row, candidates in asked.items()}
        for row, candidates in asked.items():
            for candidate, verdict in zip(candidates, replies[row], strict=True):
                if verdict.ok:
                    measured[row][id(candidate)] = candidate, dict(candidate), verdict


def _set_aside_for(verdict: RowVerdict) -> Outcome:
    is_a_copy = any(rule.name == duplicate_example.name for rule in verdict.errors)
    return set_aside(Reason.of_rules(verdict.errors, not verdict.is_short_enough), is_a_copy)


class Repairer:
    def __init__(self, measurer: Measurer, settings: FixSettings, ties: Sequence[Tie] | None = None) -> None:
        self._measurer, self._settings, self._ties = measurer, settings, ties
        self._layout = measurer.layout

    def repair(self, batch: Batch, verdicts: dict[int, RowVerdict], lengths: Sequence[int]) -> dict[int, Outcome]:
        """An outcome for each row that has a verdict or a new label, whose outputs hold only the changed cells.

        `lengths` has one for every row of the batch.
        """
        outcomes = self._cut(batch, verdicts, lengths)
        return self._relabelled(batch, outcomes, lengths) if self._layout.labelling.renamed else outcomes

    def _cut(self, batch: Batch, verdicts: dict[int, RowVerdict], lengths: Sequence[int]) -> dict[int, Outcome]:
        wanted = [row for row, verdict in verdicts.items() if may_be_cut(verdict, self._settings)]
        outcomes = {row: _set_aside_for(verdict) for row, verdict in verdicts.items()}
        if not wanted:
            return outcomes
        guard = Guard(batch, self._measurer, wanted, lengths, self._settings.copy_column, self._ties)
        sources = guard.sources
        repairs = {
            row: repair_of(sources[row], verdicts[row], guard.judge(row), batch, self._measurer, self._settings)
            for row in wanted
        }
        with self._foreseeing([sources[row] for row in wanted]):
            driven = drive(repairs, self._measurer)
        for row, outcome in sorted(driven.items()):
            if any(own.verdict.flags & ~verdicts[row].flags & Flag.FALSE_NEGATIVE for own in outcome.outputs):
                outcomes[row] = set_aside(Reason("a cut would make a negative the same as the positive"))
            elif outcome.outputs:
                outcomes[row] = guard.with_repeats_cut(row, self._as_patches(guard.checked(row, outcome), sources[row]))
            elif not verdicts[row].errors:
                outcomes[row] = outcome
        return outcomes

    def _foreseeing(self, rows: list[Row]) -> AbstractContextManager[None]:
        """The repair of a plain text begins by finding its tokens."""
        builder, engine = self._measurer.builder, self._measurer.engine
        if not (builder and builder.plain_column and engine):
            return nullcontext()
        return engine.foreseeing([row[builder.plain_column] for row in rows])

    def _as_patches(self, outcome: Outcome, source: Row) -> Outcome:
        for index, output in enumerate(outcome.outputs):
            changed = {name: value for name, value in output.row.items() if value is not source[name]}
            outcome.outputs[index] = output._replace(row=pack_json(changed, self._layout))
        return outcome

    def _relabelled(self, batch: Batch, outcomes: dict[int, Outcome], lengths: Sequence[int]) -> dict[int, Outcome]:
        """For --remap-labels. Every row was measured with its new label, so one that has no outcome yet is sound."""
        layout = self._layout
        column, names = layout.columns["label"], dict(layout.labelling.renamed)
        for row, stored in enumerate(batch.rows([column])):
            old = unpack_json(stored, layout)[column]
            items = old if isinstance(old, list) else [old]
            changes = dict.fromkeys(str(item) for item in items if remapped(item, names) is not item)
            if not changes:
                continue
            sound = Output({}, RowVerdict(lengths[row], 0), [])
            outcome = outcomes.setdefault(row, Outcome("relabelled", "", [sound]))
            for output in outcome.outputs:
                label = unpack_json(stored | output.row, layout)[column]
                output.row.update(pack_json({column: remapped(label, names)}, layout))
            if outcome.outputs:
                words = ", ".join(f"{shortened(item, 40)!r} to {names[item]!r}" for item in changes)
                outcome.reason = "; ".join(filter(None, [outcome.reason, f"changed the label {words}"]))
        return dict(sorted(outcomes.items()))

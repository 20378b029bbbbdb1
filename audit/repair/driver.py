"""Truncates, chunks or sets aside the rows that have errors."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from audit.core.records import Bounds, Row
from audit.core.settings import FixSettings
from audit.formats.base import Batch, RowBatch
from audit.measure.base import Columns, Measurer
from audit.measure.texts import TextMeasurer
from audit.repair.base import Outcome, Steps, Verdict, set_aside
from audit.repair.strings import Cutter
from audit.repair.turns import Conversation, shorten_prompt
from audit.repair.windows import Windows
from audit.rules.registry import error_bits, judge, names_in
from audit.shapes.base import pack_json, unpack_json

# A cut may happen to remove the offending token. It mends no other error.
_CUT_MAY_MEND = frozenset({"id-out-of-range", "label-out-of-range"})
_MEDIA_PLACEHOLDER = re.compile(r"<\|?(image|audio|video)\w*\|?>|'type': '(image|audio|video)'")


def verdicts_of(columns: Columns, bounds: Bounds) -> list[Verdict]:
    unlimited = replace(bounds, max_length=None, max_target_length=None)
    errors = (judge(columns, unlimited) & error_bits(bounds)).tolist()
    names = {bits: tuple(names_in(bits)) for bits in set(errors)}
    lengths, targets = columns["length"], columns.get("target_length", np.zeros_like(columns["length"]))
    limits = unlimited if bounds.packed else bounds
    excesses = (lengths - (limits.max_length or sys.maxsize), targets - (limits.max_target_length or sys.maxsize))
    return list(map(Verdict, lengths.tolist(), *(e.tolist() for e in excesses), map(names.__getitem__, errors)))


def _placeholders(row: Row) -> int:
    """A processor pairs these, in order, with the items of a column that no repair changes."""
    return len(_MEDIA_PLACEHOLDER.findall(repr(row)))


class Repairer:
    def __init__(self, measurer: Measurer, settings: FixSettings) -> None:
        self._measurer, self._settings = measurer, settings
        self._layout = measurer.layout

    def repair(self, batch: Batch, rows: Sequence[int], verdicts: Sequence[Verdict]) -> dict[int, Outcome]:
        """An outcome for each of `rows`, whose outputs hold only the cells that changed."""
        outcomes: dict[int, Outcome] = {}
        wanted: dict[int, Verdict] = {}
        for row, verdict in zip(rows, verdicts, strict=True):
            too_long = verdict.excess > 0 or verdict.target_excess > 0
            if too_long and self._settings.strategy != "drop" and _CUT_MAY_MEND.issuperset(verdict.errors):
                wanted[row] = verdict
            else:
                outcomes[row] = set_aside(", ".join((*(["too-long"] if too_long else []), *verdict.errors)))
        stored = batch.rows(self._layout.names, list(wanted)) if wanted else []
        sources = {row: unpack_json(values, self._layout) for row, values in zip(wanted, stored, strict=True)}
        running = {row: self._steps(sources[row], verdict, batch.tidy) for row, verdict in wanted.items()}
        for row, outcome in self._drive(running).items():
            if self._layout.media and any(_placeholders(o.row) != _placeholders(sources[row]) for o in outcome.outputs):
                outcome = set_aside("a cut would part its images or audio from their placeholders")
            outcomes[row] = outcome
            if wanted[row].errors and not outcome.outputs:
                outcome.reason = ", ".join(("too-long", *wanted[row].errors))
            for index, output in enumerate(outcome.outputs):
                changed = {name: value for name, value in output.row.items() if value is not sources[row][name]}
                outcome.outputs[index] = output._replace(row=pack_json(changed, self._layout))
        return dict(sorted(outcomes.items()))

    def _drive(self, running: dict[int, Steps[Outcome]]) -> dict[int, Outcome]:
        """Advances every repair by one step at a time, and measures all their candidates together."""
        outcomes: dict[int, Outcome] = {}
        replies: dict[int, list[Verdict] | None] = dict.fromkeys(running)
        while replies:
            candidates: list[Row] = []
            asked: dict[int, slice] = {}
            for row, reply in replies.items():
                try:
                    rows = next(running[row]) if reply is None else running[row].send(reply)
                except StopIteration as end:
                    outcomes[row] = end.value
                else:
                    asked[row] = slice(len(candidates), len(candidates) + len(rows))
                    candidates += rows
            if not asked:
                break
            verdicts = verdicts_of(self._measurer.measure(RowBatch(candidates)).columns, self._measurer.bounds)
            replies = {row: verdicts[own] for row, own in asked.items()}
        return outcomes

    def _steps(self, row: Row, verdict: Verdict, tidy: Callable[[str], str]) -> Steps[Outcome]:
        measurer, settings = self._measurer, self._settings
        chunk = settings.strategy == "chunk"
        options = settings.side, settings.overlap, settings.cut_answers
        if not isinstance(measurer, TextMeasurer):
            windows = Windows(self._layout, measurer.bounds, measurer.engine, chunk, *options)
            return (yield from windows.repair(row, verdict))
        cutter = Cutter(measurer.shape, measurer.engine, measurer.bounds.max_length or 0, tidy, *options)
        if self._layout.shape == "chat":
            conversation = Conversation(row, cutter)
            return (yield from conversation.chunk() if chunk else conversation.truncate())
        if chunk and self._layout.can_chunk and (outcome := (yield from cutter.split(row, verdict))):
            return outcome
        outcome = yield from shorten_prompt(row, verdict, cutter)
        if chunk and outcome.outputs:
            outcome.reason += " (truncated, because this example cannot be chunked)"
        return outcome

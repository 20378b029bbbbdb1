"""`audit show`: one example, token by token."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from audit.core import storage
from audit.core.arrays import Ints, Mask, outside
from audit.core.errors import AuditError
from audit.core.measurements import Measurements
from audit.core.quoting import counted, printable
from audit.core.records import Bounds, Flag
from audit.core.settings import ABOUT_THE_MODEL, is_same_model, resolve
from audit.formats.base import Batch, RowBatch
from audit.formats.discovery.sides import with_other_sides
from audit.pipeline.annotations import annotations_of
from audit.plan.configured import data_root, settings_for
from audit.plan.context import PlannedPiece
from audit.plan.plan import Extras, Plan, make_plan
from audit.report.schema.scan import ScanReport
from audit.report.terminal import Style
from audit.rules.registry import ROW_RULES, bit_of, judge
from audit.shapes.builder import Shown
from audit.tokenizing.engine import Engine

_SHOWN_AROUND = 200  # tokens near the start, the limit, each of the first bad ids, and the end
_SHOWN_PARTS = 1001  # of a row's annotations


def show(address: str, given: Mapping[str, Any], last: ScanReport | None, style: Style, ids: bool, whole: bool) -> str:
    name, _, number = address.rpartition(":")
    if not name or not number.isdecimal():
        raise AuditError(f"Give the example as FILE:ROW, with rows counted from 0; not {address}.")
    plan = _plan_for(name, given, last)
    planned, batch, place, line = _find(plan, int(number))
    bounds, measurer = plan.context.bounds, plan.context.measurer(planned.layout)
    single = RowBatch(batch.rows(planned.layout.names, [place]))
    single.faults = {0: batch.faults[place]} if place in batch.faults else {}
    measurements = measurer.measure(single)
    where = f"{name}:{number}" + (f" (line {line})" if line else "")
    lines = style.labelled("Example", f"{where}, read as {measurer.shape.description}")
    lines += style.labelled("Model", (plan.model_name or "none") + (", as a stand-in" if plan.setup.stand_in else ""))
    for doubt in plan.doubts.values():
        lines += style.labelled("warning", doubt, "warning")
    lines += _finding_lines(measurements, bounds, style)
    for description in measurer.describe_media(single.parsed[0]) if not single.faults else ():
        lines += style.labelled("Media", description)
    if measurements.columns["flags"][0] & Flag.UNMEASURED:
        return "\n".join(lines)
    painter = _Painter(measurer.engine, bounds.embedding_rows, style, ids, whole)
    painter.folds_repeats = "media_tokens" in measurements.columns and not whole
    lines += _token_lines(measurements, bounds, painter, style)
    lines += _annotation_lines(annotations_of(measurer, single.parsed[0]), style, whole)
    return "\n".join([*lines, "", style("| parts tokens, ⟦ ⟧ holds supervised ones, and «! » marks a bad id.", "dim")])


def _finding_lines(measurements: Measurements, bounds: Bounds, style: Style) -> list[str]:
    lines = []
    findings = judge(measurements.columns, bounds)[0]
    for rule in ROW_RULES:
        if findings & bit_of(rule):
            severity = rule.severity_under(bounds)
            lines += style.labelled(severity, f"{rule.name}: {rule.title}", severity)
    return lines + (style.labelled("Detail", measurements.details[0]) if measurements.details else [])


def _token_lines(measurements: Measurements, bounds: Bounds, painter: _Painter, style: Style) -> list[str]:
    figures = {key: int(values[0]) for key, values in measurements.columns.items()}
    supervised = f", {figures['supervised_tokens']:,} supervised" if "supervised_tokens" in figures else ""
    limit = f"; the limit is {bounds.max_length:,}" if bounds.max_length else ""
    lines = style.labelled("Length", f"{counted(figures['length'], 'token')}{supervised}{limit}")
    for sequence in measurements.sequences:
        learned = sequence.supervised_mask() & (sequence.runs is not None or sequence.is_target)
        lines += ["", style(sequence.name, "bold")] if len(measurements.sequences) > 1 else [""]
        own_limit = bounds.max_target_length if sequence.is_target else bounds.max_length
        lines += painter.lines(sequence.ids[0], learned, own_limit)
    return lines


def _annotation_lines(parts: list[Shown], style: Style, whole: bool) -> list[str]:
    lines: list[str] = []
    for kind, text in parts if whole else parts[:_SHOWN_PARTS]:
        if kind == "heading":
            lines += ["", style(printable(text), "bold"), ""]
        else:
            lines[-1] += style(f"⟦{printable(text)}⟧", "good") if kind == "supervised" else printable(text)
    return lines if whole or len(parts) <= _SHOWN_PARTS else [*lines, style("… --all shows the rest …", "warning")]


def _plan_for(name: str, given: Mapping[str, Any], last: ScanReport | None) -> Plan:
    """A file of the last scan's dataset is read with that scan's settings, and may be named as its report does."""
    path = storage.absolute(name)
    last = last if last and is_same_model(last, given.get("model")) else None
    if last:
        settings, _ = settings_for(last["dataset"], given, last)
        root = data_root(last["dataset"], settings)
        known = {storage.join(root, file["file"]) for file in last["statistics"]["files"]}
        meant = [*with_other_sides(path), *with_other_sides(storage.join(root, name))]
        if found := next((own for own in meant if own in known), None):
            return make_plan(last["dataset"], settings, extras=Extras(only=found))
        # Another file shares the model and its limits, but need not share the columns.
        last = {**last, "settings": {key: value for key, value in last["settings"].items() if key in ABOUT_THE_MODEL}}
    if storage.is_folder(path):
        raise AuditError(f"{name} is a folder. Name one of its files, as the report does.")
    return make_plan([path], resolve(given, last)[0])


def _find(plan: Plan, row: int) -> tuple[PlannedPiece, Batch, int, int | None]:
    rows = lines = 0
    for planned in plan.pieces:
        lines_read = 0
        for batch in planned.batches():
            if row < rows + batch.size:
                return (
                    planned,
                    batch,
                    row - rows,
                    None if batch.lines is None else lines + int(batch.lines[row - rows]),
                )
            rows, lines_read = rows + batch.size, batch.lines_read
        lines += lines_read
    raise AuditError(f"{plan.files[0][0].name} has {counted(rows, 'row')}, counted from 0, so there is no row {row}.")


class _Painter:
    folds_repeats = False  # An image is hundreds of copies of one token.

    def __init__(self, engine: Engine | None, rows: int | None, style: Style, ids: bool, whole: bool) -> None:
        self._engine, self._rows, self._style, self._ids, self._whole = engine, rows, style, ids, whole

    def _spelling(self, index: int, bad: bool) -> str:
        token = self._engine.token(index) if self._engine else None
        if token is not None and self._engine and self._engine.spec.byte_level:
            decoded = self._engine.decode([index])
            token = token if "\ufffd" in decoded else decoded
        text = str(index) if token is None else printable(token)
        text += f"={index}" if token is not None and (self._ids or bad) else ""
        return f"«!{text}»" if bad else text

    def _shown(self, size: int, bad: Mask, limit: int | None) -> list[int]:
        shown = np.full(size, self._whole or size <= 10 * _SHOWN_AROUND)
        for centre in (0, limit or 0, size, *np.flatnonzero(bad)[:5].tolist()):
            shown[max(0, centre - _SHOWN_AROUND) : centre + _SHOWN_AROUND] = True
        return list(np.flatnonzero(shown).tolist())

    def lines(self, ids: Ints, learned: Mask, limit: int | None) -> Iterator[str]:
        ids = ids.astype(np.int64)
        bad = outside(ids, self._rows)
        edges = np.diff(learned.astype(np.int8), prepend=0, append=0)
        line, width, previous, style = "", 0, -1, self._style
        copies = _copies(ids, edges, limit) if self.folds_repeats else np.ones(len(ids), np.int64)
        for at in filter(copies.item, self._shown(len(ids), bad, limit)):
            end = at + copies.item(at)
            text = self._spelling(int(ids[at]), bad[at]) + (f"×{end - at:,}" if end > at + 1 else "")
            text = ("⟦" if edges[at] > 0 else "") + text + ("⟧" if edges[end] < 0 else "")
            breaks = _breaks_before(at, previous, limit)
            if line and (breaks or width + len(text) >= min(style.width, 110)):
                yield line
                line, width = "", 0
            yield from (style(note, "warning") for note in breaks)
            kind = "error" if bad[at] else "over" if at >= (limit or len(ids)) else "good" if learned[at] else ""
            line, width, previous = line + style(text, kind) + style("|", "dim"), width + len(text) + 1, end - 1
        yield line


def _copies(ids: Ints, edges: Ints, limit: int | None) -> Ints:
    """The size of each run of one token, at its start, and 0 elsewhere. The limit and the loss's edges end a run."""
    starts = np.flatnonzero((np.diff(ids, prepend=-1) != 0) | (edges[:-1] != 0) | (np.arange(len(ids)) == limit))
    copies = np.zeros(len(ids), np.int64)
    copies[starts] = np.diff(starts, append=len(ids))
    return copies


def _breaks_before(at: int, previous: int, limit: int | None) -> list[str]:
    breaks = [f"… {counted(at - previous - 1, 'token')}; --all shows them …"] if at > previous + 1 else []
    return breaks + ([f"──── limit: {limit:,} tokens. What follows does not fit. ────"] if at == limit else [])

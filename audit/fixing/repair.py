"""Repairs one piece, and saves its output rows, the rows set aside and its part of the change log."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.errors import AuditError, FileFault, Refusal
from audit.core.measurements import Columns
from audit.core.quoting import shell_command
from audit.core.settings import FixSettings
from audit.fixing.instalments import instalments
from audit.fixing.output import Conversion
from audit.fixing.repair_tally import PieceTally, Repaired
from audit.formats.base import Batch
from audit.formats.tables.arrow_rows import ArrowBatch
from audit.pipeline.located import LocatedPiece
from audit.pipeline.parts import part_writer, read_receipt, write_receipt
from audit.plan.context import WorkerContext
from audit.repair.base import RowVerdict
from audit.repair.change_log import change_table
from audit.repair.driver import Repairer, verdicts_of
from audit.repair.ties.guard import TiedColumn
from audit.rules.registry import error_bits, judge

ROWS, DROPPED, CHANGES = ".rows.arrow", ".dropped.arrow", ".changes.arrow"


class RepairTask(NamedTuple):
    located: LocatedPiece
    settings: FixSettings
    base: str  # the start of the paths of this piece's parts
    converts: bool
    rewrites: bool  # false if the whole file can simply be copied


def count_errors(context: WorkerContext, located: LocatedPiece) -> int:
    bits = error_bits(context.bounds)
    tables = located.measurements()
    return sum(int(np.count_nonzero(judge(columns, context.bounds) & bits)) for columns, _ in tables)


class _Saved:
    """Hands out the saved measurements in step with the batches."""

    def __init__(self, located: LocatedPiece) -> None:
        self._tables = located.measurements()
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
    tally = PieceTally(task.located, context.bounds)
    if not task.rewrites:
        for columns, _ in task.located.measurements():
            tally.add(columns, {}, [])
            tally.add_classes(columns, {})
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
            first = task.located.first_row + tally.counts["rows"]
            try:
                outcomes = repairer.repair(batch, _verdicts_on_errors(columns, context), columns["length"].tolist())
            except TiedColumn as tied:
                raise _refusal(task.located.planned.piece.file.name, first + tied.row, tied) from None
            if dropped := [row for row, outcome in outcomes.items() if not outcome.outputs]:
                write_dropped(batch.select(dropped))
            if outcomes:
                lines = columns["line"] + task.located.first_line if "line" in columns else None
                write_changes(change_table(outcomes, first, tally.counts["output_rows"], lines, columns, details))
            edits = {row: [output.row for output in outcome.outputs] for row, outcome in outcomes.items()}
            loosened = _loosened(batch, context, task)
            retyped |= loosened is not batch
            for instalment in instalments(loosened, edits, copies_columns=task.settings.emit != "ids"):
                write_rows(conversion.apply(loosened, instalment))
            tally.add(columns, outcomes, details)
            if label := task.located.planned.layout.columns.get("label"):
                tally.add_classes(columns, dict(zip(dropped, batch.values(label, dropped), strict=True)))
    result = tally.result()
    result.schema, result.retyped = conversion.schema_text(), retyped
    write_receipt(task.base, [ROWS, DROPPED, CHANGES], vars(result))
    return result


def _verdicts_on_errors(columns: Columns, context: WorkerContext) -> dict[int, RowVerdict]:
    broken = np.flatnonzero(judge(columns, context.bounds) & error_bits(context.bounds))
    verdicts = verdicts_of({name: values[broken] for name, values in columns.items()}, context.bounds)
    return dict(zip(broken.tolist(), verdicts, strict=True))


def _refusal(file: str, row: int, tied: TiedColumn) -> Refusal:
    column = tied.tie.column
    return Refusal(
        f"{file}:{row} is too long, and its column {column} {tied.tie.why}, which a cut would leave wrong. "
        "Nothing was written. Use --strategy drop; or if that column does not depend on the text, "
        f"add {shell_command(['--copy-column', column])}."
    )


def _loosened(batch: Batch, context: WorkerContext, task: RepairTask) -> Batch:
    if not isinstance(batch, ArrowBatch):
        return batch
    limits = [limit for limit in (context.bounds.max_length, context.bounds.max_target_length) if limit]
    cuts = task.settings.strategy != "drop" and not context.bounds.packed
    return batch.loosened(task.located.planned.layout.names, min(limits, default=None)) if cuts else batch


def _batches(located: LocatedPiece) -> Iterator[tuple[Batch, Columns, list[str | None]]]:
    saved = _Saved(located)
    try:
        for batch in located.planned.batches(whole_rows=True):
            if batch.size:
                yield batch, *saved.take(batch.size)
    except FileFault as fault:
        raise AuditError(f"{located.planned.piece.file.name} {fault}") from fault


def schema_from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text)))

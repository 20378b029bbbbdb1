"""The pass that `scan` and `fix` share: measure every piece, and place it in its file."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import groupby
from typing import NamedTuple

from audit.core.errors import AuditError
from audit.core.histogram import Histogram
from audit.core.progress import Progress
from audit.core.quoting import listed
from audit.core.records import FileNote, sentences
from audit.formats.compression import read_listener
from audit.formats.discovery.loader_notes import notes_on_file, unsettled
from audit.pipeline.census import Census
from audit.pipeline.coverage import coverage_fault
from audit.pipeline.executors import PieceExecutor
from audit.pipeline.fields import FieldCensus
from audit.pipeline.located import LocatedPiece
from audit.pipeline.measure import MeasureTask, PieceReading, Receipt, bundles, measure_pieces
from audit.pipeline.near_limit import confirm_near_limit
from audit.pipeline.rehearse import rehearse
from audit.pipeline.serving import find_mismatches
from audit.plan.context import PlannedPiece
from audit.plan.plan import Plan
from audit.rules.base import SetupFacts
from audit.tokenizing import compiled
from audit.tokenizing.shortcuts import SecondEngine
from audit.trainers.rehearsal import Rehearsal

_LONG_SCAN_SECONDS = 10
_EXTRA_HINT = "With this tokenizer, the `fast` extra makes a scan quicker: pip install '.[fast]' in a clone."
_ENVIRONMENT_HINT = (
    f"This environment has tokenizers {compiled.VERSION}. For a scan several times as fast, install audit in an "
    "environment of its own, which gets tokenizers 1.x, and pass --python with this one's interpreter."
)


@dataclass
class MeasuredDataset:
    setup: SetupFacts  # the plan's, with what reading found
    pieces: list[LocatedPiece] = field(default_factory=list)
    bad_ids: Counter[int] = field(default_factory=Counter)
    census: Census = field(default_factory=Census)
    fields: FieldCensus = field(default_factory=FieldCensus)
    # By split: where the runs of supervised tokens start, and where they stop.
    run_starts: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    run_stops: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    stand_ins: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # by layout
    reused: int = 0
    rehearsal: Rehearsal | None = None

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def add_counts(self, planned: PlannedPiece, receipt: Receipt) -> None:
        self.census.add(planned, dict(receipt.classes))
        if planned.layout.labelling.are_verdicts:
            split, known = planned.piece.file.split, self.setup.verdicts
            self.setup = replace(self.setup, verdicts=known | {split: {*known.get(split, ()), *dict(receipt.classes)}})
        self.fields.add(planned.layout, receipt)
        self.stand_ins[repr(planned.layout)].update(receipt.stand_ins)
        self.run_starts[planned.piece.file.split].add(Histogram(*receipt.run_starts))
        self.run_stops[planned.piece.file.split].add(Histogram(*receipt.run_stops))
        self.bad_ids.update(dict(receipt.bad_ids))
        if len(self.bad_ids) > 10_000:
            self.bad_ids = Counter(dict(self.bad_ids.most_common(5_000)))


def _faster_engine_hint(setup: SetupFacts) -> str | None:
    if not setup.tokenizes:
        return None
    shortcut = setup.tokenizer and setup.tokenizer.shortcut
    if isinstance(shortcut, SecondEngine):
        return None if find_spec("gigatoken") else _EXTRA_HINT
    return None if compiled.IS_FAST else _ENVIRONMENT_HINT


def measure_all(plan: Plan, executor: PieceExecutor, folders: tuple[str, ...], progress: Progress) -> MeasuredDataset:
    result = MeasuredDataset(replace(plan.setup, faults=[*plan.setup.faults], loader_notes=[*plan.setup.loader_notes]))
    measured = _measured(plan, executor, folders, progress)
    for _, pieces_of_a_file in groupby(measured, lambda own: own.planned.piece.file.name):
        _add_file(result, list(pieces_of_a_file))
    if not result.rows:
        raise AuditError(
            sentences(result.setup.faults) or f"There are no rows in {listed(plan.paths)}. Check the path."
        )
    if not result.setup.faults:
        result.fields.check_declared(plan)
    if not plan.source.named:  # Only a folder is loaded by its card.
        result.setup.loader_notes[:] = unsettled(result.setup.loader_notes, plan.source.root)
    confirm_near_limit(plan, executor, result.pieces)
    result.pieces = result.census.tell(result.pieces, plan.context.bounds)
    if not plan.settings.excerpts:
        result.pieces = [piece._replace(is_private=True) for piece in result.pieces]
    mismatches = find_mismatches(plan, result.stand_ins, executor)
    result.rehearsal, result.pieces, result.setup = rehearse(plan, result.pieces, result.setup)
    result.setup = replace(result.setup, mismatches=tuple(mismatches))
    return result


class _Measured(NamedTuple):
    planned: PlannedPiece
    reading: PieceReading
    receipt: Receipt
    offset: int | None  # of its first row, in a bundle


def _measured(plan: Plan, executor: PieceExecutor, folders: tuple[str, ...], progress: Progress) -> Iterator[_Measured]:
    """Every piece, in order."""
    progress.begin("Measuring", plan.size)
    hint, started = _faster_engine_hint(plan.setup), time.monotonic()
    done = examples = 0

    def report(position: int = 0) -> None:
        nonlocal hint
        progress.reach(done + position, examples)
        if hint and time.monotonic() - started > _LONG_SCAN_SECONDS:
            progress.note(hint)
            hint = None

    listening = read_listener.set(report if len(plan.pieces) == len(plan.files) else None)
    try:
        tasks = [MeasureTask(own, folders) for own in bundles(plan.pieces)]
        receipts = executor.map_in_runs(measure_pieces, tasks, lambda task: task.pieces[0].piece.read_from_the_top)
        for task, receipt in zip(tasks, receipts, strict=True):
            offset = 0
            for planned, reading in zip(task.pieces, receipt.readings, strict=True):
                done, examples = done + planned.piece.weight, examples + reading.rows
                report()
                yield _Measured(planned, reading, receipt, offset if len(task.pieces) > 1 else None)
                offset += reading.rows
    finally:
        read_listener.reset(listening)


def _add_file(result: MeasuredDataset, pieces: list[_Measured]) -> None:
    """Numbers the rows and lines through the file's pieces."""
    file = pieces[0].planned.piece.file
    notes: set[str] = set()
    column_types: set[tuple[str, str]] = set()
    rows = lines = 0
    for planned, reading, receipt, offset in pieces:
        if reading.rows:
            # Saved repairs are keyed on this, and go stale with the media too.
            planned = planned._replace(key=planned.key + receipt.media_digest + "?" * receipt.is_provisional)
            result.pieces.append(LocatedPiece(planned, receipt.path, reading.rows, rows, lines, offset=offset))
        rows, lines = rows + reading.rows, lines + reading.lines
        result.reused += receipt.reused
        if reading is receipt.readings[0]:  # The first of a bundle stands for all.
            result.add_counts(planned, receipt)
        notes.update(reading.loader_notes)
        column_types.update((column, kind) for column, kind in reading.column_types)  # Saved pairs come back as lists.
        if reading.fault:  # Past it, row numbers cannot be trusted.
            read = f" Only its first {rows:,} rows were read." if rows else ""
            result.setup.faults.append(FileNote(file.name, reading.fault + read))
            break
    else:
        if fault := coverage_fault(file, rows, [own.reading.stretch for own in pieces]):
            result.setup.faults.append(FileNote(file.name, fault))
    result.setup.loader_notes.extend(notes_on_file(file, notes, column_types))

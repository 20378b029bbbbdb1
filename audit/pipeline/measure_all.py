"""The pass that `scan` and `fix` share: measure every piece, and place it in its file."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import chain, groupby

from audit.core.errors import AuditError
from audit.core.histogram import Histogram
from audit.core.progress import Progress
from audit.core.quoting import listed
from audit.core.records import FileNote, sentences
from audit.formats.discovery.loader_notes import WholeFileNotes
from audit.formats.streams import read_listener
from audit.pipeline.bundles import BundleTask, bundles, measure_bundle
from audit.pipeline.census import Census, told_of_head
from audit.pipeline.executors import PieceExecutor
from audit.pipeline.located import LocatedPiece
from audit.pipeline.measure import PieceReceipt
from audit.plan.context import PlannedPiece
from audit.plan.plan import Plan
from audit.rules.base import SetupFacts
from audit.tokenizing import compiled
from audit.tokenizing.shortcuts.second_engine import SecondEngine

_LONG_SCAN_SECONDS = 10
FAST_ENGINE_HINT = (
    f"This environment has tokenizers {compiled.VERSION}. For a scan several times as fast, install audit in an "
    "environment of its own, which gets tokenizers 1.x, and pass --python with this one's interpreter."
)


@dataclass
class MeasuredDataset:
    setup: SetupFacts  # the plan's, with what reading found
    pieces: list[LocatedPiece] = field(default_factory=list)
    bad_ids: Counter[int] = field(default_factory=Counter)
    census: Census = field(default_factory=Census)
    # By split: where the runs of supervised tokens start, and where they stop.
    run_starts: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    run_stops: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    reused: int = 0

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    def add_counts(self, planned: PlannedPiece, receipt: PieceReceipt) -> None:
        self.census.add(planned, dict(receipt.classes))
        self.run_starts[planned.piece.file.split].add(Histogram(*receipt.run_starts))
        self.run_stops[planned.piece.file.split].add(Histogram(*receipt.run_stops))
        self.bad_ids.update(dict(receipt.bad_ids))
        if len(self.bad_ids) > 10_000:
            self.bad_ids = Counter(dict(self.bad_ids.most_common(5_000)))


def measure_all(plan: Plan, executor: PieceExecutor, folders: tuple[str, ...], progress: Progress) -> MeasuredDataset:
    result = _measure(plan, executor, folders, progress)
    if classes := result.census.head_classes(plan.context.bounds):
        # Only now is it known which names are too many, so their rows take a second pass to find.
        pieces = [told_of_head(planned, classes) for planned in plan.pieces]
        result = _measure(replace(plan, pieces=pieces), executor, folders, progress)
    result.pieces = [own._replace(planned=result.census.told_of_unanswerable(own.planned)) for own in result.pieces]
    return result


def _has_a_slow_engine(setup: SetupFacts) -> bool:
    has_second = setup.tokenizer and isinstance(setup.tokenizer.shortcut, SecondEngine) and find_spec("gigatoken")
    return setup.tokenizes and not compiled.IS_FAST and not has_second


def _keyed_on_media(planned: PlannedPiece, receipt: PieceReceipt) -> PlannedPiece:
    """Saved repairs are keyed on this, and go stale with the media too."""
    seen = receipt.media_digest + "?" * receipt.is_provisional
    return planned._replace(key=planned.key + seen) if seen else planned


def _fault_note(name: str, receipt: PieceReceipt, rows: int) -> FileNote:
    read = f" Only its first {rows:,} rows were read." if rows else ""
    return FileNote(name, f"{receipt.fault}{read}")


def _measure(plan: Plan, executor: PieceExecutor, folders: tuple[str, ...], progress: Progress) -> MeasuredDataset:
    result = MeasuredDataset(replace(plan.setup, faults=[*plan.setup.faults], loader_notes=[*plan.setup.loader_notes]))
    progress.begin("Measuring", plan.size)
    hint_at = time.monotonic() + _LONG_SCAN_SECONDS if _has_a_slow_engine(plan.setup) else None
    done = examples = 0

    def report(position: int = 0) -> None:
        nonlocal hint_at
        progress.reach(done + position, examples)
        if hint_at and time.monotonic() > hint_at:
            hint_at = None
            progress.note(FAST_ENGINE_HINT)

    listening = read_listener.set(report if len(plan.pieces) == len(plan.files) else None)
    try:
        tasks = [BundleTask(own, folders) for own in bundles(plan.pieces)]
        results = executor.map_in_runs(measure_bundle, tasks, lambda task: task.pieces[0].piece.read_from_the_top)
        shares = ((receipt, share) for receipt, own in chain.from_iterable(results) for share in own)
        for name, own in groupby(zip(plan.pieces, shares, strict=True), lambda pair: pair[0].piece.file.name):
            rows = lines = 0
            broken = False
            whole = WholeFileNotes()
            for planned, (receipt, share) in own:
                done, examples = done + planned.piece.weight, examples + share.rows
                report()
                if broken:
                    continue  # Past a fault, row numbers cannot be trusted.
                if share.rows:
                    seen = _keyed_on_media(planned, receipt)
                    result.pieces.append(LocatedPiece(seen, receipt.path, share.rows, rows, lines, None, share.offset))
                rows, lines = rows + share.rows, lines + share.lines
                result.reused += receipt.reused
                if not share.offset:  # The first of a bundle stands for all.
                    result.add_counts(planned, receipt)
                whole.add_piece(share.loader_notes, share.column_types)
                if broken := receipt.fault is not None:
                    result.setup.faults.append(_fault_note(name, receipt, rows))
            result.setup.loader_notes.extend(FileNote(name, note) for note in whole.notes())
    finally:
        read_listener.reset(listening)
    if not result.rows:
        raise AuditError(
            sentences(result.setup.faults) or f"There are no rows in {listed(plan.paths)}. Check the path."
        )
    return result

"""The figures and samples that the repair of one piece reports."""

from __future__ import annotations

import sys
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from audit.core.arrays import Ints, Mask
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag
from audit.pipeline.class_needs import MOST_CLASSES
from audit.pipeline.located import LocatedPiece
from audit.repair.base import Outcome
from audit.repair.costs import answers_in
from audit.report.schema.fix import SampleChange

_SAMPLES = 6


@dataclass
class Repaired:
    counts: dict[str, int] = field(default_factory=dict)
    reasons: dict[str, int] = field(default_factory=dict)  # of the rows set aside
    before: list[list[int]] = field(default_factory=list)  # lengths, and how many rows have each
    after: list[list[int]] = field(default_factory=list)
    targets_before: list[list[int]] = field(default_factory=list)
    targets_after: list[list[int]] = field(default_factory=list)
    samples: list[SampleChange] = field(default_factory=list)
    classes: list[list[int]] = field(default_factory=list)  # each class key, its rows, and those set aside
    class_names: dict[str, str] = field(default_factory=dict)  # by key, of the classes that lost a row
    schema: str | None = None  # of rows that go from JSON to Arrow
    retyped: bool = False
    reused: bool = False


class PieceTally:
    def __init__(self, located: LocatedPiece, bounds: Bounds) -> None:
        self._target_limit = None if bounds.packed else bounds.max_target_length
        self._targets_before, self._targets_after = Histogram(), Histogram()
        self._placed = located
        self.counts: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._before, self._after = Histogram(), Histogram()
        self._classes: Counter[int] = Counter()
        self._classes_lost: Counter[int] = Counter()
        self._class_names: dict[str, str] = {}
        self._samples: dict[str, list[SampleChange]] = {}

    def add(self, columns: Columns, outcomes: dict[int, Outcome], details: list[str | None]) -> None:
        self.counts["uncounted_media"] += int(np.count_nonzero(columns["flags"] & Flag.MEDIA))
        lengths, measured = columns["length"], columns["flags"] & Flag.UNMEASURED == 0
        kept = np.delete(lengths, list(outcomes))
        written = [output.verdict.length for outcome in outcomes.values() for output in outcome.outputs]
        self._before.add(Histogram.of(lengths[measured]))
        self._after.add(Histogram.of(np.concatenate([kept, np.array(written, np.int64)])))
        if "target_length" in columns:
            self._add_targets(columns["target_length"], measured, outcomes)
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

    def _add_targets(self, targets: Ints, measured: Mask, outcomes: dict[int, Outcome]) -> None:
        limit = self._target_limit or sys.maxsize
        written = [limit + output.verdict.target_excess for outcome in outcomes.values() for output in outcome.outputs]
        kept = np.delete(targets, list(outcomes))
        self._targets_before.add(Histogram.of(targets[measured]))
        self._targets_after.add(Histogram.of(np.concatenate([kept, np.array(written, np.int64)])))

    def add_classes(self, columns: Columns, lost: dict[int, object]) -> None:
        """`lost` has the label of each row that was set aside."""
        if "class_key" not in columns or len(self._classes) > MOST_CLASSES:
            return
        keys, counts = np.unique(columns["class_key"], return_counts=True)
        self._classes.update(dict(zip(keys.tolist(), counts.tolist(), strict=True)))
        for row, label in lost.items():
            key = int(columns["class_key"][row])
            self._classes_lost[key] += 1
            self._class_names[str(key)] = str(label)[:80]

    def _sample(self, row: int, outcome: Outcome, columns: Columns, detail: str | None) -> SampleChange:
        is_measured = not columns["flags"][row] & Flag.UNMEASURED
        return {
            "file": self._placed.planned.piece.file.name,
            "row": self._placed.first_row + self.counts["rows"] + row,
            "line": int(columns["line"][row]) + self._placed.first_line if "line" in columns else None,
            "action": outcome.action,
            "reason": outcome.reason,
            "detail": detail,
            "length": int(columns["length"][row]) if is_measured else None,
            "target_length": int(columns["target_length"][row]) if "target_length" in columns and is_measured else None,
            "output_rows": len(outcome.outputs),
            "output_lengths": [output.verdict.length for output in outcome.outputs[:8]],
            "text": [outcome.sample.kept, outcome.sample.across] if outcome.sample else None,
            "removed_first": bool(outcome.sample and outcome.sample.across_first),
            "next_chunk": bool(outcome.sample and outcome.sample.across_kept),
        }

    def result(self) -> Repaired:
        lengths = (self._before, self._after, self._targets_before, self._targets_after)
        before, after, targets_before, targets_after = (histogram.as_lists() for histogram in lengths)
        samples = [sample for group in self._samples.values() for sample in group]
        classes = [[key, rows, self._classes_lost[key]] for key, rows in self._classes.items() if key]
        return Repaired(
            dict(self.counts),
            dict(self._reasons),
            before,
            after,
            targets_before,
            targets_after,
            samples,
            classes,
            self._class_names,
        )

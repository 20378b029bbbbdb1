"""The figures and samples of a fix, which add up from batches to pieces, and from pieces to the whole."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from audit.core.arrays import Ints
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Flag, Json
from audit.fixing.removals import ChangedStretch, opens_with_a_chunk, removals, without_kinds
from audit.formats.base import Batch
from audit.pipeline.class_needs import MOST_CLASSES
from audit.pipeline.located import LocatedPiece
from audit.repair.base import Outcome, Reason
from audit.repair.costs import answers_in
from audit.report.schema.fix import RowCounts, SampleChange
from audit.rules.base import names_in

_SAMPLES_OF_A_PIECE, _SAMPLES = 6, 12
# Such a row is no loss, since the run never saw it.
UNTAKEN = Reason("the config gives it to no split", "Correct the settings that choose the rows.")


@dataclass
class RepairTally:
    counts: Counter[str] = field(default_factory=Counter)
    reasons: Counter[Reason] = field(default_factory=Counter)  # of the rows set aside
    lengths: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    samples: dict[str | None, list[SampleChange]] = field(default_factory=dict)  # by reason; None for cuts
    classes: Counter[int] = field(default_factory=Counter)  # rows, by class key
    classes_lost: Counter[int] = field(default_factory=Counter)
    class_names: dict[int, str] = field(default_factory=dict)  # of those that lost a row
    kept_errors: Counter[str] = field(default_factory=Counter)  # the rows written with each, by --strategy keep

    def add(self, other: RepairTally) -> None:
        self.counts.update(other.counts)
        self.reasons.update(other.reasons)
        self.kept_errors.update(other.kept_errors)
        for name, histogram in other.lengths.items():
            self.lengths[name].add(histogram)
        for reason, samples in other.samples.items():
            self.samples[reason] = [*self.samples.get(reason, ()), *samples][:_SAMPLES]
        if len(self.classes) <= MOST_CLASSES:
            self.classes.update(other.classes)
            self.classes_lost.update(other.classes_lost)
            self.class_names |= other.class_names

    def add_batch(
        self,
        located: LocatedPiece,
        columns: Columns,
        outcomes: dict[int, Outcome],
        details: list[str | None],
        batch: Batch | None = None,
    ) -> None:
        """A row that has no outcome is kept."""
        answers, size = answers_in(columns), len(columns["flags"])
        for row, outcome in outcomes.items():
            self.counts[outcome.action] += 1
            if outcome.reason != UNTAKEN.words and not outcome.is_a_copy:
                self.counts["answers_lost"] += outcome.answers_lost if outcome.outputs else int(answers[row])
            if not outcome.outputs:
                self.reasons[Reason(outcome.reason, outcome.remedy)] += 1
            samples = self.samples.setdefault(None if outcome.outputs else outcome.reason, [])
            if len(samples) < _SAMPLES_OF_A_PIECE:
                stretches = _removed(located, batch, row, outcome) if batch else []
                samples.append(_sample(located, self.counts["rows"], row, outcome, columns, details[row], stretches))
        written = [output.verdict for outcome in outcomes.values() for output in outcome.outputs]
        measured, kept = columns["flags"] & Flag.UNMEASURED == 0, size - len(outcomes)
        for name in columns.keys() & {"length", "target_length"}:
            after = np.append(
                np.delete(columns[name], list(outcomes)), np.array([getattr(own, name) for own in written], np.int64)
            )
            self.lengths[f"{name} before"].add(Histogram.of(columns[name][measured]))
            self.lengths[f"{name} after"].add(Histogram.of(after))
        self.counts.update(rows=size, kept=kept, output_rows=kept + len(written), answers=int(answers.sum()))
        self.counts["uncounted_media"] += int(np.count_nonzero(columns["flags"] & Flag.MEDIA))

    def add_classes(self, columns: Columns, lost: dict[int, object], untaken: Sequence[int] = ()) -> None:
        """`lost` has the label of each other row of the batch that was set aside."""
        if "class_key" not in columns or len(self.classes) > MOST_CLASSES:
            return
        keys = columns["class_key"]  # 0 where a row has no class
        self.classes.update(filter(None, np.delete(keys, list(untaken)).tolist()))
        for row, label in lost.items():
            self.classes_lost[int(keys[row])] += 1
            self.class_names[int(keys[row])] = str(label)[:80]

    def add_kept_errors(self, stored: Ints, outcomes: dict[int, Outcome]) -> None:
        """`stored` has the bits of each row of the batch. A turn's row may have others than its chat had."""
        replaced = [row for row, own in outcomes.items() if own.action != "relabelled"]
        written = [output.verdict.kept_errors for row in replaced for output in outcomes[row].outputs]
        errors = np.append(np.delete(stored, replaced), np.array(written, np.int64))
        for bits, rows in Counter(errors[errors != 0].tolist()).items():
            self.kept_errors.update(dict.fromkeys(names_in(bits), rows))

    def as_json(self) -> Json:
        """Each mapping as pairs, since the keys of JSON are only strings."""
        lengths = [(name, histogram.as_lists()) for name, histogram in self.lengths.items()]
        return {name: list(mapping.items()) for name, mapping in vars(self).items()} | {"lengths": lengths}

    @classmethod
    def from_json(cls, saved: Json) -> RepairTally:
        return cls(
            Counter(dict(saved["counts"])),
            Counter({Reason(*reason): rows for reason, rows in saved["reasons"]}),
            defaultdict(Histogram, {name: Histogram(*lists) for name, lists in saved["lengths"]}),
            dict(saved["samples"]),
            Counter(dict(saved["classes"])),
            Counter(dict(saved["classes_lost"])),
            dict(saved["class_names"]),
            Counter(dict(saved["kept_errors"])),
        )


def row_counts(counts: Counter[str]) -> RowCounts:
    return {
        "rows": counts["rows"],
        "kept": counts["kept"],
        "changed": counts["truncated"] + counts["chunked"] + counts["relabelled"] + counts["split"],
        "dropped": counts["dropped"],
        "output_rows": counts["output_rows"],
    }


def _removed(located: LocatedPiece, batch: Batch, row: int, outcome: Outcome) -> list[ChangedStretch]:
    changed = list(dict.fromkeys(name for output in outcome.outputs for name in output.row))
    if located.is_private or not changed or outcome.action not in ("truncated", "chunked"):
        return []
    return removals(batch.rows(changed, [row])[0], outcome.outputs, located.planned.layout)


def _sample(
    located: LocatedPiece,
    rows_before: int,
    row: int,
    outcome: Outcome,
    columns: Columns,
    detail: str | None,
    stretches: list[ChangedStretch],
) -> SampleChange:
    is_measured, text = not columns["flags"][row] & Flag.UNMEASURED, without_kinds(stretches)
    removed_first = len(text) == 3 and not text[0]
    return {
        "file": located.planned.piece.file.name,
        "row": located.first_row + rows_before + row,
        "line": (int(columns["line"][row]) + located.first_line or None) if "line" in columns else None,
        "action": outcome.action,
        "reason": outcome.reason,
        "detail": detail,
        "length": int(columns["length"][row]) if is_measured else None,
        "target_length": int(columns["target_length"][row]) if "target_length" in columns and is_measured else None,
        "output_rows": len(outcome.outputs),
        "output_lengths": [output.verdict.length for output in outcome.outputs[:8]],
        "text": (text[:0:-1] if removed_first else text) or None,
        "removed_first": removed_first,
        "next_chunk": opens_with_a_chunk(stretches),
        "excerpt": list(map(list, stretches)) or None,
    }

"""What judging some rows gives: their part of the table of examples, and a small summary that merges with others."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, Mask, list_array, number_array, offsets_of, string_array
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag, Layout
from audit.pipeline.class_needs import ClassNeeds
from audit.repair.costs import cost_counts, cost_histograms
from audit.report.schema.scan import OffendingRow
from audit.rules.registry import ROW_RULES, RULES, bit_of, error_bits, judge, names_in
from audit.rules.rows import too_long

LISTED_FOR_A_RULE = 250
_LONGEST_LISTED = 10
_PLACES = ("row", "line")
_NUMBERS = ("length", "min_id", "max_id", "supervised_tokens", "target_length", "chosen_length", "rejected_length")
_NAMES = pa.dictionary(pa.int32(), pa.large_string())
EXAMPLES_SCHEMA = pa.schema(
    {"file": _NAMES}
    | dict.fromkeys((*_PLACES, *_NUMBERS), pa.int64())
    | {"findings": pa.list_(_NAMES), "split": _NAMES, "detail": pa.large_string()}
)


class Offender(NamedTuple):
    piece: int
    listed: OffendingRow


@dataclass
class Summary:
    counts: Counter[str] = field(default_factory=Counter)
    broken: Counter[str] = field(default_factory=Counter)  # rows, by rule
    silenced: Counter[str] = field(default_factory=Counter)  # the same, for the rules that --ignore names
    histograms: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    largest_id: int = 0
    class_needs: ClassNeeds = field(default_factory=ClassNeeds)
    first: defaultdict[str, list[Offender]] = field(default_factory=lambda: defaultdict(list))  # by rule
    longest: list[Offender] = field(default_factory=list)
    example: tuple[int, int] | None = None  # the piece and row of the first example worth showing
    runs: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))  # lengths, for packing

    def add(self, other: Summary) -> None:
        self.counts.update(other.counts)
        self.broken.update(other.broken)
        self.silenced.update(other.silenced)
        for name, histogram in other.histograms.items():
            self.histograms[name].add(histogram)
        self.largest_id = max(self.largest_id, other.largest_id)
        self.class_needs.add(other.class_needs)
        for name, offenders in other.first.items():
            self.first[name] += offenders[: LISTED_FOR_A_RULE - len(self.first[name])]
        self.longest = sorted(self.longest + other.longest, key=lambda row: -(row.listed["length"] or 0))
        del self.longest[_LONGEST_LISTED:]
        self.example = self.example or other.example
        for run, lengths in other.runs.items():
            self.runs[run] += lengths


class JudgedRows:
    """Rows of one split. Their columns include each one's `piece`, `row`, and `file` as a place in `file_names`."""

    def __init__(self, columns: Columns, details: pa.Array, file_names: list[str], split: str, bounds: Bounds) -> None:
        self.columns, self._details, self._bounds = columns, details, bounds
        self._file_names, self._split = file_names, split
        self.findings = judge(columns, bounds)
        self.errors = self.findings & error_bits(bounds)
        self.measured: Mask = columns["flags"] & Flag.UNMEASURED == 0

    def _column(self, name: str) -> tuple[Ints, Mask]:
        """Its values, and which rows have one."""
        if name not in self.columns:
            return np.zeros_like(self.findings), np.zeros_like(self.measured)
        if name.endswith("_id"):
            return self.columns[name], self.measured & (self.columns["length"] > 0)
        return self.columns[name], self.measured | (name in _PLACES)

    def table(self) -> pa.RecordBatch:
        def named(places: Ints, names: list[str]) -> pa.Array:
            return pa.DictionaryArray.from_arrays(number_array(places.astype(np.int32)), string_array(names))

        findings, offending = self.findings, np.flatnonzero(self.findings)
        rules_found = np.flatnonzero(np.bitwise_or.reduce(findings) >> np.arange(len(ROW_RULES)) & 1)
        places, found = np.nonzero(findings[offending, None] >> rules_found & 1)
        rules = named(rules_found[found], [rule.name for rule in ROW_RULES])
        arrays = [
            named(self.columns["file"], self._file_names),
            *(number_array(*self._column(name)) for name in (*_PLACES, *_NUMBERS)),
            list_array(rules, offsets_of(np.bincount(offending[places], minlength=len(findings)))),
            named(np.zeros_like(findings), [self._split]),
            self._details,
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=EXAMPLES_SCHEMA)

    def summary(self, layout: Layout, listed_enough: frozenset[str]) -> Summary:
        """No rows are listed for the rules in `listed_enough`."""
        columns, findings, summary = self.columns, self.findings, Summary()
        summary.counts.update(self._counts())
        summary.histograms.update(self._histograms(layout))
        summary.largest_id = int(self._known("max_id").max(initial=0))
        summary.class_needs = ClassNeeds.of(columns, self.errors, self._bounds)
        for bits, count in zip(*Histogram.of(findings[findings > 0]).as_lists(), strict=True):
            summary.broken.update(dict.fromkeys(names_in(bits), count))
        for rule in ROW_RULES:
            if rule.name in self._bounds.ignored_rules and (broken := rule.check(columns, self._bounds)) is not None:
                summary.silenced[rule.name] = int(np.count_nonzero(broken))
        for name in summary.broken.keys() - listed_enough:
            summary.first[name] = self._offenders(np.flatnonzero(findings & bit_of(RULES[name]))[:LISTED_FOR_A_RULE])
        long = np.flatnonzero(findings & bit_of(too_long))
        summary.longest = self._offenders(long[np.argsort(-columns["length"][long], kind="stable")[:_LONGEST_LISTED]])
        showable = np.flatnonzero(columns["flags"] & (Flag.UNMEASURED | Flag.EMPTY) == 0)
        if len(showable):
            shown = showable[np.argmax(findings[showable] == 0)]
            summary.example = int(columns["piece"][shown]), int(columns["row"][shown])
        return summary

    def _known(self, name: str) -> Ints:
        values, is_known = self._column(name)
        return values[is_known]

    def _counts(self) -> dict[str, int]:
        same_sides = self.columns["flags"] & (Flag.SAME_SIDES | Flag.EMPTY) == Flag.SAME_SIDES
        kinds = {"with_errors": self.errors, "with_findings": self.findings, "same_sides": same_sides}
        counts = {name: int(np.count_nonzero(rows)) for name, rows in kinds.items()}
        if "supervised_tokens" in self.columns:
            counts["supervised_tokens"] = int(self._known("supervised_tokens").sum())
        return {"examples": len(self.findings), **counts, **cost_counts(self.columns, self.errors, self._bounds)}

    def _histograms(self, layout: Layout) -> dict[str, Histogram]:
        columns, rows = self.columns, self._bounds.embedding_rows or 1 << 18
        values = {name: self._known(name) for name in ("length", "target_length")}
        # In fortieths of the embedding; all that lie beyond it share the last step.
        values["max_id"] = np.clip(self._known("max_id"), 0, rows) * 40 // rows
        if "answer_end" in columns:
            answered = self.measured & (columns["supervised_tokens"] > 0)
            values["answer_start"] = columns["answer_start"][answered] + 1
            values["answer_end"] = columns["answer_end"][answered]
        histograms = {name: Histogram.of(own) for name, own in values.items()}
        return histograms | cost_histograms(columns, self.errors, self._bounds, layout)

    def _offenders(self, places: Ints) -> list[Offender]:
        numbers = {name: self._column(name) for name in (*_PLACES, "length", "target_length", "max_id")}
        offenders = []
        for place in places.tolist():
            listed: Any = {
                "file": self._file_names[self.columns["file"][place]],
                "split": self._split,
                **{name: int(values[place]) if known[place] else None for name, (values, known) in numbers.items()},
                "findings": names_in(int(self.findings[place])),
                "detail": self._details[place].as_py(),
                "excerpt": None,
            }
            offenders.append(Offender(int(self.columns["piece"][place]), listed))
        return offenders

"""What judging gives: rows for the table of examples, and a small summary that merges with others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from audit.core import storage
from audit.core.arrays import Ints, Mask, list_array, number_array, offsets_of, string_array
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag, Layout
from audit.formats.streams import KeptOpen
from audit.pipeline.class_needs import ClassNeeds
from audit.repair.costs import cost_counts, cost_histograms
from audit.rules.registry import ROW_RULES, RULES, bit_of, error_bits, names_in
from audit.rules.rows import too_long

LISTED_FOR_A_RULE = 250
LONGEST_LISTED = 10
_NUMBERS = ("length", "min_id", "max_id", "supervised_tokens", "target_length", "chosen_length", "rejected_length")


class Offender(NamedTuple):
    piece: int
    row: int
    line: int | None
    length: int | None
    target_length: int | None
    max_id: int | None
    findings: int
    detail: str | None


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
        self.longest = sorted(self.longest + other.longest, key=lambda row: -(row.length or 0))[:LONGEST_LISTED]
        self.example = self.example or other.example


@contextmanager
def examples_writer(target: str) -> Iterator[Callable[[pa.RecordBatch], None]]:
    with storage.open_write(target) as stream, ExitStack() as stack:
        writers: list[pq.ParquetWriter] = []

        def write(table: pa.RecordBatch) -> None:
            if not writers:
                # Without the stored schema, the dictionary columns read back as plain strings.
                writer = pq.ParquetWriter(
                    KeptOpen(stream),
                    table.schema,
                    store_schema=False,
                    use_dictionary=["file", "split", "findings.list.element"],
                    write_statistics=False,
                )
                writers.append(stack.enter_context(writer))
            writers[0].write_batch(table)

        yield write


def summary_of(
    columns: Columns, findings: Ints, details: pa.Array, bounds: Bounds, layout: Layout, listed_enough: frozenset[str]
) -> Summary:
    summary = _summarise(columns, findings, bounds, layout)
    _list_offenders(summary, columns, findings, details, listed_enough)
    summary.silenced.update(_count_silenced(columns, bounds))
    return summary


def _count_silenced(columns: Columns, bounds: Bounds) -> dict[str, int]:
    found = ((rule.name, rule.check(columns, bounds)) for rule in ROW_RULES if rule.name in bounds.ignored_rules)
    return {name: int(np.count_nonzero(broken)) for name, broken in found if broken is not None}


def _valid(columns: Columns, name: str) -> Mask:
    if name not in columns:
        return np.zeros(len(columns["flags"]), bool)
    measured: Mask = columns["flags"] & Flag.UNMEASURED == 0
    return measured & (columns["length"] > 0) if name.endswith("_id") else measured


def examples_table(files: pa.Array, split: str, columns: Columns, findings: Ints, details: pa.Array) -> pa.RecordBatch:
    size = len(findings)
    zeros = np.zeros(size, np.int64)
    offending = np.flatnonzero(findings)
    rules_found = np.flatnonzero(np.bitwise_or.reduce(findings) >> np.arange(len(ROW_RULES)) & 1)
    places, found = np.nonzero(findings[offending, None] >> rules_found & 1)
    names = string_array([rule.name for rule in ROW_RULES])
    lists = pa.DictionaryArray.from_arrays(number_array(rules_found[found].astype(np.int32)), names)
    arrays = {
        "file": files,
        "row": number_array(columns["row"]),
        "line": number_array(columns.get("line", zeros), np.full(size, "line" in columns)),
        **{name: number_array(columns.get(name, zeros), _valid(columns, name)) for name in _NUMBERS},
        "findings": list_array(lists, offsets_of(np.bincount(offending[places], minlength=size))),
        "split": pa.DictionaryArray.from_arrays(number_array(zeros.astype(np.int32)), string_array([split])),
        "detail": details,
    }
    return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))


def _summarise(columns: Columns, findings: Ints, bounds: Bounds, layout: Layout) -> Summary:
    summary = Summary()
    measured = _valid(columns, "length")
    errors = findings & error_bits(bounds)
    summary.counts.update(
        examples=len(findings), with_errors=int(np.count_nonzero(errors)), with_findings=int(np.count_nonzero(findings))
    )
    summary.counts.update(cost_counts(columns, errors, bounds))
    summary.histograms.update(cost_histograms(columns, errors, bounds, layout))
    summary.class_needs = ClassNeeds.of(columns, errors, bounds)
    summary.counts["same_sides"] = int(
        np.count_nonzero(columns["flags"] & (Flag.SAME_SIDES | Flag.EMPTY) == Flag.SAME_SIDES)
    )
    for bits, count in zip(*Histogram.of(findings[findings > 0]).arrays(), strict=True):
        summary.broken.update(dict.fromkeys(names_in(int(bits)), int(count)))
    for name in ("length", "target_length"):
        if name in columns:
            summary.histograms[name] = Histogram.of(columns[name][measured])
    if "supervised_tokens" in columns:
        summary.counts["supervised_tokens"] = int(columns["supervised_tokens"][measured].sum())
    if "answer_end" in columns:
        answered = measured & (columns["supervised_tokens"] > 0)
        summary.histograms["answer_end"] = Histogram.of(columns["answer_end"][answered])
        summary.histograms["answer_start"] = Histogram.of(columns["answer_start"][answered] + 1)
    largest = columns["max_id"][_valid(columns, "max_id")]
    if len(largest):
        summary.largest_id = int(largest.max())
        rows = bounds.embedding_rows or 1 << 18
        # In fortieths of the embedding; all that lie beyond it share the last step.
        summary.histograms["max_id"] = Histogram.of(np.clip(largest, 0, rows) * 40 // rows)
    return summary


def _list_offenders(
    summary: Summary, columns: Columns, findings: Ints, details: pa.Array, listed_enough: frozenset[str]
) -> None:
    def offenders(rows: Ints) -> list[Offender]:
        def cells(name: str) -> list[int | None]:
            if name not in columns:
                return [None] * len(rows)
            valid = _valid(columns, name)[rows] | (name in ("piece", "row", "line"))
            return [value if ok else None for value, ok in zip(columns[name][rows].tolist(), valid, strict=True)]

        named = map(cells, ("piece", "row", "line", "length", "target_length", "max_id"))
        texts = [details[row].as_py() for row in rows.tolist()]
        return [Offender(*row) for row in zip(*named, findings[rows].tolist(), texts, strict=True)]

    for name in summary.broken.keys() - listed_enough:
        summary.first[name] = offenders(np.flatnonzero(findings & bit_of(RULES[name]))[:LISTED_FOR_A_RULE])
    long = np.flatnonzero(findings & bit_of(too_long))
    summary.longest = offenders(long[np.argsort(-columns["length"][long], kind="stable")[:LONGEST_LISTED]])
    showable = np.flatnonzero(columns["flags"] & (Flag.UNMEASURED | Flag.EMPTY) == 0)
    if len(showable):
        shown = showable[np.argmax(findings[showable] == 0)]
        summary.example = int(columns["piece"][shown]), int(columns["row"][shown])

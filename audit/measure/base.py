"""What measuring a batch gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from audit.core.arrays import Ints, Mask, Ragged, outside
from audit.core.records import IGNORED_LABEL, MISSING_LABEL, Bounds, Flag, Layout
from audit.formats.base import Batch, ragged_from_lists
from audit.shapes.base import Example, unpack_json
from audit.tokenizing.engine import Engine

# Integer arrays with one value a row. None of them depends on the length limit, so they can be saved and
# judged again. All rows have flags, length, min_id and max_id; the shape decides on the others:
#   supervised_tokens, answer_start, answer_end   how many tokens have a loss, and the range that they lie in
#   answers, longest_answer                       separate supervised runs
#   target_length, target_max_id                  an encoder-decoder's target
#   chosen_length, rejected_length, divergence    preference pairs, and the first token at which they differ
#   min_label, max_label, class_label, min_type_id, max_type_id, max_position
Columns: TypeAlias = dict[str, Ints]


class Runs(NamedTuple):
    """Runs of supervised tokens, in order: run `i` is `starts[i]:stops[i]` of row `rows[i]`."""

    rows: Ints
    starts: Ints
    stops: Ints


@dataclass
class Measurements:
    ids: Ragged
    columns: Columns
    details: dict[int, str] = field(default_factory=dict)
    bad_ids: Counter[int] = field(default_factory=Counter)
    second: Ragged | None = None  # the rejected side, or the target
    runs: Runs | None = None
    examples: list[Example] | None = None

    @classmethod
    def of(cls, ids: Ragged) -> Measurements:
        columns = {"flags": np.zeros(len(ids), np.int64), "length": ids.lengths.copy()}
        return cls(ids, columns | {"min_id": ids.reduce(np.minimum), "max_id": ids.reduce(np.maximum)})

    def flag(self, rows: int | Ints | Mask, flag: int) -> None:
        self.columns["flags"][rows] |= flag

    def fault(self, faults: dict[int, str], flag: int = Flag.UNREADABLE) -> None:
        for row, detail in faults.items():
            self.flag(row, flag)
            self.details[row] = detail

    def supervise(self, runs: Runs, causal: bool) -> None:
        # Nothing predicts a causal model's first token.
        starts = np.maximum(runs.starts, int(causal))
        real = runs.stops > starts
        self.runs = rows, starts, stops = Runs(runs.rows[real], starts[real], runs.stops[real])
        offsets = np.searchsorted(rows, np.arange(len(self.ids) + 1))
        sizes = Ragged(stops - starts, offsets)
        self.columns |= {
            "supervised_tokens": sizes.reduce(np.add),
            "answer_start": Ragged(starts, offsets).reduce(np.minimum),
            "answer_end": Ragged(stops, offsets).reduce(np.maximum),
            "answers": sizes.lengths,
            "longest_answer": sizes.reduce(np.maximum),
        }

    def add_target(self, target: Ragged) -> None:
        self.second = target
        self.columns |= {"target_length": target.lengths, "target_max_id": target.reduce(np.maximum)}

    def supervised_mask(self) -> Mask:
        """For each id of the batch, whether it has a loss."""
        if self.runs is None:
            return np.ones(len(self.ids.values), bool)
        edges = np.zeros(len(self.ids.values) + 1, np.int64)
        np.add.at(edges, self.ids.offsets[self.runs.rows] + self.runs.starts, 1)
        np.add.at(edges, self.ids.offsets[self.runs.rows] + self.runs.stops, -1)
        return edges.cumsum()[:-1] > 0


class Measurer(ABC):
    def __init__(self, layout: Layout, bounds: Bounds, engine: Engine | None) -> None:
        self.layout = layout
        self.bounds = bounds
        self.engine = engine

    @abstractmethod
    def _measure(self, batch: Batch) -> Measurements: ...

    def measure(self, batch: Batch) -> Measurements:
        measurements = self._measure(batch)
        if "label" in self.layout.columns and self.layout.shape != "kto":
            labels = map(_class_label, batch.values(self.layout.columns["label"]))
            measurements.columns["class_label"] = np.fromiter(labels, np.int64, batch.size)
        for column in self.layout.media:
            measurements.flag(batch.filled(column), Flag.MEDIA)
        measurements.fault(batch.faults)
        self._count_bad_ids(measurements)
        # A row that was never built is not also empty, ragged or anything else.
        flags = measurements.columns["flags"]
        flags[flags & Flag.UNREADABLE > 0] = Flag.UNREADABLE
        flags[flags & Flag.TEMPLATE_ERROR > 0] &= Flag.TEMPLATE_ERROR | Flag.MEDIA
        return measurements

    def id_lists(self, batch: Batch, column: str) -> Ragged:
        if column not in self.layout.json_columns:
            return batch.id_lists(column)
        return ragged_from_lists(column, [unpack_json(row, self.layout)[column] for row in batch.rows([column])])

    def _count_bad_ids(self, measurements: Measurements) -> None:
        rows = self.bounds.embedding_rows or np.iinfo(np.int64).max
        sides = [(measurements.ids, measurements.columns["max_id"], rows)]
        if measurements.second is not None:
            largest = measurements.columns.get("target_max_id", measurements.columns["max_id"])
            sides.append((measurements.second, largest, self.bounds.target_embedding_rows or rows))
        for ids, largest, bound in sides:
            if largest.max(initial=0) >= bound or measurements.columns["min_id"].min(initial=0) < 0:
                values = ids.values.astype(np.int64)
                bad, counts = np.unique(values[outside(values, bound)], return_counts=True)
                measurements.bad_ids.update(dict(zip(bad.tolist(), counts.tolist(), strict=True)))

    def _flag_double_bos(self, measurements: Measurements, padded: bool = False) -> None:
        special = self.engine.spec.special_ids if self.engine else {}
        bos = special.get("bos", special.get("cls"))
        if bos is not None and not (padded and bos in (special.get("pad"), special.get("eos"))):
            measurements.flag((measurements.ids.at(0) == bos) & (measurements.ids.at(1) == bos), Flag.DOUBLE_BOS)


def _class_label(value: Any) -> int:
    """Names and scores index no table, and count as ignored. Of a list of classes, the furthest out stands for it."""
    if isinstance(value, list):
        classes = [item for item in value if type(item) is int and item != IGNORED_LABEL] or [IGNORED_LABEL]
        value = min(classes) if min(classes) < 0 else max(classes)
    if isinstance(value, str) and value.strip().removeprefix("-").isdecimal() and len(value) < 19:
        value = int(value)
    if value is None or value == "":
        return MISSING_LABEL
    return max(-(2**62), min(value, 2**62)) if type(value) is int else IGNORED_LABEL

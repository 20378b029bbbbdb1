"""What every measurer does, whether it tokenizes a row or reads its stored ids."""

import re
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from audit.core.arrays import Ragged, outside
from audit.core.measurements import Measurements, SequenceIds
from audit.core.quoting import any_of
from audit.core.records import Bounds, Flag, Layout, Row
from audit.formats.base import Batch, ragged_from_lists
from audit.measure import teaching
from audit.measure.labels import measure_labels
from audit.media.registry import media_columns
from audit.shapes.builder import Builder
from audit.shapes.cells import decoded
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine


class Measurer(ABC):
    builder: Builder | None = None  # None for stored ids
    wants_attention_mask = False  # whether its trainer needs one beside stored ids
    reads_media = False
    asks_trainer = False
    speaker_keys: tuple[str, ...] = ("role", "from", "speaker")  # that say whose a turn is
    placeholder_pattern: re.Pattern[str] | None = None  # what stands for an image inside a text, and is never cut

    def __init__(self, layout: Layout, bounds: Bounds, engine: Engine | None) -> None:
        self.layout = layout
        self.shape = shape_of(layout)
        self.bounds = bounds
        self.engine = engine

    @abstractmethod
    def _measure(self, batch: Batch) -> Measurements: ...

    def measure(self, batch: Batch) -> Measurements:
        measurements = self._measure(batch)
        if "rejected" in self.layout.columns:
            teaching.compare_sides(measurements)
        if "label" in self.layout.columns:
            labels = self.cells(batch, self.layout.columns["label"])
            measure_labels(labels, measurements, self.layout.labelling, self.shape.label_is_class)
        for column in (*self.layout.unused.media, *(() if self.reads_media else media_columns(self.layout))):
            measurements.flag(batch.filled(column), Flag.MEDIA)
        for where, why in self.layout.trainer.objections:
            rows = np.flatnonzero(batch.filled(where)).tolist() if where else range(batch.size)
            measurements.fault(dict.fromkeys(rows, why), Flag.MISREAD)
        if self.layout.trainer.is_sliced:
            measurements.flag(np.arange(batch.size), Flag.SLICED)
        measurements.fault(batch.faults)
        self._count_bad_ids(measurements)
        if self.shape.learns_its_tokens and "class_label" not in measurements.columns:
            teaching.add_first_stop(measurements, self.bounds, is_stored=not self.shape.tokenizes)
            teaching.add_largest_label(measurements, self.bounds)
        teaching.add_untrained_tokens(measurements, self.bounds, self.engine)
        # A row that was never built is not also empty, ragged or anything else.
        flags = measurements.columns["flags"]
        flags[flags & Flag.UNREADABLE > 0] = Flag.UNREADABLE
        flags[flags & Flag.TEMPLATE_ERROR > 0] &= Flag.TEMPLATE_ERROR | Flag.MALFORMED_CHAT | Flag.MEDIA | Flag.MISREAD
        flags[flags & Flag.REJECTED > 0] = Flag.REJECTED
        return measurements

    @property
    def in_bulk(self) -> "Measurer":
        """For the pass over every row. It may take a shortcut, and so may raise WrongShortcut."""
        return self

    def last_turn_with_media(self, row: Row, column: str) -> int | None:
        """None unless the model is fed images with these messages."""
        return None

    def fed_within_limit(self, row: Row) -> list[SequenceIds] | None:
        """The sequences of a long row as its trainer cuts them, where only the trainer can say how."""
        return None

    def describe_media(self, row: Row) -> list[str]:
        """A line about each image or recording that the model is fed."""
        return []

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        """Finds the control tokens that a row's own words would be encoded as."""
        spec = self.engine.spec if self.engine else None
        return re.compile(any_of(spec.control_tokens if spec and not spec.split_special_tokens else []))

    def id_lists(self, batch: Batch, column: str) -> Ragged:
        if column not in self.layout.json_columns:
            return batch.id_lists(column)
        return ragged_from_lists(column, self.cells(batch, column))

    def cells(self, batch: Batch, column: str) -> list[Any]:
        values = batch.values(column)
        return list(map(decoded, values)) if column in self.layout.json_columns else values

    def _count_bad_ids(self, measurements: Measurements) -> None:
        columns, input_rows = measurements.columns, self.bounds.embedding_rows or np.iinfo(np.int64).max
        for sequence in measurements.sequences:
            rows = (self.bounds.target_embedding_rows or input_rows) if sequence.is_target else input_rows
            largest = columns["target_max_id" if sequence.is_target else "max_id"].max(initial=0)
            if largest >= rows or columns["min_id"].min(initial=0) < 0:
                values = sequence.ids.values.astype(np.int64)
                bad, counts = np.unique(values[outside(values, rows)], return_counts=True)
                measurements.bad_ids.update(dict(zip(bad.tolist(), counts.tolist(), strict=True)))

    def _flag_double_bos(self, measurements: Measurements, padded: bool = False) -> None:
        special = self.engine.spec.special_ids if self.engine else {}
        bos = special.get("bos", special.get("cls"))
        if bos is not None and not (padded and bos in (special.get("pad"), special.get("eos"))):
            measurements.flag((measurements.ids.at(0) == bos) & (measurements.ids.at(1) == bos), Flag.DOUBLE_BOS)


class RefusedMeasurer(Measurer):
    """Counts the rows of a file that the trainer cannot read at all."""

    def _measure(self, batch: Batch) -> Measurements:
        measurements = Measurements.of(Ragged.of([np.zeros(0, np.int64)] * batch.size))
        measurements.flag(np.arange(batch.size), Flag.REJECTED)
        return measurements

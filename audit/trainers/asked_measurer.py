"""Measures rows by asking the trainer."""

import numpy as np

from audit.core.arrays import Ragged
from audit.core.errors import RowFault
from audit.core.measurements import Measurements, SequenceIds
from audit.core.records import IGNORED_LABEL, Bounds, Flag, Json, Layout, Row
from audit.formats.base import Batch
from audit.measure.base import Measurer
from audit.measure.stored import runs_of
from audit.shapes.builder import Builder, Loss
from audit.shapes.cells import pack_json, unpack_json
from audit.tokenizing.engine import Engine
from audit.trainers.children import Children
from audit.trainers.spelling import RespeltBuilder

UNKNOWN_FORM = "known to the trainer alone"  # a layout's variant: it is read as text, and may still have labels
_ROWS_A_REQUEST = 128  # Few enough that a long silence means a hang.


class AskedMeasurer(Measurer):
    """Its builder only says what a repair may cut."""

    builder: Builder
    engine: Engine
    asks_trainer = True

    def __init__(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder, children: Children) -> None:
        super().__init__(layout, bounds, engine)
        self.builder, self._children, self._title = builder, children, children.launch.title
        if isinstance(builder, RespeltBuilder):
            self.speaker_keys = (builder.spelling.role_key, *self.speaker_keys)

    def _measure(self, batch: Batch) -> Measurements:
        rows = [self._as_stored(row) for row in batch.rows(self.layout.names)]
        answers: list[Json] = []
        for start in range(0, len(rows), _ROWS_A_REQUEST):
            answers += self._children.encode(self.layout.trainer.dataset or "", rows[start : start + _ROWS_A_REQUEST])

        measurements = self._sequences(answers)
        for name in ("length", "answers_need"):
            told = np.array([answer.get(name, 0) for answer in answers], np.int64)
            measurements.columns[name] = np.maximum(measurements.columns.get(name, 0), told)
        self._flag_double_bos(measurements)
        if (unknown := self.engine.spec.unknown_id) is not None and unknown not in self._special_ids:
            ids = measurements.ids
            measurements.flag(ids.rows_of(np.flatnonzero(ids.values == unknown)), Flag.UNKNOWN_TOKENS)
        self._flag_own_words(measurements, rows)
        measurements.flag(np.array(["unmeasured_media" in answer for answer in answers], bool), Flag.MEDIA)
        rejected = {row: f"{self._title} {own['rejected']}" for row, own in enumerate(answers) if "rejected" in own}
        measurements.fault(rejected, Flag.REJECTED)
        return measurements

    @property
    def _special_ids(self) -> set[int]:
        return {index for role, index in self.engine.spec.special_ids.items() if role != "unk"}

    def _as_stored(self, row: Row) -> Row:
        """A repair's candidates come with their JSON text decoded."""
        return row | pack_json({name: own for name, own in row.items() if isinstance(own, list)}, self.layout)

    def _sequences(self, answers: list[Json]) -> Measurements:
        names = [kind.name for kind in self.builder.sequences]
        measurements = Measurements.of(_part(answers, 0, 0), names[0])
        most = max((len(answer.get("sequences", ())) for answer in answers), default=0)
        for index, name in enumerate([*names, *["rejected"] * (most - len(names))][1:], 1):
            measurements.add(SequenceIds(name, _part(answers, index, 0)))
        if self.builder.loss is Loss.UNMARKED and self.layout.variant != UNKNOWN_FORM:
            return measurements
        for index, sequence in enumerate(measurements.sequences):
            sequence.labels = labels = _part(answers, index, 1)
            sequence.runs = runs = runs_of(labels.values != IGNORED_LABEL, labels)
            columns = measurements.columns
            if index == 0:
                measurements.supervise(runs, self.bounds.causal)
            elif index < len(names):
                longest = columns["length"]
                columns |= {"answer_end": longest, "longest_answer": longest - columns["answer_start"]}
        return measurements

    def _flag_own_words(self, measurements: Measurements, rows: list[Row]) -> None:
        """The trainer's ids do not show which of them are the template's, so the row itself is looked at."""
        for index, row in enumerate(rows):
            try:
                example = self.builder.build(unpack_json(row, self.layout))
            except RowFault:
                continue  # Whether it can be read is for the trainer to say.
            if flags := example.flags & (Flag.EMPTY_ANSWER | Flag.MALFORMED_CHAT):
                measurements.fault({index: example.detail}, flags)
            if not example.own_text.strip():
                measurements.flag(index, Flag.EMPTY)
            elif self.control_pattern.search(example.own_text):
                measurements.flag(index, Flag.SPECIAL_IN_TEXT)


def _part(answers: list[Json], sequence: int, part: int) -> Ragged:
    """The ids (part 0) or labels (part 1) of one sequence. Where the trainer has no labels, it learns every id."""
    pairs = (next(iter(answer.get("sequences", ())[sequence:]), (b"", None)) for answer in answers)
    return Ragged.of([np.frombuffer(pair[part] or pair[0], np.int64) for pair in pairs])

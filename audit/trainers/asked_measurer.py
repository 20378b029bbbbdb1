"""Measures rows by asking the trainer."""

import copy

import numpy as np

from audit.core.arrays import ID_TYPE, Ints, Ragged, offsets_of
from audit.core.errors import RowFault
from audit.core.measurements import Measurements, Runs, SequenceIds
from audit.core.records import IGNORED_LABEL, Bounds, Flag, Json, Layout, Row
from audit.formats.base import Batch
from audit.measure.base import Measurer
from audit.measure.stored import runs_of
from audit.shapes.builder import Builder, Example, Loss
from audit.shapes.cells import pack_json, unpack_json
from audit.tokenizing.engine import Engine
from audit.trainers.children import Children
from audit.trainers.framing import Framing
from audit.trainers.spelling import RespeltBuilder

UNKNOWN_FORM = "known to the trainer alone"  # a layout's variant: it is read as text, and may still have labels


class AskedMeasurer(Measurer):
    """Its builder only says what a repair may cut."""

    builder: Builder
    engine: Engine
    asks_trainer = True

    def __init__(
        self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder, children: Children, has_frames: bool
    ) -> None:
        super().__init__(layout, bounds, engine)
        self.builder, self._children, self._title = builder, children, children.launch.title
        self._dataset, self._is_bulk, text_keys = layout.trainer.dataset or "", False, ["content", "value"]
        if isinstance(builder, RespeltBuilder):
            self.speaker_keys = (builder.spelling.role_key, *self.speaker_keys)
            text_keys = [builder.spelling.content_key]
        self._framing = Framing(children, self._dataset, engine, text_keys, self._is_sound) if has_frames else None

    @property
    def in_bulk(self) -> Measurer:
        bulk = copy.copy(self)
        bulk._is_bulk = not self.reads_media
        return bulk

    def _measure(self, batch: Batch) -> Measurements:
        rows = batch.rows(self.layout.names)
        rows = list(map(self._as_stored, rows)) if self.layout.json_columns else rows
        is_framed = np.zeros(len(rows), np.int64)
        if self._is_bulk and self._framing:
            answers, framed = self._framing.answer(rows)
            is_framed[framed] = 1
        else:
            answers = self._children.encode(self._dataset, rows)

        measurements = self._sequences(answers)
        columns, told = measurements.columns, np.array([answer.get("length", 0) for answer in answers], np.int64)
        columns |= {"length": np.maximum(columns["length"], told), "is_framed": is_framed}
        self._flag_double_bos(measurements)
        if (unknown := self.engine.spec.unknown_id) is not None and unknown not in self._special_ids:
            ids = measurements.ids
            measurements.flag(ids.rows_of(np.flatnonzero(ids.values == unknown)), Flag.UNKNOWN_TOKENS)
        # A chat with plain texts has only the flaws of its structure, and a structure with flaws gets no frame.
        unknown_rows = np.flatnonzero(~is_framed.astype(bool) | (self.builder.loss is not Loss.ANSWERS))
        self._flag_own_words(measurements, {index: rows[index] for index in unknown_rows.tolist()})
        measurements.flag(np.array(["unmeasured_media" in answer for answer in answers], bool), Flag.MEDIA)
        rejected = {row: f"{self._title} {own['rejected']}" for row, own in enumerate(answers) if "rejected" in own}
        measurements.fault(rejected, Flag.REJECTED)
        return measurements

    def fed_within_limit(self, row: Row) -> list[SequenceIds] | None:
        dataset, limit = self.layout.trainer.dataset or "", self.bounds.max_length
        answer = self._children.encode_within(dataset, self._as_stored(row), limit) if limit else None
        return self._sequences([answer]).sequences if answer and "sequences" in answer else None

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
        measurements.columns["answers_need"] = np.zeros(len(answers), np.int64)
        if self.builder.loss is Loss.UNMARKED and self.layout.variant != UNKNOWN_FORM:
            return measurements
        for index, sequence in enumerate(measurements.sequences):
            sequence.labels = labels = _part(answers, index, 1)
            sequence.runs = runs = runs_of(labels.values != IGNORED_LABEL, labels)
            columns = measurements.columns
            columns["answers_need"] = np.maximum(columns["answers_need"], _answers_need(answers, runs, labels.lengths))
            if index == 0:
                measurements.supervise(runs, self.bounds.causal)
            elif index < len(names):
                longest = columns["length"]
                columns |= {"answer_end": longest, "longest_answer": longest - columns["answer_start"]}
        return measurements

    def _example(self, row: Row) -> Example | None:
        try:
            return self.builder.build(unpack_json(row, self.layout))
        except RowFault:
            return None  # Whether it can be read is for the trainer to say.

    def _is_sound(self, row: Row) -> bool:
        example = self._example(row)
        return bool(example and not example.flags and example.own_text.strip())

    def _flag_own_words(self, measurements: Measurements, rows: dict[int, Row]) -> None:
        """The trainer's ids do not show which of them are the template's, so the row itself is looked at."""
        for index, row in rows.items():
            if not (example := self._example(row)):
                continue
            if flags := example.flags & (Flag.EMPTY_ANSWER | Flag.MALFORMED_CHAT):
                measurements.fault({index: example.detail}, flags)
            if not example.own_text.strip():
                measurements.flag(index, Flag.EMPTY)
            elif self.control_pattern.search(example.own_text):
                measurements.flag(index, Flag.SPECIAL_IN_TEXT)


def _part(answers: list[Json], sequence: int, part: int) -> Ragged:
    """The ids (part 0) or labels (part 1) of one sequence. Where the trainer has no labels, it learns every id."""
    every = (answer.get("sequences", ()) for answer in answers)
    pairs = (own[sequence] if sequence < len(own) else (b"", None) for own in every)
    rows = [pair[part] or pair[0] for pair in pairs]
    values = np.frombuffer(bytearray().join(rows), ID_TYPE)
    return Ragged(values, offsets_of(list(map(len, rows))) // values.itemsize)


def _answers_need(answers: list[Json], runs: Runs, lengths: Ints) -> Ints:
    """The least limit that cuts no answer, for a trainer that spares the last while it takes under half the room left.

    With `eos_apart`, the final EOS is kept out of that count.
    """
    ways = [answer.get("spares_answers") for answer in answers]
    is_apart = np.array([bool(way and way["eos_apart"]) for way in ways], bool)
    offsets = np.searchsorted(runs.rows, np.arange(len(lengths) + 1))
    starts, stops, last = Ragged(runs.starts, offsets), Ragged(runs.stops, offsets), np.diff(offsets) - 1
    ends_learnt = stops.at(last) == lengths
    answer = np.where(ends_learnt, lengths - starts.at(last), 0) - is_apart
    before = np.maximum(stops.at(last - ends_learnt), is_apart)
    need: Ints = np.minimum(lengths, before + 2 * answer + 1) * np.array(list(map(bool, ways)), bool)
    return need

"""Measures every shape that needs the tokenizer."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from audit.core.arrays import Ints, Ragged, offsets_of, places_of_ids
from audit.core.errors import EmptyRow, RowFault, TemplateFault
from audit.core.measurements import Measurements, Runs, SequenceIds
from audit.core.records import Bounds, Flag, Layout, Row, Span
from audit.formats.base import Batch
from audit.measure.base import Measurer
from audit.shapes.builder import Builder, Example, Loss
from audit.shapes.cells import unpack_json
from audit.shapes.parts.messages import holds_media
from audit.tokenizing.engine import Engine

_FAULT_FLAGS = {EmptyRow: Flag.EMPTY, TemplateFault: Flag.TEMPLATE_ERROR, RowFault: Flag.UNREADABLE}
_CONTEXT_CHARACTERS = 48


class TextMeasurer(Measurer):
    engine: Engine
    builder: Builder

    def __init__(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> None:
        super().__init__(layout, bounds, engine)
        self.builder = builder
        self.adds_special = not layout.conversational  # A chat template writes its own.

    def _measure(self, batch: Batch) -> Measurements:
        builder = self.builder
        if builder.plain_column:
            texts = batch.values(builder.plain_column)
            if set(map(type, texts)) == {str}:
                texts = list(map(builder.with_eos, texts)) if builder.appends_eos else texts
                measurements = self._starting_with(SequenceIds("text", self.engine.encode(texts)))
                self._flag_odd_tokens(measurements, measurements.ids)
                return measurements

        examples = self.build(batch)
        measurements = self._encode_sequences(examples)
        if builder.loss is Loss.ANSWERS:
            measurements.supervise(_answer_runs(self.engine, measurements.ids, examples), self.bounds.causal)
        elif builder.loss is Loss.AFTER_PROMPT:
            self._supervise_after_prompt(measurements, examples)
        if target := measurements.target:
            measurements.columns["supervised_tokens"] = target.ids.lengths
            measurements.flag(target.ids.lengths <= sum(self._frame), Flag.EMPTY_ANSWER)
        if builder.is_pair and self.engine.spec.feeds_type_ids:
            type_id = max(self.engine.type_ids([("a", "b")])[0], default=0)
            measurements.columns["max_type_id"] = np.full(len(examples), type_id)
        measurements.classes.update(name for example in examples for name in example.classes)
        builder.examine(examples, measurements, self.engine)
        return measurements

    def _encode_sequences(self, examples: list[Example]) -> Measurements:
        first = self.builder.encode_first(examples, self.engine) or self._sequence(examples, 0)
        measurements = self._starting_with(first)
        measurements.columns["flags"] |= np.fromiter((example.flags for example in examples), np.int64, len(examples))
        details = {row: example.detail for row, example in enumerate(examples) if example.detail}
        measurements.details = details | measurements.details
        for index in range(1, max(len(self.builder.sequences), *(len(example.texts) for example in examples))):
            measurements.add(self._sequence(examples, index))
        # A template writes control tokens of its own, so only the row's words can show a stray one.
        is_formatted = self.layout.conversational or bool(self.layout.template)
        for sequence in measurements.sequences:
            self._flag_odd_tokens(measurements, sequence.ids, control_too=not is_formatted)
        if is_formatted:
            marked = [row for row, example in enumerate(examples) if self.control_pattern.search(example.own_text)]
            measurements.flag(np.array(marked, np.int64), Flag.SPECIAL_IN_TEXT)
        return measurements

    def _sequence(self, examples: list[Example], index: int) -> SequenceIds:
        """The ids of each example's text of this number. One that has fewer texts gets none."""
        kinds = self.builder.sequences
        usual_name, is_target = kinds[min(index, len(kinds) - 1)]
        name = next((example.names[index] for example in examples if index < len(example.names)), usual_name)
        rows = [row for row, example in enumerate(examples) if index < len(example.texts)]
        ids = self.engine.encode([examples[row].texts[index] for row in rows], self.adds_special)
        lengths = np.zeros(len(examples), np.int64)
        lengths[rows] = ids.lengths
        faults = {rows[at]: fault for at, fault in ids.faults.items()}
        return SequenceIds(name, Ragged(ids.values, offsets_of(lengths), faults), is_target)

    def _starting_with(self, first: SequenceIds) -> Measurements:
        measurements = Measurements.of(first.ids)
        measurements.sequences[0] = first
        measurements.fault(first.ids.faults)
        overhead = sum(self._frame) + self._pair_separators + self.builder.appends_eos
        measurements.flag(first.ids.lengths <= overhead, Flag.EMPTY)
        self._flag_double_bos(measurements)
        return measurements

    @staticmethod
    def example_of(row: Row, builder: Builder) -> Example:
        """A row that cannot be built becomes an empty example that carries the fault."""
        try:
            return builder.build(row)
        except RowFault as fault:
            return Example(("",), flags=_FAULT_FLAGS[type(fault)], detail=str(fault))

    def build(self, batch: Batch) -> list[Example]:
        examples = []
        for row in batch.rows(self.layout.names):
            row = unpack_json(row, self.layout) if self.layout.json_columns else row
            example = self.example_of(row, self.builder)
            if self.layout.conversational and not example.is_plain_chat and any(map(holds_media, row.values())):
                example = example._replace(flags=example.flags | Flag.MEDIA)
            examples.append(example)
        return examples

    @cached_property
    def _frame(self) -> tuple[int, int]:
        before, after = self.engine.frame if self.adds_special else ([], [])
        return len(before), len(after)

    @cached_property
    def _pair_separators(self) -> int:
        return len(self.engine.encode([("", "")])[0]) - sum(self._frame) if self.builder.is_pair else 0

    def _flag_odd_tokens(self, measurements: Measurements, ids: Ragged, control_too: bool = True) -> None:
        spec = self.engine.spec
        if spec.unknown_id is not None:
            measurements.flag(ids.rows_of(places_of_ids(ids.values, [spec.unknown_id])), Flag.UNKNOWN_TOKENS)
        if not control_too:
            return
        # A text may well begin with its own BOS and end with its own EOS.
        positions = places_of_ids(ids.values, spec.control_tokens.values())
        special, rows, values = spec.special_ids, ids.rows_of(positions), ids.values[positions]
        from_start = positions - ids.offsets[rows] - self._frame[0]
        from_end = ids.offsets[rows + 1] - 1 - positions - self._frame[1]
        inside = from_start >= (values == special.get("bos", -1))
        inside &= from_end >= (values == special.get("eos", -1))
        measurements.flag(np.bincount(rows[inside], minlength=len(ids)) > self._pair_separators, Flag.SPECIAL_IN_TEXT)

    def _supervise_after_prompt(self, measurements: Measurements, examples: list[Example]) -> None:
        """As TRL does it: the answer starts where the prompt's own ids and the whole example's part."""
        prompts = self.engine.encode([example.prompt or "" for example in examples], self.adds_special)
        measurements.fault(prompts.faults)
        rows = np.arange(len(examples))
        starts = np.min([sequence.ids.common_prefix(prompts) for sequence in measurements.sequences], axis=0)
        measurements.supervise(Runs(rows, starts, measurements.ids.lengths), self.bounds.causal)
        for sequence in measurements.sequences[1:]:
            sequence.runs = Runs(rows, starts, sequence.ids.lengths)
            longest = measurements.columns["length"]
            measurements.columns |= {"answer_end": longest, "longest_answer": longest - starts}


def _answer_runs(engine: Engine, ids: Ragged, examples: list[Example]) -> Runs:
    """From the characters of each answer to every token that overlaps them, with no offsets from the tokenizer."""
    found = [(row, *span) for row, e in enumerate(examples) if row not in ids.faults for span in e.answers or ()]
    rows, first, last = np.array(found, np.int64).reshape(-1, 3).T
    ends = offsets_of(engine.widths(ids.values))
    origins = ends[ids.offsets]
    starts = np.searchsorted(ends, origins[rows] + first, "right") - 1
    stops = np.searchsorted(ends, origins[rows] + last, "right") - 1
    stops += ends[stops] < origins[rows] + last
    starts, stops = (np.minimum(at - ids.offsets[rows], ids.lengths[rows]) for at in (starts, stops))

    sizes = np.fromiter((len(example.texts[0]) for example in examples), np.int64, len(examples))
    exact = (np.diff(origins) == sizes) & engine.spec.byte_level
    for row in dict.fromkeys(rows[~exact[rows]].tolist()):
        own = slice(*np.searchsorted(rows, [row, row + 1]))
        starts[own], stops[own] = _count_to(engine, str(examples[row].texts[0]), examples[row].answers or [], ids[row])
    return Runs(rows, starts, stops)


def _count_to(engine: Engine, text: str, spans: list[Span], ids: Ints) -> tuple[Ints, Ints]:
    """For tokenizers whose tokens do not spell out the text: encodes the stretches between the marks.

    Each stretch is counted with and without a little of the text before it, which cancels whatever the
    tokenizer does at the start of a text, and keeps the work in proportion to the length.
    """
    marks = [0, *(mark for span in spans for mark in span), len(text)]
    leads = [max(0, start - _CONTEXT_CHARACTERS) for start in marks[:-1]]
    stretches = [text[lead:stop] for lead, (_, stop) in zip(leads, pairwise(marks), strict=True)]
    contexts = [text[lead:start] for lead, start in zip(leads, marks, strict=False)]
    longer, shorter = engine.encode(stretches, False), engine.encode(contexts, False)
    counts = (longer.lengths - shorter.lengths).cumsum()
    # Where the last token before a mark merges with what follows, it belongs to the answer.
    merged = shorter.lengths - longer.common_prefix(shorter)
    starts, stops = counts[:-1:2] - merged[1::2], counts[1::2]
    return np.clip(starts, 0, len(ids)), np.clip(stops, 0, len(ids))

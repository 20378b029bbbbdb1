"""Measures every shape that needs the tokenizer."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import pairwise

import numpy as np

from audit.core.arrays import Ints, Ragged
from audit.core.errors import EmptyRow, RowFault, TemplateFault
from audit.core.quoting import any_of
from audit.core.records import Bounds, Flag, Layout, Span
from audit.formats.base import Batch
from audit.measure.base import Measurements, Measurer, Runs
from audit.shapes.base import Example, Formatting, unpack_json
from audit.shapes.messages import holds_media
from audit.shapes.registry import shape_for
from audit.tokenizing.engine import Engine

_CONTROL, _UNKNOWN = 1, 2
_CONTEXT_CHARACTERS = 48
_FAULT_FLAGS = {EmptyRow: Flag.EMPTY, TemplateFault: Flag.TEMPLATE_ERROR, RowFault: Flag.UNREADABLE}


class TextMeasurer(Measurer):
    engine: Engine

    def __init__(self, layout: Layout, bounds: Bounds, engine: Engine, formatting: Formatting) -> None:
        super().__init__(layout, bounds, engine)
        self.shape = shape_for(layout, formatting)
        self.adds_special = not layout.conversational  # A chat template writes its own.
        self._is_pair = "text_pair" in layout.columns
        self._is_text = layout.shape in ("text", "classification") and not layout.template
        self._appends_eos = self._is_text and not self._is_pair and formatting.add_eos

    def _measure(self, batch: Batch) -> Measurements:
        if self._is_text and not self._is_pair:
            texts = batch.values(self.layout.columns["text"])
            if set(map(type, texts)) == {str}:
                # The common case builds no object for each row.
                texts = list(map(self.shape.with_eos, texts)) if self._appends_eos else texts
                measurements = Measurements.of(self.engine.encode(texts))
                self._review_ids(measurements)
                return measurements

        examples = self.build(batch)
        measurements = Measurements.of(self.engine.encode([example.text for example in examples], self.adds_special))
        measurements.examples = examples
        measurements.columns["flags"] = np.fromiter((example.flags for example in examples), np.int64, len(examples))
        measurements.details = {row: example.detail for row, example in enumerate(examples) if example.detail}
        self._review_ids(measurements)
        if self.layout.shape == "chat":
            measurements.supervise(self._answer_runs(measurements, examples), self.bounds.causal)
        elif "target" in self.layout.columns:
            self._add_target(measurements, examples)
        elif self.layout.shape in ("completion", "kto", "preference"):
            self._add_answers(measurements, examples)
        if self._is_pair and self.engine.spec.feeds_type_ids:
            measurements.columns["max_type_id"] = np.full(len(examples), self._pair_type_id)
        return measurements

    def build(self, batch: Batch) -> list[Example]:
        """A row that cannot be built becomes an empty example that carries the fault."""
        examples = []
        for row in batch.rows(self.layout.names):
            row = unpack_json(row, self.layout) if self.layout.json_columns else row
            try:
                example = self.shape.build(row)
            except RowFault as fault:
                example = Example("", flags=_FAULT_FLAGS[type(fault)], detail=str(fault))
            if self.layout.conversational and any(map(holds_media, row.values())):
                example = example._replace(flags=example.flags | Flag.MEDIA)
            examples.append(example)
        return examples

    @cached_property
    def _frame(self) -> tuple[int, int]:
        before, after = self.engine.frame if self.adds_special else ([], [])
        return len(before), len(after)

    @cached_property
    def _pair_separators(self) -> int:
        return len(self.engine.encode([("", "")])[0]) - sum(self._frame) if self._is_pair else 0

    @cached_property
    def _pair_type_id(self) -> int:
        return max(self.engine.type_ids([("a", "b")])[0], default=0)

    @cached_property
    def _token_kinds(self) -> Ints:
        spec = self.engine.spec
        kinds = np.zeros(spec.size, np.uint8)
        kinds[list(spec.control_tokens.values())] = _CONTROL
        if spec.unknown_id is not None:
            kinds[spec.unknown_id] = _UNKNOWN
        return kinds

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        tokens = [] if self.engine.spec.split_special_tokens else self.engine.spec.control_tokens
        return re.compile(any_of(tokens))

    def _review_ids(self, measurements: Measurements) -> None:
        ids = measurements.ids
        measurements.fault(ids.faults)
        overhead = sum(self._frame) + self._pair_separators + self._appends_eos
        measurements.flag(ids.lengths <= overhead, Flag.EMPTY)
        self._flag_double_bos(measurements)
        self._flag_odd_tokens(measurements, ids)

    def _flag_odd_tokens(self, measurements: Measurements, ids: Ragged) -> None:
        kinds = self._token_kinds.take(ids.values)
        positions = np.flatnonzero(kinds.view(bool))
        rows, kinds = ids.rows_of(positions), kinds[positions]
        measurements.flag(rows[kinds == _UNKNOWN], Flag.UNKNOWN_TOKENS)
        if measurements.examples and (self.layout.conversational or self.layout.template):
            search = self.control_pattern.search
            marked = [row for row, example in enumerate(measurements.examples) if search(example.own_text)]
            measurements.flag(np.array(marked, np.int64), Flag.SPECIAL_IN_TEXT)
            return
        # A text may well begin with its own BOS and end with its own EOS.
        special, values = self.engine.spec.special_ids, ids.values[positions]
        from_start = positions - ids.offsets[rows] - self._frame[0]
        from_end = ids.offsets[rows + 1] - 1 - positions - self._frame[1]
        inside = (kinds == _CONTROL) & (from_start >= (values == special.get("bos", -1)))
        inside &= from_end >= (values == special.get("eos", -1))
        measurements.flag(np.bincount(rows[inside], minlength=len(ids)) > self._pair_separators, Flag.SPECIAL_IN_TEXT)

    def _encode(self, measurements: Measurements, texts: list[str | None]) -> Ragged:
        ids = self.engine.encode([text or "" for text in texts], self.adds_special)
        measurements.fault(ids.faults)
        return ids

    def _add_target(self, measurements: Measurements, examples: list[Example]) -> None:
        target = self._encode(measurements, [example.target for example in examples])
        measurements.add_target(target)
        measurements.columns["supervised_tokens"] = target.lengths
        measurements.flag(target.lengths <= sum(self._frame), Flag.EMPTY_ANSWER)
        self._flag_odd_tokens(measurements, target)

    def _add_answers(self, measurements: Measurements, examples: list[Example]) -> None:
        """As TRL does it: the answer starts where the prompt's own ids and the whole example's part."""
        ids, columns = measurements.ids, measurements.columns
        prompts = self._encode(measurements, [example.prompt for example in examples])
        starts = ids.common_prefix(prompts)
        if self.layout.shape != "preference":
            measurements.supervise(Runs(np.arange(len(ids)), starts, ids.lengths), self.bounds.causal)
            return
        rejected = measurements.second = self._encode(measurements, [example.rejected for example in examples])
        self._flag_odd_tokens(measurements, rejected)
        starts = np.minimum(starts, rejected.common_prefix(prompts))
        measurements.supervise(Runs(np.arange(len(ids)), starts, ids.lengths), self.bounds.causal)
        longest, divergence = np.maximum(ids.lengths, rejected.lengths), ids.common_prefix(rejected)
        measurements.flag(divergence == longest, Flag.SAME_SIDES)
        columns |= {
            "length": longest,
            "answer_end": longest,
            "longest_answer": longest - starts,
            "chosen_length": ids.lengths,
            "rejected_length": rejected.lengths,
            "divergence": divergence,
            "min_id": np.minimum(columns["min_id"], rejected.reduce(np.minimum)),
            "max_id": np.maximum(columns["max_id"], rejected.reduce(np.maximum)),
        }

    def _answer_runs(self, measurements: Measurements, examples: list[Example]) -> Runs:
        """From the characters of each answer to every token that overlaps them."""
        ids = measurements.ids
        found = [(row, *span) for row, e in enumerate(examples) if row not in ids.faults for span in e.answers or ()]
        rows, first, last = np.array(found, np.int64).reshape(-1, 3).T
        ends = np.append(0, self.engine.widths(ids.values).cumsum())
        origins = ends[ids.offsets]
        starts = np.searchsorted(ends, origins[rows] + first, "right") - 1
        stops = np.searchsorted(ends, origins[rows] + last, "right") - 1
        stops += ends[stops] < origins[rows] + last
        starts, stops = (np.minimum(at - ids.offsets[rows], ids.lengths[rows]) for at in (starts, stops))

        sizes = np.fromiter((len(example.text) for example in examples), np.int64, len(examples))
        exact = (np.diff(origins) == sizes) & self.engine.spec.byte_level
        for row in dict.fromkeys(rows[~exact[rows]].tolist()):
            own = slice(*np.searchsorted(rows, [row, row + 1]))
            starts[own], stops[own] = self._count_to(str(examples[row].text), examples[row].answers or [], ids[row])
        return Runs(rows, starts, stops)

    def _count_to(self, text: str, spans: list[Span], ids: Ints) -> tuple[Ints, Ints]:
        """For tokenizers whose tokens do not spell out the text: encodes the stretches between the marks.

        Each stretch is counted with and without a little of the text before it, which cancels whatever the
        tokenizer does at the start of a text, and keeps the work in proportion to the length.
        """
        marks = [0, *(mark for span in spans for mark in span), len(text)]
        leads = [max(0, start - _CONTEXT_CHARACTERS) for start in marks[:-1]]
        stretches = [text[lead:stop] for lead, (_, stop) in zip(leads, pairwise(marks), strict=True)]
        contexts = [text[lead:start] for lead, start in zip(leads, marks, strict=False)]
        longer, shorter = self.engine.encode(stretches, False), self.engine.encode(contexts, False)
        counts = (longer.lengths - shorter.lengths).cumsum()
        # Where the last token before a mark merges with what follows, it belongs to the answer.
        merged = shorter.lengths - longer.common_prefix(shorter)
        starts, stops = counts[:-1:2] - merged[1::2], counts[1::2]
        return np.clip(starts, 0, len(ids)), np.clip(stops, 0, len(ids))

"""Repairs stored token ids, with every parallel column kept in step."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise, takewhile
from typing import Any

from audit.core.quoting import counted
from audit.core.records import ANSWER_POSITIONS, IGNORED_LABEL, Bounds, Layout, Row, Span
from audit.core.settings import FixSettings
from audit.repair.base import (
    ANSWER_TOO_LONG,
    Kept,
    Outcome,
    Output,
    Reason,
    RowVerdict,
    Steps,
    set_aside,
    smallest_tail,
    still_broken,
)
from audit.tokenizing.engine import Engine

_WINDOWS_AT_ONCE = 512
_NOTHING_SUPERVISED = Reason("no supervised token is left after the cut", "Raise the limit, or try the other --side.")


@dataclass(frozen=True)
class Windows:
    layout: Layout
    bounds: Bounds
    engine: Engine | None
    chunk: bool
    settings: FixSettings

    def repair(self, row: Row, verdict: RowVerdict) -> Steps[Outcome]:
        cuts_target = verdict.target_excess > self._target_padding(row)
        if cuts_target and not self.settings.cut_answers:
            return set_aside(ANSWER_TOO_LONG)
        if verdict.target_excess > 0:
            row = self._with_target_cut(row, verdict.target_length - verdict.target_excess)
        column = self.layout.columns["input_ids"]
        ids, limit = row[column], verdict.limit
        first, stop = self._without_padding(row) if len(ids) > limit else (0, len(ids))
        before, after = self._frame(ids[first:stop])
        room = limit - before - after - sum(map(len, self._missing_marks(ids)))
        if room <= self.settings.overlap:
            return set_aside(Reason("the limit leaves no room between the framing tokens"))
        head, body, tail = (first, first + before), (first + before, stop - after), (stop - after, stop)

        spans = self._spans(body, room, limit)
        useful = [span for span in spans if self._supervised(row, span, before)]
        outputs = []
        for at in range(0, len(useful), _WINDOWS_AT_ONCE):
            group = useful[at : at + _WINDOWS_AT_ONCE]
            rows = [self._window(row, (head, span, tail)) for span in group]
            for span, window, measured in zip(group, rows, (yield rows), strict=True):
                if not measured.ok:
                    return still_broken(measured)
                outputs.append(Output(window, measured, [Kept(column, "tokens", *span)]))
        return self._outcome(row, body, spans, outputs, cuts_target)

    def _missing_marks(self, ids: list[int]) -> tuple[list[int], list[int]]:
        """A shard's first document may lack the id that opens one, and its last the terminator. Each chunk needs it."""
        opening, closing = self.layout.stream.opener, self.layout.stream.terminator
        before = [opening] if opening is not None and ids[0] != opening else []
        return before, [closing] if closing is not None and ids[-1] != closing else []

    def _outcome(self, row: Row, body: Span, spans: list[Span], outputs: list[Output], cuts_target: bool) -> Outcome:
        column = self.layout.columns["input_ids"]
        if not outputs:
            return set_aside(_NOTHING_SUPERVISED)
        if len(spans) > 1:
            idle = len(spans) - len(outputs)
            note = f"; set aside {counted(idle, 'window')} with nothing supervised" if idle else ""
            return Outcome("chunked", f"split {column}{note}", outputs)
        removed = [(body[0], spans[0][0]), (spans[0][1], body[1])]
        lost = self._has_labels and any(self._supervised(row, span, 1) for span in removed)
        reason = f"shortened {column}{'; supervised tokens were cut' if lost else ''}"
        return Outcome("truncated", reason, outputs, int(lost or cuts_target))

    def _spans(self, body: Span, room: int, limit: int) -> list[Span]:
        start, stop = body
        if not self.chunk or stop - start <= room:
            keeps_start = self.settings.side == "right" or self._answer_columns  # The question comes first.
            return [(start, min(stop, start + room)) if keeps_start else (max(start, stop - room), stop)]
        spans: list[Span] = []
        while start + room < stop:
            end = start + room
            if (earlier := stop - smallest_tail(limit)) < end and earlier - start > max(
                self.settings.overlap, room // 2
            ):
                end = earlier
            spans.append((start, end))
            start = end - self.settings.overlap
        return [*spans, (start, stop)]

    def _without_padding(self, row: Row) -> Span:
        roles = self.layout.columns
        ids = row[roles["input_ids"]]
        special = self.engine.spec.special_ids if self.engine else {}
        pad = special.get("pad") if special.get("pad") not in (special.get("eos"), special.get("bos")) else None
        has_mask = "attention_mask" in roles
        real = list(map(bool, row[roles["attention_mask"]])) if has_mask else [value != pad for value in ids]
        margins = (real.index(True), real[::-1].index(True)) if True in real else (0, 0)
        # Without a mask, it takes a run of pad ids to be sure of padding.
        before, after = (size if has_mask or size > 1 else 0 for size in margins)
        return before, len(ids) - after

    def _target_padding(self, row: Row) -> int:
        target = row.get(self.layout.columns.get("target_ids", "")) or ()
        return len(list(takewhile(lambda label: label == IGNORED_LABEL, reversed(target))))

    @property
    def _answer_columns(self) -> list[str]:
        """Extractive question answering marks its answer by positions in the row."""
        return [self.layout.columns[role] for role in ANSWER_POSITIONS if role in self.layout.columns]

    def _frame(self, ids: list[int]) -> tuple[int, int]:
        """How many special tokens open and close this row."""
        special = self.engine.spec.special_ids if self.engine else {}
        opening, closing = self.engine.frame if self.engine else ([], [])
        values = [abs(value) for value in ids[:8] + ids[-8:]]
        openers, closers = [opening, [special.get("bos", -1)]], [closing, [special.get("eos", -1)]]
        if self.layout.stream.terminator is not None:
            # A terminator at the start would read back as a document of its own.
            openers = [option for option in openers if self.layout.stream.terminator not in option]
            closers = [[self.layout.stream.terminator]]
        if self.layout.stream.opener is not None:
            openers = [[self.layout.stream.opener]]
        before = next((len(option) for option in openers if option and values[: len(option)] == option), 0)
        after = next((len(option) for option in closers if option and values[-len(option) :] == option), 0)
        return (before, after) if before + after < len(ids) else (0, 0)

    @property
    def _has_labels(self) -> bool:
        return self.layout.stream.is_signed or bool(
            self.layout.columns.keys() & {"labels", "completion_mask", "assistant_masks"}
        )

    def _supervised(self, row: Row, span: Span, before: int) -> bool:
        """Whether the span itself has a loss. A repeated EOS does not make a window worth training on."""
        roles = self.layout.columns
        shifts = self.bounds.causal and not self.bounds.labels_are_classes and not before
        part = slice(span[0] + (shifts and self._has_labels), span[1])
        if self._answer_columns:
            return all(type(row[column]) is int and row[column] < span[1] for column in self._answer_columns)
        if "labels" in roles:
            labels = row[roles["labels"]][part]
            return bool(labels.count(IGNORED_LABEL) < len(labels))
        if self.layout.stream.is_signed:
            return bool(max(row[roles["input_ids"]][part], default=-1) >= 0)
        masks = [row[roles[role]][part] for role in ("completion_mask", "assistant_masks") if role in roles]
        return any(map(all, zip(*masks, strict=True))) if masks else True

    def _window(self, row: Row, parts: tuple[Span, ...]) -> Row:
        roles = self.layout.columns
        window = dict(row)
        for column in (roles["input_ids"], *self.layout.parallel):
            values: list[Any] = []
            for start, stop in parts:
                values += row[column][start:stop]
            window[column] = values
        opening, closing = self._missing_marks(row[roles["input_ids"]])
        window[roles["input_ids"]] = opening + window[roles["input_ids"]] + closing
        if column := roles.get("position_ids", ""):
            # Positions count from the row's own first one again, and keep the resets of a packed row.
            origin = row[column][parts[0][0]]
            window[column] = list(map(min, window[column], range(origin, origin + len(window[column]))))
        for column in self._answer_columns if parts[0][0] else ():
            window[column] = max(row[column] - parts[0][0], 0)
        size = len(window[roles["input_ids"]])
        if row.get(column := roles.get("length", "")) == len(row[roles["input_ids"]]):
            window[column] = size
        if isinstance(packed := row.get(column := roles.get("seq_lengths", "")), list):
            head, (start, stop), _ = parts
            inside = [end - start + head[1] - head[0] for end in accumulate(packed) if start < end < stop]
            window[column] = [end - begin for begin, end in pairwise([0, *inside, size])]
        return window

    def _with_target_cut(self, row: Row, most: int) -> Row:
        roles = self.layout.columns
        cut = dict(row)
        if column := roles.get("decoder_input_ids"):
            cut[column] = row[column][:most]
        if column := roles.get("target_ids"):
            target = row[column][: max(most, len(row[column]) - self._target_padding(row))]
            after = self._frame(target)[1]
            cut[column] = target[: most - after] + target[len(target) - after :] if len(target) > most else target
        return cut

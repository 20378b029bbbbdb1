"""Adds a row's media, of whatever kind, to whatever measures its text: each is expanded to its real tokens."""

import copy
import re
from bisect import bisect
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from audit.core.measurements import Measurements
from audit.core.plain_turns import PlainTurns
from audit.core.quoting import any_of, counted
from audit.core.records import Flag, Json, Message, Row, Span
from audit.formats.base import Batch, RowBatch
from audit.measure.asked_media import AskedMediaMeasurer
from audit.measure.attachments import Attachment, MediaReader
from audit.measure.base import Measurer
from audit.measure.texts import TextMeasurer
from audit.media.base import Medium
from audit.media.faults import MediaFault, Unchecked
from audit.media.placement import ChatMedium, parts_in
from audit.shapes.builder import Example, Renderer
from audit.shapes.cells import unpack_json


@dataclass
class RowMedia:
    listed: list[Attachment]  # in columns of their own
    own: list[Attachment]  # in the messages
    mismatch: str | None = None
    fault: MediaFault | None = None  # of no single attachment
    shown: list[Attachment] = field(default_factory=list)  # those of each medium in the order of the rendered text
    through_last: str = ""  # that text, to the end of its last attachment

    @property
    def attachments(self) -> list[Attachment]:
        return [*self.listed, *self.own]


@dataclass
class ExpandingChat:
    """Renders as the template does, and then replaces the placeholders of one row as the processor does."""

    chat: Renderer
    row: RowMedia
    media: list[ChatMedium[Any, Any]]
    marked: list[ChatMedium[Any, Any]]  # those whose mark in a string is more than text
    may_be_copies: bool  # whether a column may repeat what the messages hold

    def render(self, messages: list[Message], variables: Json, prompt: bool = False) -> str:
        return self._expanded(self.chat.render(self._placed(messages), variables, prompt), [])[0]

    def render_with_answers(
        self, messages: list[Message], variables: Json, plain: PlainTurns | None = None
    ) -> tuple[str, list[Span]]:
        return self._expanded(*self.chat.render_with_answers(self._placed(messages), variables))

    def _placed(self, messages: list[Message]) -> list[Message]:
        row = self.row
        requests = (at for at, own in enumerate(messages) if own["role"] == "user" and type(own.get("content")) is str)
        opening = next(requests, None)
        row.shown = []
        for medium in self.media:
            listed, own = _of(medium, row.listed), _of(medium, row.own)
            messages, slots = medium.place(messages, len(listed), opening, medium in self.marked)
            empty = slots.count(None)
            is_a_copy = self.may_be_copies and not empty and len(slots) == len(listed)
            if empty != len(listed) and not is_a_copy:
                row.mismatch = f"{counted(empty, 'placeholder')} for {counted(len(listed), medium.noun)}"
            waiting = iter(listed)
            for slot in slots:
                candidates = waiting if slot is None else (each for each in own if each.item == slot)
                row.shown.append(next(candidates, Attachment(medium, None)))
        return messages

    def _expanded(self, text: str, spans: list[Span]) -> tuple[str, list[Span]]:
        row = self.row
        if row.mismatch or not row.shown or any(each.expansion is None for each in row.shown):
            return text, spans
        after_last = len(text)
        for medium in (medium for medium in self.media if _of(medium, row.shown)):
            expansions = [each.expansion or "" for each in _of(medium, row.shown)]
            *leads, rest = text.split(medium.placeholder)
            if len(leads) != len(expansions):
                given = counted(len(expansions), medium.noun)
                row.mismatch = f"the rendered text has {len(leads):,} {medium.placeholder} for {given}"
                return text, spans
            if len(expansions) > 1 and not medium.expands_each_alone:
                row.fault = Unchecked(
                    f"this processor treats several {medium.noun}s otherwise than one, so the count may be off"
                )
            text = "".join(lead + own for lead, own in zip(leads, expansions, strict=True)) + rest
            # A span moves by as much as the placeholders before it have grown.
            ends = list(accumulate(len(lead) + len(medium.placeholder) for lead in leads))
            growth = list(accumulate((len(own) - len(medium.placeholder) for own in expansions), initial=0))
            spans = [(start + growth[bisect(ends, start)], stop + growth[bisect(ends, stop)]) for start, stop in spans]
            after_last = min(after_last, len(rest))
        row.through_last = text[: len(text) - after_last]
        return text, spans


def _of(medium: Medium[Any, Any], attachments: list[Attachment]) -> list[Attachment]:
    return [each for each in attachments if each.medium is medium]


def with_media(measurer: Measurer) -> Measurer:
    if measurer.layout.media_setup is None or not (measurer.asks_trainer or isinstance(measurer, TextMeasurer)):
        return measurer
    # A trainer may have a measurer of its own, whose ways must stay.
    reader = AskedMediaMeasurer if measurer.asks_trainer else MediaMeasurer
    measurer.__class__ = type(reader.__name__, (reader, type(measurer)), {})
    return measurer


class MediaMeasurer(MediaReader, TextMeasurer):
    _built: list[RowMedia | None]  # for the rows of the batch that was built last

    @cached_property
    def placeholder_pattern(self) -> re.Pattern[str] | None:  # type: ignore[override]
        marks = [medium.mark for medium in self._placed if medium in self._columns]
        return re.compile(any_of(marks)) if marks else None

    def _measure(self, batch: Batch) -> Measurements:
        measurements = super()._measure(batch)
        rows = {row: media for row, media in enumerate(self._built) if media}
        if self._placed:
            files, tokens, ends = np.zeros((3, batch.size), np.int64)
            measurements.columns |= {"media_files": files, "media_tokens": tokens, "media_end": ends}
            ends[list(rows)] = self.engine.encode([media.through_last for media in rows.values()], False).lengths
            tokens_of = self._tokens_of([each for media in rows.values() for each in media.shown])
            for row, media in rows.items():
                files[row] = len(media.shown)
                tokens[row] = sum(tokens_of[each.expansion or ""] for each in media.shown) if media.through_last else 0
        for row, media in rows.items():
            for each in (each for each in media.attachments if not each.fault):
                try:
                    each.medium.judge(each.extent, measurements.ids[row])
                except MediaFault as fault:
                    each.fault = fault
            self._note_faults(measurements, row, [*(each.fault for each in media.attachments), media.fault])
            if media.mismatch:
                measurements.fault_of_media(row, Flag.MEDIA_MISMATCH, media.mismatch)
        self._note_sightings(measurements)
        return measurements

    def _tokens_of(self, attachments: list[Attachment]) -> dict[str, int]:
        texts = list({each.expansion or "" for each in attachments} | {""})
        return dict(zip(texts, self.engine.encode(texts, False).lengths.tolist(), strict=True))

    def build(self, batch: Batch) -> list[Example]:
        rows = [unpack_json(row, self.layout) for row in batch.rows(self.layout.names)]
        self._built = list(map(self._media_of, rows))
        for medium in self._placed:
            self._note_late_columns(medium, batch)
            self._expand(medium)
        return [self._example(row, media) for row, media in zip(rows, self._built, strict=True)]

    def _media_of(self, row: Row) -> RowMedia | None:
        """None for a row of a dataset that is only text, which is rendered as it is stored."""
        parts = (part for name in self._may_hold_messages for part in parts_in(row.get(name)))
        if not self._columns and all(part.get("type") == "text" for part in parts):
            return None
        media = RowMedia(self._listed_in(row), self._held_in(row))
        if self._holds_other_parts(row):
            media.fault = Unchecked("it holds audio or another kind of part, whose tokens are not counted")
        return media

    def _note_late_columns(self, medium: ChatMedium[Any, Any], batch: Batch) -> None:
        known = {*self.layout.names, *self.layout.unused.media}
        late = {medium.role, medium.noun}.intersection(batch.column_names()) - known
        for name in late if "." not in self._columns.get(medium, "") else ():
            fault = Unchecked(f"only late rows have the column {name}: give it to the first row too")
            for row, cell in enumerate(batch.values(name)):
                if items := medium.items(cell):
                    self._built[row] = RowMedia([Attachment(medium, item, fault=fault) for item in items], [])

    def _expand(self, medium: ChatMedium[Any, Any]) -> None:
        attachments = (each for media in self._built if media for each in media.attachments)
        sized = [each for each in attachments if each.medium is medium and not each.fault]
        medium.expect([each.extent for each in sized])
        for attachment in sized:
            try:
                attachment.expansion = medium.expansion(attachment.extent)
            except MediaFault as fault:
                attachment.fault = fault

    def _example(self, row: Row, media: RowMedia | None) -> Example:
        if media is None or not self._placed:
            return self.example_of(row, self.builder)
        builder = copy.copy(self.builder)
        assert builder.formatting.chat
        listing = {*self._columns, *(each.medium for each in media.listed)}
        reads_marks = not self._setup.fills_only_parts
        marked = [medium for medium in self._placed if medium in listing and reads_marks]
        chat = ExpandingChat(builder.formatting.chat, media, self._placed, marked, reads_marks)
        builder.formatting = replace(builder.formatting, chat=chat)
        example = self.example_of(row, builder)
        for medium in marked:
            example = example._replace(own_text=example.own_text.replace(medium.mark, ""))
        return example

    def last_turn_with_media(self, row: Row, column: str) -> int | None:
        turns = row[column] if isinstance(row[column], list) else []
        if not self._columns and not any(medium.held_in(turns) for medium in self._placed):
            return None
        messages = [(at, turn) for at, turn in enumerate(turns) if isinstance(turn, dict)]
        shown = [at for at, turn in messages if any(medium.is_shown_in(turn) for medium in self._placed)]
        return shown[-1] if shown else 0 if any(map(row.get, self._columns.values())) else None

    def describe_media(self, row: Row) -> list[str]:
        self.build(RowBatch([row]))
        attachments = self._built[0].attachments if self._built[0] else []
        tokens = self._tokens_of(attachments)
        return [each.describe(tokens) for each in attachments]

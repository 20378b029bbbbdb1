"""Measures chats as a vision model is fed them: with each image expanded to its real tokens."""

from __future__ import annotations

import copy
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from audit.core.measurements import Measurements
from audit.core.plain_turns import PlainTurns
from audit.core.quoting import counted
from audit.core.records import Bounds, Flag, Json, Layout, Message, Row, Span
from audit.formats.base import Batch, RowBatch
from audit.measure.texts import TextMeasurer
from audit.media.faults import Broken, MediaFault, NotSetUp, Unchecked
from audit.media.images import Size, read_image
from audit.media.placement import MARK, holds_other_media, own_images, parts_in, place_images, shows_image
from audit.media.processor import Processor
from audit.media.sources import Shelf, items_in, source_of
from audit.shapes.builder import Builder, Example, Renderer
from audit.shapes.cells import unpack_json
from audit.shapes.detection.roles import IMAGES
from audit.tokenizing.engine import Engine

_NO_PROCESSOR = "no processor is at hand: pass --python with the interpreter of your training environment"


@dataclass
class _Image:
    cell: Any
    name: str = "an image"
    size: Size | None = None
    fault: MediaFault | None = None
    expansion: str | None = None


@dataclass
class _RowImages:
    listed: list[_Image]  # in the images column
    own: list[_Image]  # in the messages
    may_be_copies: bool = True  # whether the column may repeat what the messages hold
    mismatch: str | None = None
    fault: MediaFault | None = None  # of no single image
    shown: list[_Image] = field(default_factory=list)  # in the order of the rendered text
    through_last: str = ""  # that text, to the end of its last image


class _ExpandingChat:
    """Renders as the template does, and then replaces the placeholders of one row as the processor does."""

    def __init__(self, chat: Renderer, images: _RowImages, processor: Processor | None, reads_marks: bool) -> None:
        self._chat, self._images, self._processor, self._reads_marks = chat, images, processor, reads_marks

    def copies_all(self, roles: tuple[str, ...]) -> bool:
        return False  # A placeholder in a message is replaced.

    @property
    def shows_tools(self) -> bool:
        return self._chat.shows_tools

    def render(self, messages: list[Message], variables: Json, prompt: bool = False) -> str:
        return self._expanded(self._chat.render(self._placed(messages), variables, prompt), [])[0]

    def render_with_answers(
        self, messages: list[Message], variables: Json, plain: PlainTurns | None = None
    ) -> tuple[str, list[Span]]:
        return self._expanded(*self._chat.render_with_answers(self._placed(messages), variables))

    def _placed(self, messages: list[Message]) -> list[Message]:
        images = self._images
        placed, slots = place_images(messages, len(images.listed), self._reads_marks)
        empty = slots.count(None)
        is_a_copy = images.may_be_copies and not empty and len(slots) == len(images.listed)
        if empty != len(images.listed) and not is_a_copy:
            images.mismatch = f"{counted(empty, 'placeholder')} for {counted(len(images.listed), 'image')}"
        waiting = iter(images.listed)
        images.shown = [
            next(waiting if slot is None else (own for own in images.own if own.cell == slot), _Image(None))
            for slot in slots
        ]
        return placed

    def _expanded(self, text: str, spans: list[Span]) -> tuple[str, list[Span]]:
        images = self._images
        expansions = [image.expansion for image in images.shown if image.expansion is not None]
        if images.mismatch or self._processor is None or not expansions or len(expansions) < len(images.shown):
            return text, spans
        placeholder = self._processor.placeholder
        *leads, rest = text.split(placeholder)
        if len(leads) != len(expansions):
            images.mismatch = (
                f"the rendered text has {len(leads):,} {placeholder} for {counted(len(expansions), 'image')}"
            )
            return text, spans
        if len(expansions) > 1 and not self._processor.expands_each_alone:
            images.fault = Unchecked("this processor treats several images otherwise than one, so the count may be off")
        images.through_last = "".join(lead + own for lead, own in zip(leads, expansions, strict=True))
        ends = np.cumsum([len(lead) + len(placeholder) for lead in leads])
        growth = np.cumsum([0, *(len(own) - len(placeholder) for own in expansions)])

        def moved(at: int) -> int:
            return at + int(growth[np.searchsorted(ends, at, "right")])

        return images.through_last + rest, [(moved(start), moved(stop)) for start, stop in spans]


class ImageMeasurer(TextMeasurer):
    counts_images = True

    def __init__(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> None:
        super().__init__(layout, bounds, engine, builder)
        assert layout.media_setup
        self._column = layout.columns.get(IMAGES.name)
        self._only_parts = layout.media_setup.fills_only_parts
        self._shelf = Shelf(layout.media_setup, read_image)
        spec = layout.media_setup.processor
        self._processor = Processor(spec) if spec else None
        self._built: list[_RowImages | None] = []  # for the rows of the batch that was built last
        self.placeholder_pattern = re.compile(MARK) if self._column else None

    def _measure(self, batch: Batch) -> Measurements:
        measurements = super()._measure(batch)
        pictured = {row: images for row, images in enumerate(self._built) if images}
        for name in ("media_files", "media_tokens", "media_end"):
            measurements.columns[name] = np.zeros(batch.size, np.int64)
        if pictured:
            self._count(measurements, pictured)
        for row, images in pictured.items():
            faults = list(filter(None, [*(image.fault for image in (*images.listed, *images.own)), images.fault]))
            # The gravest comes last, so its detail stays.
            for fault in sorted(faults, key=lambda fault: isinstance(fault, Broken)):
                measurements.fault_of_media(row, fault.flag, str(fault), isinstance(fault, NotSetUp))
            if images.mismatch:
                measurements.fault_of_media(row, Flag.MEDIA_MISMATCH, images.mismatch)
        measurements.sightings = self._shelf.take_sightings()
        return measurements

    def _count(self, measurements: Measurements, pictured: dict[int, _RowImages]) -> None:
        rows, columns = list(pictured), measurements.columns
        columns["media_files"][rows] = [len(images.shown) for images in pictured.values()]
        tokens = self._tokens_of([image for images in pictured.values() for image in images.shown])
        columns["media_tokens"][rows] = [
            sum(tokens[image.expansion or ""] for image in images.shown) if images.through_last else 0
            for images in pictured.values()
        ]
        columns["media_end"][rows] = self.engine.encode([own.through_last for own in pictured.values()], False).lengths

    def _tokens_of(self, images: list[_Image]) -> dict[str, int]:
        texts = list({image.expansion or "" for image in images} | {""})
        return dict(zip(texts, self.engine.encode(texts, False).lengths.tolist(), strict=True))

    def build(self, batch: Batch) -> list[Example]:
        rows = [unpack_json(row, self.layout) for row in batch.rows(self.layout.names)]
        self._built = list(map(self._images_of, rows))
        self._note_unread_columns(batch)
        self._expand([image for images in self._built if images for image in (*images.listed, *images.own)])
        return [self._example(row, images) for row, images in zip(rows, self._built, strict=True)]

    def _images_of(self, row: Row) -> _RowImages | None:
        """None for a row of a dataset that is only text, which is rendered as it is stored."""
        others = [value for name, value in row.items() if name != self._column]
        if self._column is None and not any(part.get("type") != "text" for own in others for part in parts_in(own)):
            return None
        listed = items_in(row.get(self._column or ""))
        own = [image for value in others for image in own_images(value)]
        images = _RowImages(list(map(self._read, listed)), list(map(self._read, own)), not self._only_parts)
        if any(map(holds_other_media, others)):
            images.fault = Unchecked("it holds video, audio or another kind of part, whose tokens are not counted")
        return images

    def _note_unread_columns(self, batch: Batch) -> None:
        late = {"images", "image"}.intersection(batch.column_names()) - {*self.layout.names, *self.layout.unused.media}
        for name in late if "." not in (self._column or "") else ():
            fault = Unchecked(f"only late rows have the column {name}: give it to the first row too")
            for row, cell in enumerate(batch.values(name)):
                if items := items_in(cell):
                    self._built[row] = _RowImages([_Image(item, fault=fault) for item in items], [])

    def _read(self, cell: Any) -> _Image:
        image = _Image(cell)
        try:
            source = source_of(cell)
            image.name, image.size = source.name, self._shelf.facts(source)
        except MediaFault as fault:
            image.fault = fault
        return image

    def _expand(self, images: list[_Image]) -> None:
        if self._processor:
            self._processor.learn(image.size for image in images if image.size)
        for image in images:
            if image.size is None:
                continue
            try:
                if self._processor is None:
                    raise Unchecked(_NO_PROCESSOR)
                image.expansion = self._processor.expansion(image.size)
            except MediaFault as fault:
                image.fault = fault

    def _example(self, row: Row, images: _RowImages | None) -> Example:
        if images is None:
            return self.example_of(row, self.builder)
        builder = copy.copy(self.builder)
        assert builder.formatting.chat
        reads_marks = not self._only_parts and (self._column is not None or bool(images.listed))
        chat = _ExpandingChat(builder.formatting.chat, images, self._processor, reads_marks)
        builder.formatting = replace(builder.formatting, chat=chat)
        example = self.example_of(row, builder)
        return example._replace(own_text=example.own_text.replace(MARK, "")) if reads_marks else example

    def last_turn_with_media(self, row: Row, column: str) -> int | None:
        turns = row[column] if isinstance(row[column], list) else []
        shown = [at for at, turn in enumerate(turns) if isinstance(turn, dict) and shows_image(turn)]
        if self._column is None and not own_images(turns):
            return None
        return shown[-1] if shown else 0 if row.get(self._column or "") else None

    def describe_media(self, row: Row) -> list[str]:
        self.build(RowBatch([row]))
        images = [*self._built[0].listed, *self._built[0].own] if self._built[0] else []
        tokens = self._tokens_of(images)
        return [
            f"{image.name}: {image.size.width:,} x {image.size.height:,} pixels, "
            + (counted(tokens[image.expansion], "token") if image.expansion else "tokens not counted")
            if image.size
            else str(image.fault)
            for image in images
        ]

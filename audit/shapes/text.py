"""Plain text: one column, or a pair that the tokenizer joins."""

from __future__ import annotations

from functools import cached_property

from audit.core.records import Layout, Row
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Example, Formatting, Passage
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import (
    LABEL,
    TEXT,
    TEXT_PAIR,
    Role,
)
from audit.shapes.dialogue import Dialogue
from audit.shapes.parts.template import TemplateBuilder
from audit.shapes.parts.written_chat import OPENS_WITH_A_QUESTION, WrittenChats

_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("text_a", "text_b"),
)


class Text(Shape):
    name = "text"
    description = "plain text"
    needs = (TEXT,)
    may_have: tuple[Role, ...] = (TEXT_PAIR,)
    is_easily_mistaken = True

    def find(self, header: Header) -> Found:
        return text_columns(header)

    def suits_template(self, header: Header, fields: Found) -> bool:
        return True

    def template_layout(self, header: Header, fields: Found, template: str) -> Layout:
        return layout_of(self.name, fields, template=template)

    def can_chunk(self, layout: Layout) -> bool:
        return True

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        if layout.template:
            return TemplateBuilder(layout, formatting, ends_with_eos=True)
        return TextBuilder(layout, formatting)


def text_columns(header: Header) -> Found:
    found = header.find(TEXT, TEXT_PAIR)
    if "text" in found or not (header.find(LABEL) or header.request.shape):
        return found
    for names in reversed(_PAIRS):
        first, second = (header.named(name, "text") for name in names)
        if first and second:
            return {"text": first, "text_pair": second}
    return found


class TextBuilder(Builder):
    def __init__(self, layout: Layout, formatting: Formatting) -> None:
        super().__init__(layout, formatting)
        self.is_pair = "text_pair" in self.columns
        self.appends_eos = formatting.add_eos and not self.is_pair
        if not self.is_pair and not layout.paths:
            self.plain_column = self.columns["text"]

    def build(self, row: Row) -> Example:
        text = self.text(row, "text")
        if self.is_pair:
            second = self.text(row, "text_pair")
            return Example(((text, second),), f"{text}\n{second}")
        return Example((self.with_eos(text) if self.appends_eos else text,), text)

    @cached_property
    def _chats(self) -> WrittenChats:
        return WrittenChats(self.formatting.control_tokens)

    @cached_property
    def _questions_and_answers(self) -> WrittenChats:
        return WrittenChats(self.formatting.control_tokens, of_questions=True)

    def _cells(self, row: Row) -> list[Passage]:
        return self.cell_passages(row, {"text": "context", "text_pair": "context"})

    def _chat(self, row: Row) -> tuple[WrittenChats, Passage] | None:
        """The text and its reader, if it is a chat that was already rendered."""
        for cell in [] if self.is_pair else self._cells(row):
            reader = self._questions_and_answers if OPENS_WITH_A_QUESTION(cell.text) else self._chats
            if reader.is_chat(cell.text):
                return reader, cell
        return None

    def passages(self, row: Row) -> list[Passage]:
        if found := self._chat(row):
            reader, chat = found
            return reader.passages(chat)
        return self._cells(row)

    def dialogue(self, row: Row) -> Dialogue | None:
        if found := self._chat(row):
            reader, chat = found
            return reader.dialogue(row, chat, is_prompt=False)
        return None

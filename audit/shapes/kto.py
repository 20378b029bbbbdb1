"""A prompt and an answer, with a label that says whether the answer is wanted."""

from __future__ import annotations

from audit.core.records import Layout
from audit.shapes.builder import Builder, Formatting
from audit.shapes.completion import completion_builder, completion_columns
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import (
    COMPLETION,
    LABEL,
    PROMPT,
)
from audit.shapes.parts.prompt_columns import PROMPT_EXTRAS, PromptedShape, with_prompt_extras


class Kto(PromptedShape):
    name = "kto"
    description = "KTO rows"
    needs = (PROMPT, COMPLETION, LABEL)
    may_have = PROMPT_EXTRAS
    label_is_class = False
    why_no_ids = "preference trainers need the text"

    def find(self, header: Header) -> Found:
        return with_prompt_extras(header, completion_columns(header) | header.find(LABEL))

    def is_suggested(self, header: Header, found: Found) -> bool:
        return super().is_suggested(header, found) and (found["label"].kind == "boolean" or "label" in header.given)

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        return completion_builder(layout, formatting)

"""A text, or a pair of texts, with a class or a score."""

from __future__ import annotations

from audit.core.records import Layout
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Formatting
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import (
    LABEL,
    TEXT,
    TEXT_PAIR,
)
from audit.shapes.parts.template import TemplateBuilder
from audit.shapes.text import TextBuilder, text_columns


class Classification(Shape):
    name = "classification"
    description = "classification"
    needs = (TEXT,)
    may_have = (LABEL, TEXT_PAIR)
    why_not_chunk = "a chunk may not show its label"

    def find(self, header: Header) -> Found:
        texts = text_columns(header)
        return {role: texts[role] for role in ("text",) if role in texts} | header.find(LABEL) | texts

    def is_suggested(self, header: Header, found: Found) -> bool:
        return "text" in found and "label" in found

    def suits_template(self, header: Header, fields: Found) -> bool:
        return header.is_classified

    def template_layout(self, header: Header, fields: Found, template: str) -> Layout:
        return layout_of(self.name, fields | header.find(LABEL), template=template)

    def can_chunk(self, layout: Layout) -> bool:
        return True

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        if layout.template:
            return TemplateBuilder(layout, formatting, ends_with_eos=formatting.add_eos)
        return TextBuilder(layout, formatting)

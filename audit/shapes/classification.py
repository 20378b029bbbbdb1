"""A text, or a pair of texts, with a class or a score."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from audit.core.records import Column, Labelling, Layout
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

    def layout(self, header: Header, found: Found) -> Layout:
        return replace(
            layout_of(self.name, found), labelling=Labelling(_width(found["label"]) if "label" in found else None)
        )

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


def _width(label: Column) -> int | None:
    """The usual length of a multi-hot label, or of a list of scores. A list of class numbers has none."""
    sizes = Counter(size for size in label.lengths if size >= 0)
    if not sizes:
        return None
    width, rows = sizes.most_common(1)[0]
    first = label.outline if isinstance(label.outline, list) else []
    if label.kind == "ids":  # A list of three or more class numbers would not repeat 0 and 1.
        is_vector = width > 2 and all(value in (0, 1) for value in first)
    else:
        is_vector = bool(first) and all(isinstance(value, float | int) for value in first)
    return width if is_vector and 2 * rows > sizes.total() else None

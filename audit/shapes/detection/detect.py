"""Works out a file's shape and the role of each column, or says which flag would settle it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from audit.core.records import Column, Layout
from audit.shapes.detection.advice import advice, reads_as_row
from audit.shapes.detection.by_names import suggested_layout
from audit.shapes.detection.roles import NoShape, Request, is_bookkeeping, named_column, plain_name
from audit.shapes.detection.templated import templated_layout

_PREAMBLES = ("system", "system_prompt", "system_message", "history")
_OFFSET = re.compile(r"(.*[_.])?(start|end|offsets?|spans?)(_(pos|positions?|idx|index|char|mapping))?")


def detect(file: str, columns: Sequence[Column], request: Request) -> Layout:
    given = {role: named_column(file, columns, name, "--column") for role, name in request.columns.items()}
    layout = (templated_layout if request.template else suggested_layout)(file, columns, request, given)
    if not (given or request.template) and any(map(reads_as_row, layout.names)):
        raise NoShape(advice(file, columns, request))
    others = [column for column in columns if column.name not in layout.names]
    measured = sum(column.characters for column in columns if column.name in layout.names)
    was_told = bool(given or request.shape or request.template or layout.shape == "tokens")
    return replace(
        layout,
        overlooked=() if was_told else tuple(c.name for c in others if _may_be_fed(c, measured, layout)),
        media=tuple(column.name for column in others if column.kind == "media"),
        ignored=tuple(c.name for c in others if (c.kind == "text" or c.characters) and not is_bookkeeping(c)),
        offsets=tuple(c.name for c in others if c.kind != "text" and _OFFSET.fullmatch(plain_name(c.name))),
    )


def _may_be_fed(column: Column, measured: int, layout: Layout) -> bool:
    """Short columns are titles and tags, however short the example is."""
    if column.characters and plain_name(column.name) in _PREAMBLES and layout.shape not in ("text", "classification"):
        return True
    return column.characters > max(measured, 200) and not is_bookkeeping(column)

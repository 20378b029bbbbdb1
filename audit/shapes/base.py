"""What every shape provides: the strings that a model sees for a row, and the places where it may be cut."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from audit.core.errors import EmptyRow, RowFault
from audit.core.records import Json, Layout, Row, Span

Path: TypeAlias = tuple[str | int, ...]  # a column, then keys and indices within its value


class Renderer(Protocol):
    def render(self, messages: list[Json], variables: Json, prompt: bool = False) -> str: ...

    def render_with_answers(self, messages: list[Json], variables: Json) -> tuple[str, list[Span]]: ...

    @property
    def shows_tools(self) -> bool: ...


@dataclass(frozen=True)
class Formatting:
    """What the trainer and the model add to a row."""

    eos: str = ""
    add_eos: bool = False
    chat: Renderer | None = None
    control_tokens: tuple[str, ...] = ()


class Example(NamedTuple):
    text: str | tuple[str, str]
    own_text: str = ""  # the row's own words, without the markers that formatting adds
    prompt: str | None = None  # the start of `text` that is not supervised
    answers: list[Span] | None = None  # or else the characters of `text` that are
    rejected: str | None = None
    target: str | None = None
    flags: int = 0
    detail: str = ""


class Place(NamedTuple):
    """A cell, or a string inside one, that holds a passage's text from the character `start`."""

    path: Path
    start: int = 0


class Passage(NamedTuple):
    """Text that a repair may shorten."""

    text: str
    places: tuple[Place, ...]
    role: str = "context"  # context, answer, rejected or target


class Shape(ABC):
    """`row` maps each of the layout's columns to its value."""

    def __init__(self, layout: Layout, formatting: Formatting) -> None:
        self.layout = layout
        self.columns = layout.columns
        self.formatting = formatting

    @abstractmethod
    def build(self, row: Row) -> Example:
        """Raises RowFault."""

    @abstractmethod
    def passages(self, row: Row) -> list[Passage]: ...

    def history(self, row: Row) -> tuple[list[str], int]:
        """The columns that hold the conversation before the answer, and how many messages of them it is."""
        return [], 0

    def transcript(self, row: Row) -> tuple[Passage, list[int]] | None:
        """A prompt that is a conversation written out, and where each of the user's turns begins in it."""
        return None

    def text(self, row: Row, role: str, required: bool = True) -> str:
        column = self.columns.get(role)
        value = row[column] if column else None
        if isinstance(value, str):
            return value
        if value is not None:
            raise RowFault(f"{column} is {type(value).__name__}, not text")
        if required:
            raise EmptyRow(f"{column} is null or missing")
        return ""

    def cell_passages(self, row: Row, **roles: str) -> list[Passage]:
        """One passage for each named column role, with the passage role given for it."""
        found = [(self.columns.get(column_role), role) for column_role, role in roles.items()]
        return [
            Passage(row[column], (Place((column,)),), role)
            for column, role in found
            if column and isinstance(row[column], str) and row[column]
        ]

    def with_eos(self, text: str) -> str:
        return text if text.endswith(self.formatting.eos) else text + self.formatting.eos


def unpack_json(row: Row, layout: Layout) -> Row:
    """The row with its JSON text cells decoded. One that is not JSON is left, and fails where it is used."""
    unpacked = dict(row)
    for column in layout.json_columns:
        if isinstance(row.get(column), str):
            try:
                unpacked[column] = json.loads(row[column]) if row[column] else None
            except (ValueError, RecursionError):
                continue
    return unpacked


def pack_json(patch: Row, layout: Layout) -> Row:
    return {
        column: json.dumps(value, ensure_ascii=False) if column in layout.json_columns else value
        for column, value in patch.items()
    }


def with_texts(row: Row, texts: list[tuple[Passage, str]]) -> Row:
    """A copy of `row` with new text in those passages. Nothing in `row` is modified."""
    splices = [(place, len(passage.text), text) for passage, text in texts for place in passage.places]
    # From the back, so that passages which share a cell keep their positions.
    for place, size, text in sorted(splices, key=lambda splice: -splice[0].start):
        row = _spliced(row, place.path, place.start, size, text)
    return row


def _spliced(value: Any, path: Path, start: int, size: int, text: str) -> Any:
    if not path:
        return value[:start] + text + value[start + size :]
    copy = value.copy()
    copy[path[0]] = _spliced(value[path[0]], path[1:], start, size, text)
    return copy

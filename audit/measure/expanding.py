"""Renders a chat as the model is fed it: with each of its media expanded to its real tokens."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from audit.core.plain_turns import PlainTurns
from audit.core.quoting import counted
from audit.core.records import Json, Message, Span
from audit.media.base import Medium
from audit.media.faults import MediaFault, Unchecked
from audit.media.placement import ChatMedium
from audit.shapes.builder import Renderer


@dataclass
class Attachment:
    """One image, recording or the like, and what is known of it."""

    medium: Medium[Any, Any]
    item: Any  # as the row holds it
    name: str = ""
    extent: Any = None  # None if it could not be read
    fault: MediaFault | None = None
    expansion: str | None = None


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

    def copies_all(self, roles: tuple[str, ...]) -> bool:
        return False  # A placeholder in a message is replaced.

    @property
    def shows_tools(self) -> bool:
        return self.chat.shows_tools

    def render(self, messages: list[Message], variables: Json, prompt: bool = False) -> str:
        return self._expanded(self.chat.render(self._placed(messages), variables, prompt), [])[0]

    def render_with_answers(
        self, messages: list[Message], variables: Json, plain: PlainTurns | None = None
    ) -> tuple[str, list[Span]]:
        return self._expanded(*self.chat.render_with_answers(self._placed(messages), variables))

    def _placed(self, messages: list[Message]) -> list[Message]:
        row = self.row
        opening = next((at for at, message in enumerate(messages) if _is_plain_request(message)), None)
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
            spans = _moved(spans, leads, len(medium.placeholder), expansions)
            after_last = min(after_last, len(rest))
        row.through_last = text[: len(text) - after_last]
        return text, spans


def _of(medium: Medium[Any, Any], attachments: list[Attachment]) -> list[Attachment]:
    return [each for each in attachments if each.medium is medium]


def _is_plain_request(message: Message) -> bool:
    return message["role"] == "user" and isinstance(message.get("content"), str)


def _moved(spans: list[Span], leads: list[str], replaced: int, expansions: list[str]) -> list[Span]:
    """Where the spans lie once the `replaced` characters after each lead have become its expansion."""
    ends = np.cumsum([len(lead) + replaced for lead in leads])
    growth = np.cumsum([0, *(len(own) - replaced for own in expansions)])

    def moved(at: int) -> int:
        return at + int(growth[np.searchsorted(ends, at, "right")])

    return [(moved(start), moved(stop)) for start, stop in spans]

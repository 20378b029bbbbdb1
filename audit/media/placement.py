"""Media that stand among a chat's words, and are fed as tokens in their place."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from audit.core.records import Message
from audit.media.base import Extent, Intake, Medium
from audit.model.files import ModelFiles


class ChatMedium(Medium[Intake, Extent]):
    usual_columns: ClassVar[tuple[str, ...]]
    mark: ClassVar[str]  # stands for one inside a string
    part_types: ClassVar[tuple[str, ...]]  # of the content parts that stand for one. Templates are given the first
    has_frames: ClassVar[bool] = False  # a pixel limit holds for each of them

    @staticmethod
    @abstractmethod
    def is_taken_by(files: ModelFiles) -> bool:
        """Only for such a model does a column count by its usual name."""

    @property
    @abstractmethod
    def placeholder(self) -> str:
        """What the chat template writes for one."""

    @abstractmethod
    def expansion(self, extent: Extent) -> str:
        """The text that the model is fed in place of the placeholder."""

    def expect(self, extents: list[Extent]) -> None:
        """Told of a whole batch before any `expansion`, for a medium that has to ask another process."""

    @property
    def expands_each_alone(self) -> bool:
        return True

    @classmethod
    def is_part(cls, part: Any) -> bool:
        return isinstance(part, dict) and part.get("type") in cls.part_types

    @classmethod
    def _payload(cls, part: dict[str, Any]) -> Any:
        return next((part[key] for key in (*cls.part_types, "url", "path", "base64") if part.get(key)), None)

    @classmethod
    def held_in(cls, messages: Any) -> list[Any]:
        """The items that messages name or hold themselves."""
        return [payload for part in parts_in(messages) if cls.is_part(part) and (payload := cls._payload(part))]

    def is_shown_in(self, message: Message) -> bool:
        texts = [message.get("content") or message.get("value"), *(part.get("text") for part in parts_in(message))]
        is_marked = any(isinstance(text, str) and self.mark in text for text in texts)
        return is_marked or any(map(self.is_part, parts_in(message)))

    def place(
        self, messages: list[Message], listed: int, opening: int | None, reads_marks: bool
    ) -> tuple[list[Message], list[Any]]:
        """The messages with a part for each item, and each part's own item, or None where the row lists it.

        As in TRL, `listed` items that have no placeholder at all go to the start of the message `opening`.
        """
        parted = [self._parts_of(message.get("content"), reads_marks) for message in messages]
        slots = [self._payload(part) for parts in parted for part in parts if self.is_part(part)]
        if not slots and opening is not None:
            parted[opening][:0] = [self._bare_part] * listed
            slots = [None] * listed
        placed = []
        for message, parts in zip(messages, parted, strict=True):
            content = [self._bare_part if self.is_part(part) else part for part in parts]
            placed.append(message | {"content": content} if parts else message)
        return placed, slots

    @property
    def _bare_part(self) -> dict[str, str]:
        return {"type": self.part_types[0]}

    def _parts_of(self, content: Any, reads_marks: bool) -> list[Any]:
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        if not isinstance(content, list):
            return []
        parts = []
        for part in content:
            if isinstance(part, dict):  # Arrow gives every part every key, and templates test for keys.
                part = {key: value for key, value in part.items() if value is not None}
            text = part.get("text") if isinstance(part, dict) and not self.is_part(part) else None
            if reads_marks and isinstance(text, str) and self.mark in text:
                pieces = filter(None, re.split(f"({re.escape(self.mark)})", text))
                parts += [self._bare_part if piece == self.mark else part | {"text": piece} for piece in pieces]
            else:
                parts.append(part)
        return parts


def parts_in(messages: Any) -> Iterator[dict[str, Any]]:
    """The content parts of stored messages, in either schema."""
    for message in messages if isinstance(messages, list) else [messages]:
        content = (message.get("content") or message.get("value")) if isinstance(message, dict) else None
        yield from (part for part in content if isinstance(part, dict)) if isinstance(content, list) else ()

"""Where a chat's images stand among its words."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from audit.core.records import Message

MARK = "<image>"  # as LLaVA and LLaMA-Factory write an image into a string
_IMAGE_TYPES = ("image", "image_url", "input_image")
_PAYLOAD_KEYS = ("image", "image_url", "url", "path", "base64")


def _is_image(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _IMAGE_TYPES


def _payload(part: dict[str, Any]) -> Any:
    return next((part[key] for key in _PAYLOAD_KEYS if part.get(key)), None)


def parts_in(messages: Any) -> Iterator[dict[str, Any]]:
    """The content parts of stored messages, in either schema."""
    for message in messages if isinstance(messages, list) else [messages]:
        content = (message.get("content") or message.get("value")) if isinstance(message, dict) else None
        yield from (part for part in content if isinstance(part, dict)) if isinstance(content, list) else ()


def own_images(messages: Any) -> list[Any]:
    """The images that messages name or hold themselves."""
    return [payload for part in parts_in(messages) if _is_image(part) and (payload := _payload(part))]


def holds_other_media(messages: Any) -> bool:
    return any(part.get("type", "text") != "text" and not _is_image(part) for part in parts_in(messages))


def shows_image(message: Message) -> bool:
    texts = [message.get("content") or message.get("value"), *(part.get("text") for part in parts_in(message))]
    return any(map(_is_image, parts_in(message))) or any(isinstance(text, str) and MARK in text for text in texts)


def place_images(messages: list[Message], listed: int, reads_marks: bool) -> tuple[list[Message], list[Any]]:
    """The messages with an image part for each image, and each part's own image, or None where the row lists it.

    As in TRL, `listed` images that have no placeholder at all open the first user message that is a string.
    """
    parted = [_parts_of(message.get("content"), reads_marks) for message in messages]
    slots = [_payload(part) for parts in parted for part in parts if _is_image(part)]
    opening = next(filter(lambda at: _is_plain_request(messages[at]), range(len(messages))), None)
    if not slots and opening is not None:
        parted[opening][:0] = [{"type": "image"}] * listed
        slots = [None] * listed
    return list(map(_with_parts, messages, parted)), slots


def _is_plain_request(message: Message) -> bool:
    return message["role"] == "user" and isinstance(message.get("content"), str)


def _with_parts(message: Message, parts: list[Any]) -> Message:
    return (
        message | {"content": [{"type": "image"} if _is_image(part) else part for part in parts]} if parts else message
    )


def _parts_of(content: Any, reads_marks: bool) -> list[Any]:
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    if not isinstance(content, list):
        return []
    parts = []
    for part in content:
        if isinstance(part, dict):  # Arrow gives every part every key, and templates test for keys.
            part = {key: value for key, value in part.items() if value is not None}
        text = part.get("text") if isinstance(part, dict) and not _is_image(part) else None
        if reads_marks and isinstance(text, str) and MARK in text:
            pieces = filter(None, re.split(f"({MARK})", text))
            parts += [{"type": "image"} if piece == MARK else part | {"text": piece} for piece in pieces]
        else:
            parts.append(part)
    return parts

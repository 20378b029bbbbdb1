"""Every kind of media."""

from typing import Any

from audit.core.records import Layout
from audit.media.base import Medium
from audit.media.images import Images
from audit.media.placement import ChatMedium
from audit.media.recordings import Recordings
from audit.media.videos import Videos

MEDIA: list[type[Medium[Any, Any]]] = [
    Images,
    Videos,
    Recordings,
]


def chat_media() -> list[type[ChatMedium[Any, Any]]]:
    return [medium for medium in MEDIA if issubclass(medium, ChatMedium)]


def media_columns(layout: Layout) -> list[str]:
    return [layout.columns[medium.role] for medium in MEDIA if medium.role in layout.columns]


def media_held_in(messages: Any) -> list[Any]:
    return [item for medium in chat_media() for item in medium.held_in(messages)]

"""What a column can be to an example. The roles that only one shape has stand in that shape's file."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from audit.core.records import Column
from audit.media.registry import chat_media


@dataclass(frozen=True)
class Role:
    name: str  # as --column takes it
    usual_names: tuple[str, ...]
    kinds: tuple[str, ...]  # of the values that it takes; the first is the usual one
    owns_its_name: bool = False  # a column with the role's very name is meant as such, even if its values are bad


TALK = ("text", "messages", "message", "null")
TEXT = Role("text", ("text",), ("text", "null"))
TEXT_PAIR = Role("text_pair", ("text_pair",), ("text",))
LABEL = Role("label", ("label", "labels", "category"), ("integer", "number", "boolean", "text", "ids", "texts", "list"))
MESSAGES = Role("messages", ("messages", "conversations", "conversation", "chat", "dialogue"), ("messages",), True)
PROMPT = Role("prompt", ("prompt", "instruction"), TALK)
INPUT = Role("input", ("input", "context"), ("text",))
HISTORY = Role("history", ("history",), ("list", "texts", "messages", "null"))
COMPLETION = Role("completion", ("completion", "output", "response"), TALK)
SOURCE = Role(
    "source", ("source", "src", "source_text", "input_text", "inputs", "input", "article", "document"), ("text",)
)
TARGET = Role("target", ("target", "tgt", "target_text", "targets", "output", "highlights", "summary"), ("text",))
SYSTEM = Role("system", ("system",), ("text",))
TOOLS = Role("tools", ("tools",), ("text", "texts", "list", "other", "null"))
# They take no kind, because their usual names count only for a model that takes such media, which no shape knows.
_MEDIA = tuple(Role(medium.role, medium.usual_columns, ("none",)) for medium in chat_media())
TEMPLATE_OPTIONS = Role("chat_template_kwargs", ("chat_template_kwargs",), ("text", "other", "null"))
CHAT_EXTRAS = (SYSTEM, TOOLS, TEMPLATE_OPTIONS, *_MEDIA)

_BOOKKEEPING = re.compile(
    r"(.*[_.])?(id|uid|uuid|idx|url|date|timestamp|lang|language|source|split|file|path|label|category)"
    r"|meta(data)?\..*|unnamed:.*"
)


@lru_cache(maxsize=1 << 14)
def plain_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def is_bookkeeping(column: Column) -> bool:
    """A list of strings named `source` is an article's sentences, not where it came from."""
    return column.kind != "texts" and bool(_BOOKKEEPING.fullmatch(plain_name(column.name)))

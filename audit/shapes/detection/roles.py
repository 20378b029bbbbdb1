"""The roles that a column can have, and how one is found by its name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import Column

_TALK = ("text", "messages", "message", "null")
# Each role's usual column names, and the kinds of value that it takes.
ROLES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "input_ids": (("input_ids", "tokens", "token_ids"), ("ids",)),
    "labels": (("labels",), ("ids",)),
    "attention_mask": (("attention_mask",), ("ids",)),
    "token_type_ids": (("token_type_ids",), ("ids",)),
    "position_ids": (("position_ids",), ("ids",)),
    "completion_mask": (("completion_mask", "loss_mask"), ("ids",)),
    "assistant_masks": (("assistant_masks",), ("ids",)),
    "messages": (("messages", "conversations", "conversation", "chat", "dialogue"), ("messages",)),
    "prompt": (("prompt", "instruction"), _TALK),
    "input": (("input", "context"), ("text",)),
    "completion": (("completion", "output", "response"), _TALK),
    "chosen": (("chosen",), _TALK),
    "rejected": (("rejected",), _TALK),
    "source": (("source", "src", "source_text", "input_text", "inputs", "input", "article", "document"), ("text",)),
    "target": (("target", "tgt", "target_text", "targets", "output", "highlights", "summary"), ("text",)),
    "text": (("text",), ("text", "null")),
    "text_pair": (("text_pair",), ("text",)),
    "label": (("label", "labels", "category"), ("integer", "number", "boolean", "text", "ids", "list")),
    "length": (("length",), ("integer",)),
    "seq_lengths": (("seq_lengths",), ("ids",)),
    "decoder_input_ids": (("decoder_input_ids",), ("ids",)),
    "start_positions": (("start_positions",), ("integer",)),
    "end_positions": (("end_positions",), ("integer",)),
    "system": (("system",), ("text",)),
    "tools": (("tools",), ("text", "list", "other", "null")),
    "chat_template_kwargs": (("chat_template_kwargs",), ("text", "other", "null")),
}
_BOOKKEEPING = re.compile(
    r"(.*[_.])?(id|uid|uuid|idx|url|date|timestamp|lang|language|source|split|file|path|label|category)"
    r"|meta(data)?\..*|unnamed:.*"
)


class NoShape(AuditError):
    """The columns suggest no shape, or more than one."""


@dataclass(frozen=True)
class Request:
    """What the user said about the shape."""

    shape: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    template: str | None = None
    encoder_decoder: bool = False
    classifies: bool = False  # the model is an encoder, or has a classification head


def parse_columns(pairs: Sequence[str]) -> dict[str, str]:
    roles = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        role, name = (role.strip(), name) if equals else ("text", pair)
        if role not in ROLES:
            raise AuditError(f"--column {pair}: there is no role {role}. The roles are {', '.join(ROLES)}.")
        roles[role] = name
    return roles


def plain_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    exact = (column for column in columns if column.name == name)
    return next(exact, None) or next((c for c in columns if plain_name(c.name) == plain_name(name)), None)


def listing(columns: Sequence[Column]) -> str:
    return listed((f"{column.name} ({column.kind})" for column in columns), 30)


def named_column(file: str, columns: Sequence[Column], name: str, flag: str) -> Column:
    if column := find_column(columns, name):
        return column
    raise NoShape(f"{file} has no column {name}. Its columns are {listing(columns)}. Correct {flag}.")


def usual_column(role: str, columns: Sequence[Column]) -> Column | None:
    names, kinds = ROLES[role]
    fitting = [column for column in columns if column.kind in kinds]
    return next(filter(None, (find_column(fitting, name) for name in names)), None)


def is_bookkeeping(column: Column) -> bool:
    return bool(_BOOKKEEPING.fullmatch(plain_name(column.name)))


def refuse_unused(given: dict[str, Column], used: Collection[str], shape: str) -> None:
    if unused := [role for role, column in given.items() if column.name not in used]:
        raise AuditError(f"The shape {shape} has no role {unused[0]}. Correct --column or --shape.")

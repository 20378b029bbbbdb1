"""The commonest kind of conversation, which has quick paths of its own."""

from typing import Any, TypeAlias

PlainTurns: TypeAlias = tuple[tuple[str, ...], list[str]]  # the roles, and the texts

_MOST_TURNS = 64


def plain_turns(messages: Any) -> PlainTurns | None:
    """Those of a short conversation whose messages have a role, a string and nothing else."""
    if type(messages) is not list or not 0 < len(messages) <= _MOST_TURNS:
        return None
    roles, texts = [], []
    for message in messages:
        if type(message) is not dict or len(message) != 2:
            return None
        role, text = message.get("role"), message.get("content")
        if type(role) is not str or type(text) is not str:
            return None
        roles.append(role)
        texts.append(text)
    return tuple(roles), texts

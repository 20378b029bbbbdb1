"""Tells whether a trainer's template was written for another model's tokenizer."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

# Models that have no token for <think> are taught it in letters, and <<SYS>> is letters to every model.
_IN_ANGLES = r"(?<!<)<(?!/?think>)[^<>\s]+>"
_IN_BRACKETS = r"\[[/|]?[A-Za-z_]{3,}\|?\]"


class ForeignTemplate(NamedTuple):
    name: str
    spelt_out: list[str]  # markers that are no token, and so are fed as letters
    unseen: list[str]  # tokens that the trainer adds for it, and that the model is not made to learn
    model_has_format: bool  # its tokenizer comes with a chat template


def foreign_template(
    name: str, sample: str, tokenizer: Any, own_template: Any, added: Iterable[str] = ()
) -> ForeignTemplate | None:
    """`sample` is a chat of plain words as it is fed. `own_template` is the one that the tokenizer came with.

    Some models, such as Zephyr and Llama 2, read their own markers as letters. A base model shows nothing of that.
    """
    markers = dict.fromkeys(re.findall(f"{_IN_ANGLES}|{_IN_BRACKETS}" if own_template else _IN_ANGLES, sample))
    own_text = _own_text(tokenizer, own_template)
    spelt_out = [marker for marker in markers if marker not in own_text and not _is_a_token(marker, tokenizer)]
    unseen = [token for token in added if token in sample]
    return ForeignTemplate(name, spelt_out, unseen, bool(own_template)) if spelt_out or unseen else None


def _own_text(tokenizer: Any, own_template: Any) -> str:
    """The template's source, and chats as it renders them, since it may put a marker together from a role."""
    source = str((own_template.get("default") if isinstance(own_template, dict) else own_template) or "")
    texts, chat = [source], [{"role": role, "content": "Fog."} for role in ("system", "user", "assistant")]
    for messages in (chat, chat[1:]) if source else ():
        with suppress(Exception):  # Some take no system prompt.
            texts.append(tokenizer.apply_chat_template(messages, chat_template=source, tokenize=False))
    return "".join(texts)


def _is_a_token(marker: str, tokenizer: Any) -> bool:
    return any(marker in token for token in tokenizer.tokenize(marker))

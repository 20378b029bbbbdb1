"""The ways to start ms-swift. Both its interpreter and ours import this."""

from __future__ import annotations

import re
from typing import NamedTuple

CONFIG_ENDINGS = (".json", ".yaml", ".yml")
VARIABLES = "ENV"  # the key of a config under which it sets variables
_PACKAGE = r"(?:\S*[/\\])?swift[./\\]cli[./\\](?:_megatron[./\\])?"
_FRONT = rf"swift|megatron|{_PACKAGE}main(?:\.py)?"
PROGRAMS = rf"(?:{_FRONT}) (?:sft|pt|rlhf)|{_PACKAGE}(?:sft|pt|rlhf)(?:\.py)?"


class Start(NamedTuple):
    action: str  # sft, pt or rlhf
    is_megatron: bool = False
    takes_a_config: bool = True  # Only the front program does, and the action is its first argument.


def start_of(program: str, arguments: list[str]) -> tuple[Start, list[str]]:
    """Also the words that are left for the parser."""
    is_megatron = bool(re.search(r"^megatron$|cli[./\\]_megatron", program))
    if re.fullmatch(_FRONT, program):
        return Start(arguments[0], is_megatron), arguments[1:]
    return Start(re.split(r"[./\\]", program.removesuffix(".py"))[-1], is_megatron, False), list(arguments)

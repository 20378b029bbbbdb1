"""Values that only running a script would give. Each stands in its word between two NULs, which no real word has."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

_UNKNOWN = re.compile("\0([^\0]*)\0")
_STAND_IN = "1"  # It passes for a number and for text.
_NAMED = re.compile(r"[-+]*([\w.-]+)=.*", re.DOTALL)


class Unsettled(NamedTuple):
    setting: str | None  # None for a word that is no setting's value
    source: str  # as the script spells it


def unknown(source: str) -> str:
    return "\0" + source.replace("\0", "") + "\0"


def is_unknown(text: str) -> bool:
    return "\0" in text


def settled(words: Sequence[str], is_harmless: Callable[[str], bool]) -> tuple[list[str], list[Unsettled], list[str]]:
    """The words with a stand-in for each unknown value; the values that matter; and the settings that do not."""
    mattering, harmless, flag = [], [], None
    for word in words:
        named = _NAMED.fullmatch(word)
        if found := _UNKNOWN.search(word):
            setting = flag if flag and not word.startswith("-") else named and named[1]
            if setting and is_harmless(setting.replace("-", "_")):
                harmless.append(setting)
            else:
                mattering.append(Unsettled(setting, found[1]))
        if word.startswith("-"):
            flag = None if named or found else word.lstrip("-")
        elif flag and is_harmless(flag.replace("-", "_")):
            flag = None  # It has its value, and what follows may be anything.
    return [_UNKNOWN.sub(_STAND_IN, word) for word in words], mattering, harmless

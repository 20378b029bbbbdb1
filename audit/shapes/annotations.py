"""How positions in a text are usually named."""

from __future__ import annotations

import re
from typing import Any

_UNIT = "(char|character|byte|token|tok|word|sent|sentence|line|turn|message)s?"
_PLACE = "(pos|positions?|idxs?|ix|index|indexes|indices|offsets?|locs?|locations?)"
POSITION_NAME = re.compile(
    rf"(.*_)?(start|begin|end|stop|offset|span|range|boundary|boundarie)s?(_?({_UNIT}|{_PLACE}|mapping|id))*"
    rf"|(.*_)?({_UNIT}|answer|entity|mention|target|mask|label|head|tail)_{_PLACE}"
    r"|(.*_)?(positions|indices|turn)|(prompt|prefix)_(len|length)"
)


def holds_annotations(value: Any, depth: int = 8) -> bool:
    """Whether the extra keys of a message hold a list or a position, which may speak of its words."""
    if not isinstance(value, dict):
        return isinstance(value, list) and bool(value)
    return depth > 0 and any(
        (type(item) is int and POSITION_NAME.fullmatch(str(key).lower()) is not None)
        or holds_annotations(item, depth - 1)
        for key, item in value.items()
    )

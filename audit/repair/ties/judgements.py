"""Finds a label, score or weight that judges a chat's last answer."""

from __future__ import annotations

import re
from typing import Any

from audit.core.records import EVERY_ITEM
from audit.repair.ties.evidence import Evidence, Site, column_at, last_name

_JUDGING = re.compile(
    r"(.*_)?(labels?|reward|score|rating|weight|advantage|feedback|verdict|judge?ment|grade|vote|thumbs|preference"
    r"|outcome|correct|accepted)"
)
# A number or a switch under any other name may be a judgement. To treat it as one costs earlier turns, never meaning.
_ORDINARY = re.compile(
    r"(.*_)?(ids?|uid|idx|index|row|number|year|month|day|date|time|timestamp|created|updated|version|seed|shard|count"
    r"|len|length|size|tokens|turns|words|chars|temperature|perplexity|difficulty|page|views|likes)"
    r"|(num|n)_.*|.*quality.*|.*_at|unnamed.*"
)
_VERDICTS = frozenset(
    {"true", "false", "yes", "no", "good", "bad", "correct", "incorrect", "wrong", "safe", "unsafe", "up", "down"}
    | {"positive", "negative", "chosen", "rejected", "desirable", "undesirable", "pass", "fail", "helpful", "unhelpful"}
)
_LARGEST_SCORE = 100


def judging_column(row: Evidence) -> str | None:
    return next((column_at(site) for site, value in row.values if site and _judges(site, value)), None)


def _judges(site: Site, value: Any) -> bool:
    name = last_name(site)
    if EVERY_ITEM in site or value is None or isinstance(value, dict | list) or _ORDINARY.fullmatch(name):
        return False
    if _JUDGING.fullmatch(name):
        return True
    if site[0].lower() in ("meta", "metadata"):
        return False
    if isinstance(value, str):
        return value.lower() in _VERDICTS and "lang" not in name
    return isinstance(value, int | float) and abs(value) <= _LARGEST_SCORE

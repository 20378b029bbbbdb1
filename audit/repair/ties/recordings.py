"""Finds a recording that the example transcribes, and the placeholders that stand for a row's media."""

from __future__ import annotations

import re
from typing import Any

from audit.core.records import Row
from audit.repair.ties.evidence import Evidence, Site, column_at, last_name

_NAMES = re.compile(
    r"(audio|speech|recording|wav|waveform|video)s?(_(file)?(path|name|url|file|bytes|array))?|sampl(ing|e)_rate"
)
_FILE = re.compile(r"[^\n]{0,2000}\.(wav|mp3|flac|ogg|opus|m4a|aac|aiff?|wma|sph|mp4|webm|mkv|mov|avi)([?#]\S*)?", re.I)
_SIGNATURES = re.compile(rb"RIFF....(WAVE|AVI )|fLaC|OggS|ID3|....ftyp(M4A|mp4|isom)|\xff[\xf2\xf3\xfb]", re.DOTALL)
_PLACEHOLDER = re.compile(r"<\|?(image|audio|video)\w*\|?>|'type': '(image|audio|video)'")


def recording_column(row: Evidence) -> str | None:
    return next((column_at(site) for site, value in row.values if site and _is_recording(site, value)), None)


def _is_recording(site: Site, value: Any) -> bool:
    if isinstance(value, bytes) and _SIGNATURES.match(value):
        return True
    if isinstance(value, str) and (_FILE.fullmatch(value) or value.startswith(("data:audio/", "data:video/"))):
        return True
    return bool(value) and value is not True and _NAMES.fullmatch(last_name(site)) is not None


def placeholders(row: Row) -> int:
    """A processor pairs these, in order, with the items of a column that no repair changes."""
    return len(_PLACEHOLDER.findall(repr(row)))

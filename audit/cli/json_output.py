"""What `--json` prints."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

import orjson

_BEYOND_ASCII = re.compile(r"[^\n -~]+")


def print_json(content: Mapping[str, object]) -> None:
    """In plain ASCII, so that no text of the data can act on a terminal, or be lost to its encoding."""
    try:
        text = orjson.dumps(content, option=orjson.OPT_INDENT_2).decode()  # Python's own indenting is slow.
    except TypeError:  # A lone surrogate, or a huge number.
        text = json.dumps(content, indent=2)
    if not text.isascii() or "\x7f" in text:
        text = _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
    print(text)

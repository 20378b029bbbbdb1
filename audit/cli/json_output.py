"""What `--json` prints."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from audit.core.json_text import indented

_BEYOND_ASCII = re.compile(r"[^\n -~]+")


def print_json(content: Mapping[str, object]) -> None:
    """In plain ASCII, so that no text of the data can act on a terminal, or be lost to its encoding."""
    text = indented(content).decode()
    if not text.isascii() or "\x7f" in text:
        text = _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text)
    print(text)

"""Indented JSON, for the files that are stored and for what is printed."""

import json
from collections.abc import Mapping

import orjson


def indented(content: Mapping[str, object]) -> bytes:
    try:
        return orjson.dumps(content, option=orjson.OPT_INDENT_2)  # Python's own indenting is slow.
    except TypeError:  # Data can hold lone surrogates and huge numbers, which only Python's writer takes.
        return json.dumps(content, indent=2).encode()

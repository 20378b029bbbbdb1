"""Takes the values of a command line that need no converting.

Recent typer imports pydantic to convert even a string, which is a tenth of a second of every command. The settings
check their own values, and typer still gets whatever is not plainly right.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from audit.core.settings import OPTIONS


def take_plain_values(parameters: list[Any]) -> None:
    for parameter in parameters:
        parameter.process_value = _reader_for(parameter)


def _reader_for(parameter: Any) -> Callable[[Any, Any], Any]:
    by_typer = parameter.process_value
    is_number = parameter.name in OPTIONS and OPTIONS[parameter.name].metadata["kind"] is int
    takes_several = parameter.multiple or parameter.nargs != 1

    def process_value(context: Any, value: Any) -> Any:
        if value is None and not parameter.required:
            return () if takes_several else None
        if parameter.callback:  # --help and --version, which do nothing unless they are given.
            return by_typer(context, value)
        if takes_several and isinstance(value, list | tuple) and value:
            return list(value)
        if isinstance(value, str) and not is_number:
            return value
        if isinstance(value, str) and value.isascii() and value.isdecimal() and len(value) < 20:
            return int(value)
        return value if isinstance(value, bool) else by_typer(context, value)

    return process_value

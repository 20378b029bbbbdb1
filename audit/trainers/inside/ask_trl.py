"""Runs the argument parsers of TRL's scripts, in TRL's own interpreter."""

from __future__ import annotations

import importlib
import json
from contextlib import suppress
from typing import Any

from audit.environment.serve import described

_SCRIPTS = ("sft", "dpo", "kto", "reward", "grpo", "rloo")


class Arguments:
    def __init__(self, values: str) -> None:
        self._values = json.loads(values)

    def description(self) -> str | None:
        """The refusal. A config does not name its script, so it is one only if each that knows most keys refuses."""
        parsers = []
        for script in _SCRIPTS:
            with suppress(ModuleNotFoundError):  # Older versions have fewer.
                parsers.append(importlib.import_module(f"trl.scripts.{script}").make_parser())
        unknown = [len(parser.set_defaults_with_config(**self._values)) for parser in parsers]
        fewest = min(unknown)
        refusals = [_refusal(parser) for parser, count in zip(parsers, unknown, strict=True) if count == fewest]
        return refusals[0] if all(refusals) else None


def _refusal(parser: Any) -> str | None:
    def refuse(message: str) -> None:
        raise ValueError(message)

    parser.error = refuse  # It would print the message and exit.
    try:
        parser.parse_args_into_dataclasses(args=[], look_for_args_file=False)
    except (ValueError, TypeError) as error:
        return described(error)
    return None

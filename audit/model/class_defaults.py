"""What transformers' config classes fill in. It saves a nested config without the values that equal these.

A parity test holds class_defaults.json to those classes.
"""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import TypedDict, cast

from audit.model.config import Config


class Defaults(TypedDict):
    text_model_types: dict[str, str]  # by the type of the composite model
    sizes: dict[str, dict[str, int]]  # by type and key


@cache
def defaults() -> Defaults:
    return cast(Defaults, json.loads(Path(__file__).with_suffix(".json").read_bytes()))


def left_out(config: Config) -> Config:
    """The sizes that a nested config leaves to its class."""
    sizes = defaults()["sizes"].get(config.text("model_type") or "", {}) if config.prefix else {}
    return Config(config.file, {key: size for key, size in sizes.items() if key not in config.values})

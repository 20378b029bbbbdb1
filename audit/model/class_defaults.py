"""What transformers' config classes fill in. It saves a nested config without the values that equal these.

A parity test holds class_defaults.json to those classes.
"""

import json
from pathlib import Path

from audit.model.config import Config

_DEFAULTS = json.loads(Path(__file__).with_suffix(".json").read_bytes())
SIZES: dict[str, dict[str, int]] = _DEFAULTS["sizes"]  # by type and key
_TEXT_MODEL_TYPES: dict[str, str] = _DEFAULTS["text_model_types"]  # those that are not named after their composite


def text_model_type(composite: str) -> str:
    named_after = (name for name in (f"{composite}_text", f"{composite}_text_model") if name in SIZES)
    return _TEXT_MODEL_TYPES.get(composite) or next(named_after, composite)


def left_out(config: Config) -> Config:
    """The sizes that a nested config leaves to its class."""
    sizes = SIZES.get(config.text("model_type") or "", {}) if config.prefix else {}
    return Config(config.file, {key: size for key, size in sizes.items() if key not in config.values})

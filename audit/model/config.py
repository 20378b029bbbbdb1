"""Typed access to a model's JSON settings. A value that cannot be used is an error that names its file and key."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from audit.core.errors import AuditError
from audit.core.quoting import shortened

_UNSET = 10**12  # Configs write a huge number, such as 1e30, for "no limit".


@dataclass(frozen=True)
class Config:
    """One JSON object. A key that is missing or null reads as None, or as the default given."""

    file: str
    values: Mapping[str, object] = field(default_factory=dict)
    prefix: str = ""  # the keys that lead to a nested object, such as "text_config."

    @classmethod
    def read(cls, path: Path) -> Config:
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise AuditError(f"{path} is not valid JSON ({error}). Download or save it again.") from error
        if not isinstance(content, dict):
            raise AuditError(f"{path} does not hold a JSON object. Download or save it again.")
        return cls(str(path), content)

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def unusable(self, key: str, needed: str) -> AuditError:
        value = shortened(json.dumps(self.values.get(key)), 60)
        return AuditError(f"{self.prefix}{key} in {self.file} is {value}, where {needed} is needed. Correct it.")

    def whole(self, key: str, least: int = 1) -> int | None:
        """Quoted and float-valued whole numbers, such as "512" and 512.0, are read too."""
        if not self.has(key):
            return None
        number = whole_number(self.values[key])
        if number is None or not least <= number < _UNSET:
            raise self.unusable(key, f"a whole number of at least {least}")
        return number

    def length(self, key: str) -> int | None:
        """A whole number, or None for the huge ones that stand for "no limit"."""
        number = _number(self.values.get(key))
        return None if number is not None and number >= _UNSET else self.whole(key)

    def wholes(self, key: str) -> list[int]:
        """One whole number, or a list of them."""
        if not self.has(key):
            return []
        numbers = [whole_number(item) or 0 for item in _as_list(self.values[key])]
        if min(numbers, default=0) < 1:
            raise self.unusable(key, "a whole number of at least 1, or a list of them,")
        return numbers

    def token_ids(self, key: str) -> list[int]:
        """These set no limit, and configs write anything from -1 to "" for "none", so the rest is passed over."""
        numbers = map(whole_number, _as_list(self.values.get(key)))
        return [number for number in numbers if number is not None and number >= 0]

    def factor(self, key: str) -> float | None:
        if not self.has(key):
            return None
        number = _number(self.values[key])
        if number is None or not 0 < number < _UNSET:
            raise self.unusable(key, "a number above 0")
        return number

    def flag(self, key: str, default: bool = False) -> bool:
        """Here null is false, as it is to the model's code."""
        value = self.values.get(key, default)
        if value not in (True, False, None):
            raise self.unusable(key, "true or false")
        return bool(value)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, str):
            raise self.unusable(key, "a string")
        return value

    def texts(self, key: str) -> list[str]:
        return [str(item) for item in _as_list(self.values[key])] if self.has(key) else []

    def count(self, key: str) -> int:
        """How many entries an object or a list has."""
        value = self.values.get(key) or []
        if not isinstance(value, dict | list):
            raise self.unusable(key, "an object")
        return len(value)

    def section(self, key: str) -> Config | None:
        value = self.values.get(key)
        if not value:
            return None
        if not isinstance(value, dict):
            raise self.unusable(key, "an object")
        return Config(self.file, value, f"{self.prefix}{key}.")

    def with_defaults(self, defaults: Mapping[str, object]) -> Config:
        return Config(self.file, {**defaults, **self.values}, self.prefix)


def whole_number(value: object) -> int | None:
    number = _number(value)
    return int(number) if number is not None and math.isfinite(number) and number.is_integer() else None


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        return float(str(value))  # Through text, so that a huge integer becomes infinity and does not overflow.
    except ValueError:
        return None


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]

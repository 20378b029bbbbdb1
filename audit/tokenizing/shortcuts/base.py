"""What a shortcut is. A run's tokenizer has at most one, chosen from its description."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

# Texts to their ids as uint32, with no special tokens around them. None leaves a text to the reference.
Encoder: TypeAlias = Callable[[Sequence[str]], Sequence[bytes | None]]
Reference: TypeAlias = Callable[[Sequence[str]], Sequence[bytes]]


class Shortcut(Protocol):
    def worth(self, reference_is_fast: bool) -> int:
        """How many of the reference's threads it equals. It holds the GIL, so it has only one itself."""

    def load(self, backend: bytes, reference: Reference) -> Encoder:
        """Raises if it cannot serve after all."""

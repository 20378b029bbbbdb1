"""BERT's normalizer for ASCII text, where it comes down to one table lookup for each character.

The general normalizer takes six sevenths of a WordPiece tokenizer's time. Text that is normalised here and then
encoded without it gives the same ids.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from audit.core.quoting import any_of
from audit.core.records import Json


class AsciiNormalizer(NamedTuple):
    table: tuple[int | None, ...]
    added_tokens: re.Pattern[str]

    @classmethod
    def of(cls, backend: Json) -> AsciiNormalizer | None:
        normalizer, added = backend.get("normalizer") or {}, backend.get("added_tokens") or []
        is_usual = normalizer.get("type") == "BertNormalizer" and normalizer.get("clean_text") is True
        if not is_usual or len(added) > 200 or any(token.get("normalized", True) for token in added):
            return None

        def mapped(character: str) -> int | None:
            if character in "\t\n\r":
                return ord(" ")
            return ord(character.lower() if normalizer["lowercase"] else character) if character.isprintable() else None

        pattern = any_of(token["content"] for token in added)
        return cls(tuple(mapped(chr(code)) for code in range(128)), re.compile(pattern))

    def apply(self, text: object) -> str | None:
        """None where only the real normalizer will do: added tokens are matched before it runs."""
        if not isinstance(text, str) or not text.isascii() or self.added_tokens.search(text):
            return None
        normalised = text.translate(self.table)
        return None if self.added_tokens.search(normalised) else normalised

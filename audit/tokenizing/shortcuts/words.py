"""Encodes each distinct word once, for Unigram tokenizers that split at white space first, such as XLM-R's and T5's.

The ids of a text are then those of its words in turn, provided that no earlier step looks across a space:
- no added token holds white space;
- the normalizer keeps a tab or a line end as white space, which the awkward texts of each run's check show;
- SentencePiece's normalizer maps one grapheme at a time, and a word that could join a space in one is refused;
- the mark for a word's start is put on every word, not only on the text's first.
"""

from __future__ import annotations

from dataclasses import dataclass

from audit.core.records import Json
from audit.tokenizing.shortcuts.base import Encoder, Reference


@dataclass(frozen=True)
class WordByWord:
    @classmethod
    def of(cls, backend: Json) -> WordByWord | None:
        normalizer = backend.get("normalizer") or {"normalizers": []}
        steps = (backend.get("pre_tokenizer") or {}).get("pretokenizers") or []
        is_allowed = (
            isinstance(backend["model"].get("vocab"), list)
            and [step.get("type") for step in normalizer.get("normalizers", [normalizer])] in ([], ["Precompiled"])
            and [step.get("type") for step in steps] == ["WhitespaceSplit", "Metaspace"]
            and steps[1].get("prepend_scheme") != "first"
            and all(map(_is_one_word, backend.get("added_tokens") or ()))
        )
        return cls() if is_allowed else None

    def worth(self, reference_is_fast: bool) -> int:
        return 1 if reference_is_fast else 3

    def load(self, backend: bytes, reference: Reference) -> Encoder:
        from audit.tokenizing.shortcuts.known_words import KnownWords

        return KnownWords(reference).encode


def _is_one_word(token: Json) -> bool:
    content: str = token["content"]
    return content.isascii() and content.isprintable() and " " not in content

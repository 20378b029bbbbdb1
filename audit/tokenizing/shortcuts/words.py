"""Encodes each distinct word once, for Unigram tokenizers that split at white space first, such as XLM-R's and T5's.

The ids of a text are then those of its words in turn, provided that no earlier step looks across a space:
- no added token holds white space;
- SentencePiece's normalizer maps one grapheme at a time, and a word that could join a space in one is refused;
- the mark for a word's start is put on every word, not only on the text's first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse

from audit.core.records import Json
from audit.tokenizing.shortcuts.base import Encoder, Reference

_JOINS_A_SPACE = r"^[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}\p{Cn}]|[\p{GCB=Prepend}\p{Cn}]\Z"
_MOST_WORDS, _MOST_CHARACTERS = 600_000, 10_000_000  # remembered at once: about 100 MB
_LONGEST_AVERAGE_WORD = 30  # Text with fewer spaces, such as Chinese, repeats too little.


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
        return 1 if reference_is_fast else 2

    def load(self, backend: bytes, reference: Reference) -> Encoder:
        return _Words(reference).encode


def _is_one_word(token: Json) -> bool:
    content: str = token["content"]
    return content.isascii() and content.isprintable() and " " not in content


class _Words:
    def __init__(self, reference: Reference) -> None:
        import regex

        self._reference = reference
        self._joins_a_space = regex.compile(_JOINS_A_SPACE).search
        self._ids: dict[str, bytes] = {}
        self._characters = 0

    def encode(self, texts: Sequence[str]) -> list[bytes | None]:
        if len(self._ids) > _MOST_WORDS or self._characters > _MOST_CHARACTERS:
            self._ids, self._characters = {}, 0
        rows = list(map(self._words, texts))
        self._learn(set(filterfalse(self._ids.__contains__, chain.from_iterable(filter(None, rows)))))
        ids_of = self._ids.__getitem__
        return [None if words is None else b"".join(map(ids_of, words)) for words in rows]

    def _words(self, text: str) -> list[str] | None:
        # str.split() would also split at control characters, which the normalizer removes.
        words = list(filter(None, text.replace("\n", " ").split(" ")))
        if len(text) > _LONGEST_AVERAGE_WORD * len(words):
            return None
        if not text.isascii() and any(map(self._joins_a_space, filterfalse(str.isascii, words))):
            return None
        return words

    def _learn(self, new: set[str]) -> None:
        words = list(new)
        self._ids.update(zip(words, self._reference(words), strict=True))
        self._characters += sum(map(len, words))

"""Quicker ways to the ids of the tokenizers library, each for the tokenizers where it is known to be equal.

They are chosen before the tokenizer compiles, so a library that is slow to import is imported only where it is used.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from audit.core.quoting import any_of
from audit.core.records import Json
from audit.tokenizing import steps

# Texts to their ids, with no special tokens around them. None leaves a text to the reference.
Encoder: TypeAlias = Callable[[Sequence[str]], Sequence[bytes | None]]
Reference: TypeAlias = Callable[[Sequence[str]], Sequence[bytes]]

PATTERNS = {"Qwen": steps.QWEN2_WORDS, "Llama 3": steps.LLAMA3_WORDS, "gpt-oss": steps.O200K_WORDS}
_BYTES = frozenset(map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]))  # as a vocabulary spells them
_MOST_AVOIDED_TOKENS = 20
_FOLD_TO_ASCII = "\u017f\u212a"  # Engines differ on whether these are the s and k of a pattern that ignores case.


class Worth(NamedTuple):
    """When a shortcut is quicker than the reference."""

    threads: int  # of the reference's, that it equals. It holds the GIL, so it has only one itself.
    repaid_by: float = 1 / 2  # characters of text, for each byte of the tokenizer that it has to load
    smallest_batch: int = 200  # characters
    shortest_texts: int = 0  # on average


@dataclass(frozen=True)
class SecondEngine:
    """gigatoken, for the kinds of BPE tokenizer on which it was compared with the tokenizers library.

    It loads more kinds than these, and passes over steps and options that it does not know. So a tokenizer must
    match one of the forms here exactly.
    """

    byte_level: bool
    merges: int
    avoided: tuple[str, ...]  # added tokens with options, whose texts are left to the reference

    @classmethod
    def of(cls, backend: Json) -> SecondEngine | None:
        model, added = backend["model"], backend.get("added_tokens") or []
        has_affixes = model.get("continuing_subword_prefix") or model.get("end_of_word_suffix")
        if model.get("type", "BPE") != "BPE" or not model.get("merges") or has_affixes:
            return None
        byte_level = not model.get("byte_fallback")
        if not (_is_usual_byte_level(backend) if byte_level else _is_like_gemma(backend)):
            return None
        avoided = _tokens_to_avoid(added, backend.get("normalizer"))
        return None if avoided is None else cls(byte_level, len(model["merges"]), avoided)

    def worth(self, reference_is_fast: bool) -> Worth:
        if not reference_is_fast:
            return Worth(threads=16 if self.byte_level else 6)
        return Worth(threads=1, repaid_by=30, shortest_texts=200) if self.byte_level else Worth(threads=2)

    def load(self, backend: bytes, reference: Reference) -> Encoder:
        """Raises if it cannot serve after all."""
        import numpy as np
        from gigatoken import Tokenizer

        tokenizer = Tokenizer.from_json(backend).backend
        if len(tokenizer.merges) != self.merges:
            raise ValueError("the two engines rank a repeated merge differently")
        avoided = re.compile(any_of(self.avoided))
        settled = np.zeros(sys.maxunicode + 1, bool)  # those that were met so far

        def is_safe(text: str) -> bool:
            if self.avoided and avoided.search(text):
                return False
            if not self.byte_level or text.isascii():  # Gemma's steps look up no property of a character.
                return True
            codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
            others = list(set(codes[~settled.take(codes)].tolist()))
            settled[others] = [is_settled(chr(code)) for code in others]
            return bool(settled[others].all())

        return lambda texts: [tokenizer.encode(text).tobytes() if is_safe(text) else None for text in texts]


def _is_usual_byte_level(backend: Json) -> bool:
    step = backend.get("pre_tokenizer") or {}
    *splits, last = step.get("pretokenizers") or [step]
    if backend.get("normalizer") not in (None, {"type": "NFC"}, {"type": "Sequence", "normalizers": []}):
        return False
    if last.get("type") != "ByteLevel" or last.get("add_prefix_space") is not False:
        return False
    if not all(byte in backend["model"]["vocab"] for byte in _BYTES):
        return False
    if last.get("use_regex", True):
        return not splits
    return len(splits) == 1 and splits[0] in map(steps.split_into, PATTERNS.values())


def _is_like_gemma(backend: Json) -> bool:
    model = backend["model"]
    return (
        backend.get("normalizer") == steps.replace(" ", "▁")
        and backend.get("pre_tokenizer") in (None, steps.GEMMA_SPLIT)
        and not model.get("ignore_merges")
        and all(f"<0x{byte:02X}>" in model["vocab"] for byte in range(256))
    )


def _tokens_to_avoid(added: list[Json], normalizer: Json | None) -> tuple[str, ...] | None:
    """None if searching the raw text for them would be slow, or could miss one."""
    normalized = [token for token in added if token.get("normalized", True)]
    if normalized and normalizer:
        return None
    avoided = [token for token in added if token.get("single_word") or token.get("lstrip") or token.get("rstrip")]
    if len(normalized) < len(added):
        avoided += normalized  # The reference finds the others first, even where these start earlier.
    return tuple(token["content"] for token in avoided) if len(avoided) <= _MOST_AVOIDED_TOKENS else None


def is_settled(character: str) -> bool:
    """Whether every engine classes it alike, whichever version of Unicode it was built with.

    So is one that is unchanged since Unicode 3.2, or a later symbol or punctuation mark, which splits as if unknown.
    """
    then, now = unicodedata.ucd_3_2_0.category(character), unicodedata.category(character)
    if now in ("Cn", "Cs") or character in _FOLD_TO_ASCII:
        return False
    if then == "Cn":
        return now[0] in "SP" and not unicodedata.decomposition(character)
    return then == now or {then[0], now[0]} <= {"S", "P"}


@dataclass(frozen=True)
class WordByWord:
    """Encodes each distinct word once, for Unigram tokenizers that split at white space first, as XLM-R and T5 do.

    The ids of a text are then those of its words in turn, provided that no earlier step looks across a space:
    - no added token holds white space;
    - the normalizer keeps a tab or a line end as white space, which the awkward texts of each run's check show;
    - SentencePiece's normalizer maps one grapheme at a time, and a word that could join a space in one is refused;
    - the mark for a word's start is put on every word, not only on the text's first.
    """

    @classmethod
    def of(cls, backend: Json) -> WordByWord | None:
        normalizer = backend.get("normalizer") or {"normalizers": []}
        splitters = (backend.get("pre_tokenizer") or {}).get("pretokenizers") or []
        is_allowed = (
            isinstance(backend["model"].get("vocab"), list)
            and [step.get("type") for step in normalizer.get("normalizers", [normalizer])] in ([], ["Precompiled"])
            and [step.get("type") for step in splitters] == ["WhitespaceSplit", "Metaspace"]
            and splitters[1].get("prepend_scheme") != "first"
            and all(token.isascii() and token.isprintable() and " " not in token for token in steps.added_ids(backend))
        )
        return cls() if is_allowed else None

    def worth(self, reference_is_fast: bool) -> Worth:
        return Worth(threads=1 if reference_is_fast else 3, smallest_batch=10_000)

    def load(self, backend: bytes, reference: Reference) -> Encoder:
        from audit.tokenizing.known_words import KnownWords

        return KnownWords(reference).encode


class AsciiNormalizer(NamedTuple):
    """BERT's normalizer for ASCII text, where it comes down to one table lookup for each character.

    The general normalizer takes six sevenths of a WordPiece tokenizer's time. Text that is normalised here and then
    encoded without it gives the same ids.
    """

    table: bytes
    removed: bytes
    added_tokens: re.Pattern[str]
    openers: frozenset[str]  # of those tokens

    @classmethod
    def of(cls, backend: Json) -> AsciiNormalizer | None:
        normalizer, added = backend.get("normalizer") or {}, backend.get("added_tokens") or []
        is_usual = normalizer.get("type") == "BertNormalizer" and normalizer.get("clean_text") is True
        if not is_usual or len(added) > 200 or any(token.get("normalized", True) for token in added):
            return None

        spaced = bytes(range(256)).translate(bytes.maketrans(b"\t\n\r", b"   "))
        removed = bytes(code for code in range(128) if not chr(spaced[code]).isprintable())
        tokens = [token["content"] for token in added]
        table = spaced.lower() if normalizer["lowercase"] else spaced
        return cls(table, removed, re.compile(any_of(tokens)), frozenset(token[:1] for token in tokens))

    def apply(self, text: object) -> str | None:
        """None where only the real normalizer will do: added tokens are matched before it runs."""
        if not isinstance(text, str) or not text.isascii() or self._has_added_token(text):
            return None
        normalised = text.encode().translate(self.table, self.removed).decode()
        return None if self._has_added_token(normalised) else normalised

    def _has_added_token(self, text: str) -> bool:
        return any(map(text.__contains__, self.openers)) and bool(self.added_tokens.search(text))

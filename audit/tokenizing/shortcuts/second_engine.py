"""gigatoken, for the kinds of BPE tokenizer on which it was compared with the tokenizers library.

It loads more kinds than these, and passes over steps and options that it does not know. So a tokenizer must match
one of the forms here exactly.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from audit.core.quoting import any_of
from audit.core.records import Json
from audit.tokenizing import steps
from audit.tokenizing.shortcuts.base import Encoder, Reference

PATTERNS = {"Qwen": steps.QWEN2_WORDS, "Llama 3": steps.LLAMA3_WORDS, "gpt-oss": steps.O200K_WORDS}
_BYTES = frozenset(map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)]))  # as a vocabulary spells them
_MOST_AVOIDED_TOKENS = 20


@dataclass(frozen=True)
class SecondEngine:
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

    def worth(self, reference_is_fast: bool) -> int:
        if self.byte_level:
            return 0 if reference_is_fast else 16
        return 2 if reference_is_fast else 6

    def load(self, backend: bytes, reference: Reference) -> Encoder:
        from gigatoken import Tokenizer

        from audit.tokenizing.shortcuts.characters import SettledCharacters

        tokenizer = Tokenizer.from_json(backend).backend
        if len(tokenizer.merges) != self.merges:
            raise ValueError("the two engines rank a repeated merge differently")
        characters, avoided = SettledCharacters(), re.compile(any_of(self.avoided))

        def is_safe(text: str) -> bool:
            if self.avoided and avoided.search(text):
                return False
            # Gemma's steps look up no property of a character.
            return not self.byte_level or text.isascii() or characters.hold(text)

        def encode(texts: Sequence[str]) -> list[bytes | None]:
            return [tokenizer.encode(text).tobytes() if is_safe(text) else None for text in texts]

        return encode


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

"""What the conversions share, and the check that each must pass."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType

from audit.core.errors import AuditError
from audit.core.records import Json
from audit.tokenizing.added_tokens import entry
from audit.tokenizing.compiled import Compiled
from audit.tokenizing.spec import TokenizerSpec, Traits, make_spec

_ORDINARY = (
    "The keeper's log, 3 May 2024: fog (again!) over 12,345.67 m.",
    "def tide(x):\n    if x >= 10:\n\t\treturn [x, 'a']\r\n\n\n",
    "  two  spaces,   three and\u00a0one that does not break ",
    "I'LL SEE camelCase_and_snake at https://example.org/a?b=1",
    "Café Ünï Привет 潮が満ちる。 한국어 🙂",
    "",
)
_RARE = (
    "\ufb01\u0301 \u2122\u0301",
    "\u1112\u1161\u11ab e\u0323\u0302",
    "नमस्ते สวัสดี 👩\u200d👧 🇳🇿",
    "a\x01\u200bb",
    " " * 37 + "x",
)


@dataclass(frozen=True)
class ConvertedTokenizer:
    library: str
    backend: Json  # tokenizer.json
    traits: Traits
    encode: Callable[[str], list[int]]  # the library's own way


def need(module: str, packages: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise AuditError(
            f"Reading {name} needs {error.name or module}, which is not installed. "
            f"Install it with: pip install {packages}"
        ) from error


def unwritable(token: str) -> str:
    """SentencePiece and Tekken read a control token's name in a text as plain text; only code can put the token in.

    So the token is renamed with a code point that Unicode keeps for a program's own use. An EOS that is appended
    by this name is the token, and one in the data is not.
    """
    return f"{token}\ufdd0"


def special_entries(ids: Mapping[str, int]) -> list[Json]:
    return [{"id": index, **entry(name, special=True)} for name, index in ids.items()]


def merges_by_rank(ranks: Mapping[str, float]) -> list[list[str]]:
    """These libraries join any neighbours that make a token, lowest rank first. tokenizers needs each pair listed."""
    merges = []
    for token in sorted(ranks, key=lambda token: (ranks[token], -len(token))):
        splits = ([token[:at], token[at:]] for at in range(len(token) - 1, 0, -1))
        merges += [pair for pair in splits if pair[0] in ranks and pair[1] in ranks]
    return merges


def checked(conversion: ConvertedTokenizer, name: str) -> TokenizerSpec:
    library = conversion.library
    spec = make_spec(conversion.backend, conversion.traits, f"{name}, converted and checked against {library}")
    texts = [*_ORDINARY, *_RARE]
    encodings = Compiled(spec.backend, spec.split_special_tokens).encodings(texts, True)
    # Rounding settles which of two orders of the same pieces a unigram model takes. No measurement depends on it.
    arrange = sorted if conversion.backend["model"]["type"] == "Unigram" else list
    differing = [
        text
        for text, ours in zip(texts, encodings, strict=True)
        if arrange(ours.ids) != arrange(conversion.encode(text))
    ]
    remedy = "encode the data with it, and scan the stored ids"
    if any(text in _ORDINARY for text in differing):
        raise AuditError(f"{name} cannot be converted so that its ids equal those of {library}: {remedy}.")
    if differing and not spec.known_difference:
        difference = f"Ids differ from those of {library} on rare text such as {differing[0]!a}: to be exact, {remedy}."
        return replace(spec, known_difference=difference)
    return spec

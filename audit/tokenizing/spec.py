"""A plain description of a tokenizer, which any worker can compile."""

from collections import ChainMap
from dataclasses import dataclass, field

import orjson
from xxhash import xxh3_128

from audit.core.records import Json
from audit.tokenizing.shortcuts import AsciiNormalizer, SecondEngine, WordByWord
from audit.tokenizing.steps import added_ids, is_byte_level, largest_id, vocabulary


@dataclass(frozen=True)
class Traits:
    """What tokenizer.json does not say of a tokenizer."""

    special_tokens: dict[str, str] = field(default_factory=dict)  # as a chat template sees them: "eos_token" and so on
    chat_templates: dict[str, str] = field(default_factory=dict)
    model_max_length: int | None = None
    split_special_tokens: bool = False
    feeds_type_ids: bool = False
    truncates_left: bool = False
    known_difference: str | None = None  # why transformers may give other ids, and the remedy, in one sentence


@dataclass(frozen=True, kw_only=True)
class TokenizerSpec(Traits):
    backend: bytes = field(repr=False)  # tokenizer.json, without truncation or padding
    digest: str  # equal for two that encode and decode alike
    source: str  # how it was loaded, in words for the report
    size: int
    special_ids: dict[str, int]  # by role: "eos" and so on
    control_tokens: dict[str, int]  # special tokens that do not belong in ordinary text
    unknown_id: int | None
    byte_level: bool
    ascii_normalizer: AsciiNormalizer | None
    added_tokens: tuple[str, ...] = field(repr=False)
    shortcut: SecondEngine | WordByWord | None


def templates_by_name(stored: object) -> dict[str, str]:
    """transformers holds one template as a string, and several as a list or an object."""
    if isinstance(stored, list):
        return {entry["name"]: entry["template"] for entry in stored}
    if isinstance(stored, dict):
        return stored
    return {"default": stored} if stored and isinstance(stored, str) else {}


def make_spec(backend: Json, traits: Traits, source: str) -> TokenizerSpec:
    # Stored truncation or padding would make every row measure the same.
    backend["truncation"] = backend["padding"] = None
    model = backend["model"]
    if model.get("dropout"):
        model["dropout"] = None
    special = traits.special_tokens
    added = added_ids(backend)
    ids = ChainMap(added, vocabulary(backend, {*special.values(), model.get("unk_token")}))
    unknown = None if model.get("byte_fallback") else model.get("unk_id", ids.get(model.get("unk_token")))
    control = {
        token["content"]: token["id"]
        for token in backend.get("added_tokens") or ()
        if token.get("special") and token["id"] != unknown
        # Masks and sentinels are written into text on purpose.
        if token["content"] != special.get("mask_token") and not token["content"].startswith("<extra_id_")
    }
    serialised, digest = _serialised(backend, traits)
    return TokenizerSpec(
        **vars(traits),
        backend=serialised,
        digest=digest,
        source=source,
        size=largest_id(backend) + 1,
        special_ids={role.removesuffix("_token"): ids[name] for role, name in special.items() if name in ids},
        control_tokens=control,
        unknown_id=unknown,
        byte_level=is_byte_level(backend),
        ascii_normalizer=AsciiNormalizer.of(backend),
        added_tokens=tuple(added),
        shortcut=None if traits.split_special_tokens else SecondEngine.of(backend) or WordByWord.of(backend),
    )


def _serialised(backend: Json, traits: Traits) -> tuple[bytes, str]:
    """With a digest that is blind to the ways in which libraries differ when they write the same tokenizer."""
    model, decoder = backend["model"], backend.get("decoder") or {}
    large = {key: orjson.dumps(model[key]) for key in ("vocab", "merges") if key in model}
    switches = {key: value for key, value in model.items() if key not in large and value not in (None, "")}
    # A byte-level decoder reads none of its options.
    small = backend | {"model": switches, "decoder": "ByteLevel" if decoder.get("type") == "ByteLevel" else decoder}
    digest = xxh3_128(orjson.dumps(small, option=orjson.OPT_SORT_KEYS), seed=traits.split_special_tokens)
    for part in large.values():
        digest.update(part)
    whole = backend | {"model": model | {key: orjson.Fragment(part) for key, part in large.items()}}
    return orjson.dumps(whole), digest.hexdigest()

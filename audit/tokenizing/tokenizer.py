"""Loads a tokenizer into a plain description that any worker can compile."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from audit.core.errors import AuditError
from audit.core.records import Json
from audit.model.files import ModelFiles
from audit.model.limits import length_or_none
from audit.tokenizing import probe
from audit.tokenizing.ascii_normalizer import AsciiNormalizer
from audit.tokenizing.environment import ask, find_environment
from audit.tokenizing.overrides import apply_overrides, vocabulary


@dataclass(frozen=True)
class TokenizerSpec:
    backend: bytes = field(repr=False)  # tokenizer.json, without truncation or padding
    digest: str
    source: str  # how it was loaded, in words for the report
    size: int
    special_tokens: dict[str, str]  # as a chat template sees them: "eos_token" and so on
    special_ids: dict[str, int]  # by role: "eos" and so on
    control_tokens: dict[str, int]  # special tokens that do not belong in ordinary text
    unknown_id: int | None
    byte_level: bool
    ascii_normalizer: AsciiNormalizer | None
    chat_templates: dict[str, str]
    model_max_length: int | None
    split_special_tokens: bool
    feeds_type_ids: bool


def load_tokenizer(files: ModelFiles, python: str | None, remote_code: bool) -> TokenizerSpec:
    named = Path(files.name)
    if named.is_file() and named.name not in ("tokenizer.json", "config.json", "tokenizer_config.json"):
        return _from_files(named, ModelFiles(files.name, (named,)), f"{named.name} alone")
    folder = files.tokenizer_folder()
    if folder is None:
        raise AuditError(f"{files.name} has no tokenizer files. Name the tokenizer with --tokenizer.")
    own = ModelFiles(files.name, (folder,))
    path = own.path("tokenizer.json")
    source = "tokenizer.json with the overrides of tokenizer_config.json; no training environment was asked"
    if environment := find_environment(python):
        try:
            answer = ask(environment, folder, remote_code)
        except AuditError as error:
            if python or path is None:
                raise
            source = f"tokenizer.json with its overrides, because the training environment failed: {error}"
        else:
            source = f"{answer['class']} of transformers {environment.transformers}, through {environment.python}"
            spec = _spec(orjson.loads(answer["backend"]), answer, source)
            # transformers builds a tokenizer of only special tokens when it cannot read the vocabulary.
            if spec.size <= len(spec.control_tokens) + len(spec.special_tokens) and path is None:
                raise AuditError(f"The vocabulary in {folder} did not load. Pass --tokenizer a whole tokenizer.")
            return spec
    if path is None:
        raise AuditError(
            f"{files.name} has no tokenizer.json, and only transformers can build one from its other files. "
            "Pass --python with the interpreter of your training environment."
        )
    return _from_files(path, own, source)


def live_tokenizer(tokenizer: Any) -> TokenizerSpec:
    """From a tokenizer object of transformers, or of either line of tokenizers."""
    source = f"the {type(tokenizer).__name__} object that was passed in"
    if hasattr(tokenizer, "special_tokens_map"):
        try:
            answer = probe.describe(tokenizer)
        except ValueError as error:
            raise AuditError(f"{error}. Pass a fast tokenizer, or scan the stored ids.") from error
        return _spec(orjson.loads(answer["backend"]), answer, source)
    if hasattr(tokenizer, "to_str"):
        backend = orjson.loads(tokenizer.to_str())
    elif type(tokenizer).__name__ == "CompiledTokenizer":
        backend = orjson.loads(tokenizer.__reduce__()[1][0])
    else:
        raise AuditError(f"tokenizer= takes a name, a path or a tokenizer, not {type(tokenizer).__name__}.")
    return _spec(backend, apply_overrides(backend, ModelFiles("", (Path(__file__),))), source)


def _from_files(path: Path, files: ModelFiles, source: str) -> TokenizerSpec:
    try:
        backend = orjson.loads(path.read_bytes())
        return _spec(backend, apply_overrides(backend, files), source)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise AuditError(
            f"{path} is not a whole tokenizer ({type(error).__name__}: {error}). Download or save it again."
        ) from error


def _spec(backend: Json, about: Json, source: str) -> TokenizerSpec:
    # Stored truncation or padding would make every row measure the same.
    backend["truncation"] = backend["padding"] = None
    model = backend["model"]
    if model.get("dropout"):
        model["dropout"] = None
    added = backend.get("added_tokens") or []
    ids = {token["content"]: token["id"] for token in added}
    special = about["special_tokens"]
    if not ids.keys() >= {*special.values(), model.get("unk_token")} - {None}:
        ids = vocabulary(backend) | ids
    unknown = model.get("unk_id", ids.get(model.get("unk_token")))
    if model.get("byte_fallback"):
        unknown = None
    templates = about["chat_template"] or {}
    if isinstance(templates, list):
        templates = {entry["name"]: entry["template"] for entry in templates}
    vocab = model.get("vocab", ())
    largest = max(vocab.values(), default=-1) if isinstance(vocab, dict) else len(vocab) - 1
    serialised = orjson.dumps(backend)
    return TokenizerSpec(
        backend=serialised,
        digest=hashlib.sha256(serialised + str(about["split_special_tokens"]).encode()).hexdigest(),
        source=source,
        size=max([largest, *(token["id"] for token in added)]) + 1,
        special_tokens=special,
        special_ids={role.removesuffix("_token"): ids[name] for role, name in special.items() if name in ids},
        control_tokens={
            token["content"]: token["id"]
            for token in added
            if token.get("special") and token["id"] != unknown and not _is_placeholder(token["content"], special)
        },
        unknown_id=unknown,
        byte_level=b'"ByteLevel"' in orjson.dumps([backend.get("pre_tokenizer"), backend.get("decoder")]),
        ascii_normalizer=AsciiNormalizer.of(backend),
        chat_templates={"default": templates} if isinstance(templates, str) else templates,
        model_max_length=length_or_none(about["model_max_length"]),
        split_special_tokens=about["split_special_tokens"],
        feeds_type_ids=about["feeds_type_ids"],
    )


def _is_placeholder(token: str, special: dict[str, str]) -> bool:
    """Masks and sentinels are written into text on purpose."""
    return token == special.get("mask_token") or token.startswith("<extra_id_")

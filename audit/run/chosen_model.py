"""Chooses the model and tokenizer to check against, and works out the bounds."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Bounds
from audit.core.settings import Settings, resolve
from audit.model.files import ModelFiles, locate
from audit.model.limits import ModelFacts, ModelLimits, read_facts
from audit.tokenizing.compiled import Compiled, start_compiling
from audit.tokenizing.tokenizer import TokenizerSpec, live_tokenizer, load_tokenizer

STAND_IN = "openai-community/gpt2"
TRL_MAX_LENGTH = 1024
# The stand-in's config, so that stored ids can be scanned with no download at all.
STAND_IN_FACTS = ModelFacts(
    ModelLimits(
        max_length=1024,
        hard_limit=True,
        embedding_rows=50257,
        explanation={
            "max_length": "1,024 positions (n_positions); a longer input crashes",
            "embedding_rows": "vocab_size in config.json",
        },
    ),
    model_type="gpt2",
    crash_length=1024,
    position_rows=1024,
    special_ids={"bos": 50256, "eos": 50256},
)


@dataclass
class ChosenModel:
    settings: Settings
    live: Any = None  # a tokenizer object
    name: str | None = None
    files: ModelFiles | None = None
    facts: ModelFacts = field(default_factory=ModelFacts)
    stand_in: bool = False
    compiling: Future[Compiled] | None = None  # the tokenizer, if it was given a head start

    @classmethod
    def choose(cls, settings: Settings, dataset_folder: str | None, live: Any) -> ChosenModel:
        own_tokenizer = bool(settings.tokenizer or live is not None)
        name = settings.model or _model_in(dataset_folder)
        if not name and not own_tokenizer:
            return cls(settings, None, STAND_IN, None, STAND_IN_FACTS, stand_in=True)
        if name:
            files = locate(name, not own_tokenizer, settings.trust_remote_code)
            if not files.path("config.json") and not files.tokenizer_folder():
                raise AuditError(f"{name} has no config.json and no tokenizer files. Name the model's own folder.")
        elif settings.tokenizer and not os.path.isfile(settings.tokenizer):
            name, files = settings.tokenizer, locate(settings.tokenizer, True, settings.trust_remote_code)
        else:
            return cls(settings, live)
        return cls(settings, live, name, files, read_facts(files))

    @cached_property
    def tokenizer(self) -> TokenizerSpec:
        settings = self.settings
        if self.live is not None:
            return live_tokenizer(self.live)
        files = self.files
        if settings.tokenizer or files is None:
            files = locate(settings.tokenizer or STAND_IN, True, settings.trust_remote_code)
        return load_tokenizer(files, settings.python, settings.trust_remote_code)

    def tokenizer_if_any(self) -> TokenizerSpec | None:
        """For stored ids, which are measured without one."""
        if self.stand_in:
            return None
        try:
            return self.tokenizer
        except AuditError:
            if self.settings.tokenizer or self.settings.python not in (None, "none") or self.live is not None:
                raise
            return None

    def eos_id(self) -> int:
        tokenizer = self.tokenizer_if_any()
        known = self.facts.special_ids | (tokenizer.special_ids if tokenizer else {})
        if "eos" not in known:
            raise AuditError("The model names no EOS, so documents in a bare .bin cannot be told apart. Pass --eos-id.")
        return known["eos"]

    def chat_templates(self, tokenizer: TokenizerSpec) -> dict[str, str]:
        given = self.settings.chat_template
        if given in tokenizer.chat_templates:
            return {"default": tokenizer.chat_templates[given]}
        if given and not os.path.isfile(given):
            raise AuditError(f"--chat-template takes a file, and there is none at {given[:200]}.")
        if given:
            return {"default": Path(given).read_text(encoding="utf-8-sig", errors="replace")}
        if not tokenizer.chat_templates:
            which = f"{STAND_IN}, the stand-in for a model," if self.stand_in else self.name or "The tokenizer"
            raise AuditError(
                f"This is chat data, and {which} has no chat template. "
                "Name a chat model with --model, or pass the trainer's template with --chat-template FILE."
            )
        return tokenizer.chat_templates

    @property
    def requested_length(self) -> int | None:
        return self.settings.max_length or (TRL_MAX_LENGTH if self.settings.trainer == "trl" else None)

    @property
    def length_origin(self) -> str:
        return "--max-length" if self.settings.max_length else "TRL's default of"

    def bounds(self, tokenizer: TokenizerSpec | None) -> tuple[Bounds, dict[str, str]]:
        """The bounds, and how each was worked out."""
        settings, facts, limits = self.settings, self.facts, self.facts.limits
        how = {"max_length": "no config.json", "embedding_rows": "no config.json"} | limits.explanation
        declared, crash, asked = limits.max_length, facts.crash_length, self.requested_length
        if declared is None and tokenizer and tokenizer.model_max_length:
            declared = tokenizer.model_max_length
            how["max_length"] += f", so the tokenizer's model_max_length of {declared:,} is assumed"
        if self.stand_in and asked and asked > (crash or 0):
            declared = crash = None  # The user's limit says more about their model than a stand-in's does.
        length = min(asked, crash or asked) if asked else declared
        if asked and asked == length:
            own = f". The model's own: {how['max_length']}" if declared else ""
            how["max_length"] = f"{self.length_origin} {asked:,}{own}"

        def reserved(value: int | None) -> int | None:
            return None if value is None else value - settings.reserve

        if length is not None and settings.reserve:
            if length <= settings.reserve:
                raise AuditError(f"--reserve {settings.reserve:,} leaves none of {length:,} positions. Lower it.")
            how["max_length"] += f"; {length:,} - {settings.reserve:,} reserved = {length - settings.reserve:,}"
        target_crash = limits.max_target_length if limits.hard_target_limit else None
        target = limits.max_target_length or (declared if facts.encoder_decoder else None)
        if asked_target := settings.max_target_length:
            target = min(asked_target, target_crash or asked_target)
            how |= {"max_target_length": f"--max-target-length {target:,}"} if target == asked_target else {}
        if settings.vocab_size:
            how["embedding_rows"] = "--vocab-size"
        bounds = Bounds(
            max_length=reserved(length),
            max_target_length=target,
            crash_length=reserved(crash),
            trained_length=reserved(declared),
            target_crash_length=target_crash,
            embedding_rows=settings.vocab_size or limits.embedding_rows,
            target_embedding_rows=facts.target_embedding_rows and (settings.vocab_size or facts.target_embedding_rows),
            type_rows=facts.type_rows,
            position_rows=crash and facts.position_rows,
            num_labels=settings.num_labels or facts.num_labels,
            labels_are_classes=facts.labels_are_classes or bool(settings.num_labels),
            causal=facts.causal,
            packed=settings.packed,
            cut_by_trainer=bool(asked) or declared != facts.crash_length is not None,
        )
        return bounds, how

    def for_stored_ids(self) -> ChosenModel:
        """With both limits given, stored ids need no model at all."""
        if self.stand_in and self.settings.vocab_size and self.requested_length:
            return replace(self, name=None, facts=ModelFacts(), stand_in=False)
        return self


def head_start(dataset: Sequence[str], given: Mapping[str, Any]) -> ChosenModel | None:
    """Sets a named model's tokenizer compiling, which takes about as long as importing the rest of the program."""
    settings, _ = resolve(given)
    if not settings.model or not all(map(os.path.exists, dataset)):
        return None  # The dataset decides which tokenizer is needed, or is the first thing to complain of.
    model = ChosenModel.choose(settings, None, None)
    with suppress(AuditError):  # Stored ids can do without one.
        model.compiling = start_compiling(model.tokenizer)
    return model


def _model_in(folder: str | None) -> str | None:
    if folder is None or storage.is_remote(folder):
        return None
    files = ModelFiles(folder, (Path(folder),))
    has_config = (path := files.path("config.json")) and b'"model_type"' in path.read_bytes()
    return folder if has_config or files.path("tokenizer.json") or files.path("adapter_config.json") else None

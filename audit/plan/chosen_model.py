"""Chooses the model and tokenizer to check against, and works out the bounds."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.settings import Settings, resolve
from audit.media.transcripts import ctc_tokenizer, with_language
from audit.model.files import ModelFiles, locate
from audit.model.limits import ModelFacts, ModelLimits, read_facts
from audit.tokenizing.checked_shortcut import is_known_as_wrong
from audit.tokenizing.compiled import Compiling
from audit.tokenizing.spec import TokenizerSpec
from audit.tokenizing.tokenizer import live_tokenizer, load_tokenizer

STAND_IN = "openai-community/gpt2"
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
    stop_ids=(50256,),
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
    compiling: Compiling | None = None  # the tokenizer, if it was given a head start
    meanwhile: Callable[[], object] = object  # what to do while another interpreter loads the tokenizer

    @classmethod
    def choose(cls, settings: Settings, dataset_folder: str | None, live: Any) -> ChosenModel:
        own_tokenizer = bool(settings.tokenizer or live is not None)
        name = settings.model or _model_in(dataset_folder)
        if not name and not own_tokenizer:
            return cls(settings, None, STAND_IN, None, STAND_IN_FACTS, stand_in=True)
        if name:
            files = locate(
                name,
                not own_tokenizer,
                settings.trust_remote_code,
                revision=settings.revision,
                subfolder=settings.subfolder,
            )
            if not files.path("config.json") and not files.tokenizer_folder():
                raise AuditError(f"{name} has no config.json and no tokenizer files. Name the model's own folder.")
        elif settings.tokenizer and not os.path.isfile(settings.tokenizer):
            name, files = settings.tokenizer, locate(settings.tokenizer, True, settings.trust_remote_code)
        else:
            return cls(settings, live)
        return cls(settings, live, name, files, replace(read_facts(files), caveat=files.caveat))

    @cached_property
    def tokenizer(self) -> TokenizerSpec:
        settings = self.settings
        if self.live is not None:
            tokenizer = live_tokenizer(self.live)
        else:
            files = self.files
            if settings.tokenizer or files is None:
                files = locate(settings.tokenizer or STAND_IN, True, settings.trust_remote_code)
            if alphabet := ctc_tokenizer(files, settings.language):
                return alphabet
            tokenizer = load_tokenizer(files, settings.python, settings.trust_remote_code, self.meanwhile)
        if is_known_as_wrong(tokenizer):
            tokenizer = replace(tokenizer, shortcut=None)
        return with_language(tokenizer, settings.language) if settings.language else tokenizer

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
            if "{{" in given:
                return {"default": given}
            raise AuditError(f"--chat-template takes a file or a template's text, and there is no file {given[:200]}.")
        if given:
            return {"default": Path(given).read_text(encoding="utf-8-sig", errors="replace")}
        # This imports NumPy and Arrow, which `compiling_model` must precede.
        from audit.media.images import processor_template

        if self.files and not self.settings.tokenizer and self.live is None and (own := processor_template(self.files)):
            return {"default": own}
        if not tokenizer.chat_templates:
            which = f"{STAND_IN}, the stand-in for a model," if self.stand_in else self.name or "The tokenizer"
            raise AuditError(
                f"This is chat data, and {which} has no chat template. "
                "Name a chat model with --model, or pass the trainer's template with --chat-template FILE."
            )
        return tokenizer.chat_templates

    def for_stored_ids(self, requested_length: int | None) -> ChosenModel:
        """With both limits given, stored ids need no model at all."""
        if self.stand_in and self.settings.vocab_size and requested_length:
            return replace(self, name=None, facts=ModelFacts(), stand_in=False)
        return self


def compiling_model(
    dataset: Sequence[str], given: Mapping[str, Any], guessed: Compiling | None, meanwhile: Callable[[], object]
) -> ChosenModel | None:
    """Sets a named model's tokenizer compiling, which takes about as long as importing the rest of the program."""
    settings, _ = resolve(given)
    if not settings.model or not all(map(os.path.exists, dataset)):
        return None  # The dataset decides which tokenizer is needed, or is the first thing to complain of.
    model = replace(ChosenModel.choose(settings, None, None), meanwhile=meanwhile)
    with suppress(AuditError):  # Stored ids can do without one.
        is_right = guessed and guessed.digest == model.tokenizer.digest
        model.compiling = guessed if is_right else Compiling(model.tokenizer)
    return model


def _model_in(folder: str | None) -> str | None:
    if folder is None or storage.is_remote(folder):
        return None
    files = ModelFiles(folder, (Path(folder),))
    has_config = (path := files.path("config.json")) and b'"model_type"' in path.read_bytes()
    return folder if has_config or files.path("tokenizer.json") or files.path("adapter_config.json") else None

# mypy: disable-error-code="import-not-found"
"""Rows to ids, by LLaMA-Factory's own functions. rows.py describes the interface."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import os
from collections import defaultdict
from typing import Any
from unittest import mock

from llamafactory.data import loader, template
from llamafactory.data.converter import get_dataset_converter
from llamafactory.data.parser import DatasetAttr
from llamafactory.hparams import DataArguments, ModelArguments
from llamafactory.model import load_tokenizer
from transformers.models.auto import processing_auto

from audit.trainers.inside.llamafactory_arguments import OF_THE_REHEARSAL, as_read
from audit.trainers.inside.markers import foreign_template
from audit.trainers.inside.rehearse_llamafactory import LlamaFactoryRehearsal
from audit.trainers.inside.stage import Stage

_NO_LIMIT = 1 << 40


def _arguments(kind: Any, values: dict[str, Any]) -> Any:
    return kind(**{field.name: values[field.name] for field in dataclasses.fields(kind) if field.name in values})


def _data_stage(setup: dict[str, Any]) -> str:
    return "rm" if setup["stage"] == "dpo" else str(setup["stage"])


class LlamaFactoryPreparation:
    def __init__(self, setup: dict[str, Any]) -> None:
        values = {key: value for key, value in as_read(setup["values"]).items() if key not in OF_THE_REHEARSAL}
        values["cutoff_len"] = _NO_LIMIT
        model, self._data = _arguments(ModelArguments, values), _arguments(DataArguments, values)
        # A model with no processor would have its tokenizer loaded a second time, only to be thrown away.
        with mock.patch.object(processing_auto, "AutoTokenizer", create=True):
            loaded = load_tokenizer(model)
        self.tokenizer = loaded["tokenizer"]
        own_template, own_ids = self.tokenizer.chat_template, set(self.tokenizer.added_tokens_decoder)
        # The trainer edits its registered template in place.
        registered = dict(template.TEMPLATES)
        template.TEMPLATES.update({name: copy.copy(own) for name, own in registered.items()})
        self._template = template.get_template_and_fix_tokenizer(self.tokenizer, self._data)
        template.TEMPLATES.update(registered)

        stage = _data_stage(setup)
        self._processor = loader._get_dataset_processor(
            self._data, stage, self._template, self.tokenizer, loaded["processor"]
        )
        self._preprocess = self._processor.preprocess_dataset
        self._is_prompt = stage == "ppo"
        self._converters = {name: self._converter(name, about) for name, about in setup["datasets"].items()}
        self.resized_to = len(self.tokenizer) if model.resize_vocab else None
        self.sources = [os.path.dirname(inspect.getfile(loader))]
        if self._converters:  # Stored ids need no template.
            new_ids = set(self.tokenizer.added_tokens_decoder) - own_ids
            added = [] if model.resize_vocab else sorted(own for own in new_ids if own >= self.tokenizer.vocab_size)
            name, unseen = self._data.template or "of the tokenizer", self.tokenizer.convert_ids_to_tokens(added)
            self.foreign_templates = [foreign_template(name, self._sample(stage), self.tokenizer, own_template, unseen)]

    def _sample(self, stage: str) -> str:
        """A plain exchange as it is fed. Its system prompt takes the place of the config's, which may hold any tags."""
        answers = [{"role": "assistant", "content": "Yes."}] * (2 if stage in ("rm", "kto") else 1)
        aligned = {"_prompt": [[{"role": "user", "content": "Fog?"}]], "_response": [answers], "_system": ["Answer."]}
        try:
            encoded = self._preprocess(defaultdict(lambda: [None], aligned))
            return str(self.tokenizer.decode((encoded.get("chosen_input_ids") or encoded["input_ids"])[0]))
        except Exception:
            return ""  # It fails on the rows as well, and is quoted there.

    def rehearse(self, setup: dict[str, Any], stage: Stage) -> None:
        LlamaFactoryRehearsal(setup, stage).run(self._template, self.tokenizer, _data_stage(setup))

    def _converter(self, name: str, about: dict[str, Any]) -> Any:
        attributes = DatasetAttr("file", dataset_name=name)
        attributes.join(about)
        return get_dataset_converter(attributes.formatting, attributes, self._data)

    def encode(self, dataset: str, row: dict[str, Any]) -> dict[str, Any] | str:
        converter = self._converters[dataset]
        aligned = converter(_as_loaded(row, converter.dataset_attr))
        encoded = self._preprocess({key: [value] for key, value in aligned.items()})
        prefixes = [prefix for prefix in ("", "chosen_", "rejected_") if encoded.get(f"{prefix}input_ids")]
        if not prefixes:
            if aligned["_prompt"]:
                return "it lacks the answer that this stage needs"
            return "its turns do not alternate between the role tags of dataset_info.json, or one is missing"
        if self._is_prompt or ("labels" not in encoded and "chosen_labels" not in encoded):
            return {"sequences": [(encoded["input_ids"][0], None)]}
        sequences = [(encoded[f"{prefix}input_ids"][0], encoded[f"{prefix}labels"][0]) for prefix in prefixes]
        # Such a template keeps the final EOS out of the count, and labels the first token after an answer.
        is_apart = self._template.efficient_eos and self._processor.__class__.__name__.startswith("Supervised")
        return {"sequences": sequences, "spares_answers": {"eos_apart": is_apart}}

    def encode_within(self, dataset: str, row: dict[str, Any], limit: int) -> dict[str, Any] | str:
        self._data.cutoff_len = limit
        try:
            return self.encode(dataset, row)
        finally:
            self._data.cutoff_len = _NO_LIMIT


def _as_loaded(row: dict[str, Any], attributes: Any) -> dict[str, Any]:
    """`datasets` gives every message the keys of all, so one with only tool calls has a content of None."""
    messages = row.get(attributes.messages)
    if not isinstance(messages, list):
        return row
    blank = {attributes.role_tag: None, attributes.content_tag: None}
    return row | {attributes.messages: [blank | own if isinstance(own, dict) else own for own in messages]}

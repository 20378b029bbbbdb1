# mypy: disable-error-code="import-not-found"
"""Rows to ids, by axolotl's own functions. rows.py describes the interface."""

from __future__ import annotations

import inspect
import os
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

from axolotl import prompt_strategies
from axolotl.loaders import load_tokenizer
from axolotl.utils.chat_templates import extract_chat_template_args, get_chat_template
from axolotl.utils.data import rl, sft, streaming, wrappers
from axolotl.utils.dict import DictDefault
from datasets import Dataset

from audit.trainers.inside import axolotl_settings as settings
from audit.trainers.inside.axolotl_rehearsal import AxolotlRehearsal
from audit.trainers.inside.markers import ForeignTemplate, foreign_template
from audit.trainers.inside.stage import Stage

_NO_LIMIT = 1 << 40
_IGNORED = -100
_PLAIN_CHAT = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello"}]
# How the names of the settings start that rows are measured by, where the config as a whole is refused.
_OF_FORMATTING = (
    *settings.LISTS,
    *("base_model", "revision_of_model", "trust_remote_code", "token", "special_tokens", "added_tokens", "eot_tokens"),
    *("chat_template", "default_system_message", "train_on_inputs", "min_sample_len", "rl", "reward_model"),
)
_ANY_RUN = {
    "learning_rate": 1,
    "micro_batch_size": 1,
    "gradient_accumulation_steps": 1,
    "max_steps": 1,
    "remove_unused_columns": False,
}

Row = dict[str, Any]
Labelled = tuple[list[int], list[int]]  # ids and labels
Encoder = Callable[[Row], "Row | str"]


class AxolotlPreparation:
    def __init__(self, setup: dict[str, Any]) -> None:
        self._trusts_code = setup["trusts_code"]
        self.sources = [str(settings.PACKAGE / part) for part in settings.FORMATTING_SOURCES]
        values = setup["values"] | {"skip_prepare_dataset": None}
        try:
            self._cfg = cfg = settings.checked(values, self._trusts_code)
        except Exception:  # The rehearsal reports it, beside what is wrong with the rows.
            values = {key: value for key, value in values.items() if key.startswith(_OF_FORMATTING)}
            self._cfg = cfg = settings.checked(values | _ANY_RUN, self._trusts_code)
        self.tokenizer = load_tokenizer(cfg)
        self.resized_to = len(self.tokenizer)
        cfg.sequence_len = _NO_LIMIT
        self._collates = setup["collates"]
        self._encoders = {name: self._encoder(key, index) for name, (key, index) in setup["datasets"].items()}
        self.foreign_templates = [self._foreign_template(cfg[key][index]) for key, index in setup["datasets"].values()]

    def encode(self, dataset: str, row: Row) -> Row | str:
        return self._encoders[dataset](row)

    def rehearse(self, setup: dict[str, Any], stage: Stage) -> None:
        cfg = settings.checked(setup["values"], self._trusts_code)
        if ignored := settings.ignored(setup["values"], cfg):
            stage.doubts["settings that axolotl ignores"] = (
                f"Not understood, and ignored by axolotl without a word: {', '.join(ignored)}. Correct or remove that."
            )
        stage.not_understood += settings.acting_later(cfg)
        AxolotlRehearsal(cfg, self.tokenizer, setup, stage).run()

    def _encoder(self, key: str, index: int) -> Encoder:
        cfg = self._cfg
        if key == "pretraining_dataset":
            return self._pretraining_encoder()
        about = DictDefault(cfg[key][index])
        self.sources += filter(os.path.isfile, filter(None, (cfg.chat_template_jinja, about.chat_template_jinja)))
        if self._collates:
            from audit.trainers.inside.axolotl_vision import collating_encoder  # Only such a run needs its packages.

            self.sources.append(str(settings.PACKAGE / "processing_strategies.py"))
            return collating_encoder(cfg, self.tokenizer)
        if cfg.rl:
            encode = self._encode_prompt if cfg.rl in settings.GENERATING_METHODS else self._encode_preference
            return partial(encode, self._transform(about.type, index))
        if cfg.reward_model:
            return partial(_encode_for_rewards, self._strategy(about))
        return partial(self._encode_supervised, self._strategy(about))

    def _foreign_template(self, about: Any) -> ForeignTemplate | None:
        words = re.split("[.:]", about.type) if isinstance(about.type, str) else []
        if "chat_template" in words or self._cfg.rl in settings.GENERATING_METHODS:
            name, source = extract_chat_template_args(self._cfg, about)
        elif spelt := {"chatml", "llama3"} & set(words):  # These types write that template's markers themselves.
            name, source = spelt.pop(), None
        else:
            return None
        tokenizer = self.tokenizer
        try:
            template = get_chat_template(name, source, tokenizer)
            sample = tokenizer.apply_chat_template(_PLAIN_CHAT, chat_template=template, tokenize=False)
        except Exception:  # A template may want more than plain words. Each row shows whether it raises.
            return None
        own_template = tokenizer.init_kwargs.get("chat_template")
        return foreign_template(getattr(name, "value", name), sample, tokenizer, own_template)

    def _pretraining_encoder(self) -> Encoder:
        cfg = self._cfg
        if cfg.sample_packing:
            return partial(self._encode_supervised, self._strategy(sft._extract_pretraining_config(cfg)))
        column = cfg.pretraining_dataset[0].get("text_column") or "text"
        encode = partial(streaming.encode_streaming, tokenizer=self.tokenizer, max_tokens=_NO_LIMIT, text_column=column)
        ending = [self.tokenizer.eos_token_id] if cfg.pretraining_sample_concatenation else []
        return lambda row: {
            "sequences": [(encode({column: [row[column]]}, concatenate=False)["input_ids"][0] + ending, None)]
        }

    def _check_trust(self, kind: Any, folder: str = "") -> None:
        """A dataset's type is the name of a module to import."""
        if not isinstance(kind, str) or self._trusts_code or kind.startswith("axolotl.prompt_strategies."):
            return
        own = {module.name for module in pkgutil.iter_modules([os.path.join(prompt_strategies.__path__[0], folder)])}
        if re.split("[.:]", kind)[0] not in own | set(wrappers.DATASET_HANDLERS):
            raise ValueError(
                f"the type {kind} is not axolotl's own. If it is code that you trust, pass --trust-remote-code"
            )

    def _strategy(self, about: Any) -> Any:
        """The trainer chooses the strategy, and is stopped where it would map it over the dataset."""
        self._check_trust(about.type)
        base, style = sft._parse_dataset_type(about.type)
        with mock.patch.object(wrappers, "wrap_dataset_for_tokenized_prompt", lambda strategy, *_, **__: strategy):
            strategy, _ = wrappers.get_dataset_wrapper(
                about, self.tokenizer, self._cfg, base, Dataset.from_dict({}), style
            )
        if not hasattr(strategy, "tokenize_prompt"):
            raise ValueError(f"the type {about.type} prepares only whole datasets. Pass --python none for estimates")
        self.sources.append(inspect.getfile(type(strategy)))
        return strategy

    def _encode_supervised(self, strategy: Any, row: Row) -> Row | str:
        if getattr(strategy, "filter_rows", None) and not strategy.filter_rows(row):
            return "its prompt strategy filters it out"
        if strategy.supports_batched:
            batch = strategy.tokenize_prompt({key: [value] for key, value in row.items()})
            encoded = {key: [item for part in batch.get(key, ()) for item in part] for key in ("input_ids", "labels")}
        else:
            encoded = strategy.tokenize_prompt(row)
        ids, labels, least = encoded["input_ids"], encoded.get("labels"), self._cfg.min_sample_len or 2
        if len(ids) < least:
            return f"it has fewer than {least} tokens"
        is_plain_text = type(strategy).__name__.startswith(("Completion", "Pretrain"))
        return {"sequences": [(ids, None if is_plain_text else labels)]}

    def _transform(self, kind: Any, index: int) -> Callable[[Row], Row]:
        if not kind:
            return dict
        family = next((name for name in ("kto", "orpo") if self._cfg.rl == name), "dpo")
        self._check_trust(kind, family)
        name = kind if isinstance(kind, str) else "user_defined.default"
        loaded = getattr(rl, f"load_{family}")(name, self._cfg, dataset_idx=index)
        if loaded is None:
            raise ValueError(f"the type {name} could not be loaded for rl: {family}")
        transform = loaded[0] if isinstance(loaded, tuple) else loaded
        self.sources.append(inspect.getfile(transform))
        takes_tokenizer = "tokenizer" in inspect.signature(transform).parameters
        return partial(transform, tokenizer=self.tokenizer) if takes_tokenizer else transform

    def _encode_preference(self, transform: Callable[[Row], Row], row: Row) -> Row:
        """axolotl counts the parts one by one to drop a row. TRL then joins them, and appends EOS."""
        sample, tokenizer = row | transform(dict(row)), self.tokenizer
        rl._drop_long_sequences(sample, self._cfg.rl, tokenizer, _NO_LIMIT)
        answers = [sample[side] for side in (("completion",) if self._cfg.rl == "kto" else ("chosen", "rejected"))]
        counts = list(map(len, tokenizer([sample["prompt"], *answers], add_special_tokens=False)["input_ids"]))
        joined = self._joined_for_odds if self._cfg.rl in ("orpo", "simpo") else self._joined
        return {"sequences": joined(sample, answers), "length": counts[0] + max(counts[1:])}

    def _joined_for_odds(self, sample: Row, _: list[str]) -> list[Labelled]:
        from trl.experimental import cpo, orpo

        trainer = object.__new__(orpo.ORPOTrainer if self._cfg.rl == "orpo" else cpo.CPOTrainer)  # With no model.
        vars(trainer).update(processing_class=self.tokenizer, is_encoder_decoder=False, max_length=_NO_LIMIT)
        fed = trainer.tokenize_row(sample)
        return [(fed[f"{side}_input_ids"], fed[f"{side}_labels"]) for side in ("chosen", "rejected")]

    def _joined(self, sample: Row, answers: list[str]) -> list[Labelled]:
        tokenizer = self.tokenizer
        ended = [answer if answer.endswith(tokenizer.eos_token) else answer + tokenizer.eos_token for answer in answers]
        prompt, *wholes = (self._as_fed(sample["prompt"] + answer) for answer in ("", *ended))
        start = len(prompt)
        return [(ids, [_IGNORED] * min(start, len(ids)) + ids[start:]) for ids in wholes]

    def _as_fed(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer(text)["input_ids"]
        is_doubled = self._cfg.rl != "kto" and ids[:2] == [self.tokenizer.bos_token_id] * 2
        return ids[1:] if is_doubled else ids

    def _encode_prompt(self, transform: Callable[[Row], Row], row: Row) -> Row:
        from trl import GRPOTrainer

        trainer = object.__new__(GRPOTrainer)  # With no model, and with none of the options that axolotl leaves unset.
        vars(trainer).update(processing_class=self.tokenizer, _is_vlm=False, chat_template_kwargs={})
        vars(trainer).update(dict.fromkeys(("environment_factories", "tools", "chat_template")))
        [ids], *_ = trainer._tokenize_prompts([(row | transform(dict(row)))["prompt"]])
        return {"sequences": [(ids, None)]}


def _encode_for_rewards(strategy: Any, row: Row) -> Row:
    encoded = strategy.tokenize_prompt(dict(row))
    return {"sequences": [(encoded[f"{side}_ids"], None) for side in ("chosen", "rejected")]}

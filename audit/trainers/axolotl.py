"""axolotl: its config, its dataset types, and what it does at `sequence_len`."""

from __future__ import annotations

import os
from dataclasses import replace

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Bounds, Json, Layout
from audit.core.settings import FixSettings
from audit.formats.discovery.inspection import Inspection
from audit.trainers.asked import AskedTrainer
from audit.trainers.axolotl_types import typed
from audit.trainers.base import refused_layout
from audit.trainers.config import Config, Dataset, Written, loader_of

_PRETRAINING = "pretraining_dataset"
_LISTS = ("datasets", "test_datasets", _PRETRAINING)
_FOLLOWED_METHODS = (None, "dpo", "ipo", "kto", "orpo", "simpo")
_PLACE_KEYS = ("path", "data_files", "ds_type", "name", "split", "revision")
_STORED_IDS = ("input_ids", "attention_mask", "labels")
_COMPLETION_SLICES = 64
# Settings that change the tokens, in ways that asking for single rows does not show.
_NOT_HONOURED = {
    "eval_sequence_len": "evaluation rows were held to sequence_len",
    "use_pose": "the positions that it skips to were not checked",
    "processor_type": "rows were measured by the tokenizer alone",
    "skip_prepare_dataset": "rows were measured as if they were prepared",
    "streaming": "rows were measured as if they were not streamed",
    "shrink_embeddings": "ids were held to the model's own embedding",
}
_AT_LIMIT = {
    "drop": "axolotl drops these rows, and logs only their number.",
    "truncate": "axolotl cuts off the end, with its EOS (excess_length_strategy: truncate).",
    "raise": "axolotl raises on the first of them (excess_length_strategy: raise).",
}


class Axolotl(AskedTrainer):
    name = "axolotl"
    title = "axolotl"
    tested_version = "0.19.0"
    model_key = "base_model"
    limit_key = "sequence_len"
    default_limit = 512
    variables = {"AXOLOTL_DO_NOT_TRACK": "1", "AXOLOTL_IS_PREPROCESS": "1", "AXOLOTL_LOG_LEVEL": "ERROR"}  # noqa: RUF012

    _excess = "drop"
    _is_pretraining = False
    _slices = False  # whether any dataset is of the type that is sliced to the limit

    @classmethod
    def recognises(cls, values: Json) -> bool:
        return cls.model_key in values and any(key in values for key in _LISTS)

    def read(self, config: Config) -> None:
        if stated := config.values.get(_PRETRAINING):
            entries = stated if isinstance(stated, list) else [stated if isinstance(stated, dict) else {"path": stated}]
            self.config = config = config.with_values(**{_PRETRAINING: entries})
        self._is_pretraining = bool(stated)
        self._excess = config.get("excess_length_strategy", str) or "drop"
        if self._excess not in _AT_LIMIT:
            raise AuditError(f"excess_length_strategy in {config.name} takes drop, truncate or raise. Correct it.")
        self._places: dict[str, tuple[str, int]] = {}
        for key in (_PRETRAINING if stated else "datasets", "test_datasets"):
            # Of several datasets for pre-training, the trainer reads the first.
            for index, entry in enumerate(config.entries(key)[: 1 if key == _PRETRAINING else None]):
                self._places[name := f"{key}[{index}]"] = key, index
                self.datasets.append(self._dataset(config, name, key, entry))
        kinds = [config.entries(key)[index].get("type") for key, index in self._places.values()]
        self._slices = "completion" in kinds and not stated
        tokenizer = config.get("tokenizer_config", str)
        self.settings = replace(
            self.settings,
            packed=bool(config.values.get("sample_packing")) if stated else all(kind == "completion" for kind in kinds),
            tokenizer=tokenizer and config.local_or_named(tokenizer),
            revision=config.get("revision_of_model", str),
        )
        self._note_what_is_not_followed(config)

    def _note_what_is_not_followed(self, config: Config) -> None:
        values, method = config.values, config.get("rl", str)
        for key, how in _NOT_HONOURED.items():
            if values.get(key) and not (key == "streaming" and self._is_pretraining):
                self.doubts[key] = f"{key} is not honoured: {how}."
        if values.get("plugins") and not self.settings.trust_remote_code:
            self.doubts["plugins"] = "plugins is not honoured, since it runs Python code. Pass --trust-remote-code."
        if method in ("orpo", "simpo"):
            self.doubts["the ids of each pair"] = f"rl: {method} is not honoured in full: pairs were joined as for dpo."
        rewards = next((key for key in ("reward_model", "process_reward_model") if values.get(key)), None)
        if unfollowed := rewards or (method not in _FOLLOWED_METHODS and f"rl: {method}"):
            self.can_ask = False
            self.doubts["the exact lengths"] = f"Lengths are estimates: {unfollowed} is not honoured."

    def _dataset(self, config: Config, name: str, key: str, entry: Json) -> Dataset:
        path, files = config.required("path", entry), entry.get("data_files")
        # Beside a local folder, the files are named from the working folder.
        is_beside = files and key != _PRETRAINING and os.path.isdir(config.located(path))
        paths = config.loaded_paths("json" if is_beside else path, files)
        is_eval, subset = key == "test_datasets", entry.get("name")
        split = (
            None if files or loader_of(path) else config.get("split", str, entry) or ("test" if is_eval else "train")
        )
        dataset = Dataset(name, paths, is_eval, split, subset if isinstance(subset, str) else None)
        if key == _PRETRAINING and entry.get("type", "pretrain") == "pretrain":
            return replace(dataset, shape="text", needs={"text": entry.get("text_column") or "text"})
        return typed(dataset, entry, config)

    def dataset_layout(self, dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
        assert self.config
        key, index = self._places[dataset.name]
        if not self.config.values.get("rl") and key != _PRETRAINING:
            if set(_STORED_IDS) <= set(present):
                return Layout("tokens", {name: name for name in _STORED_IDS}, parallel=_STORED_IDS[1:])
            if not self.config.entries(key)[index].get("type"):
                why = "a dataset with no type needs input_ids, attention_mask and labels"
                return refused_layout(found, f"axolotl raises: {why}")
        return super().dataset_layout(dataset, found, present)

    def setup(self, config: Config) -> Json:
        unused = ("skip_prepare_dataset", "deepspeed", *(() if self.settings.trust_remote_code else ("plugins",)))
        values = {key: value for key, value in config.values.items() if key not in unused}
        typeless = {name for name, (key, at) in self._places.items() if not config.entries(key)[at].get("type")}
        is_stored = typeless if not (values.get("rl") or self._is_pretraining) else set()
        return {"values": values, "datasets": {name: at for name, at in self._places.items() if name not in is_stored}}

    def spare_tokens(self) -> int:
        if not (self.config and self._is_pretraining) or self.settings.packed:
            return 0
        return 1 if self.config.values.get("pretraining_sample_concatenation") else 2

    def bounded(self, bounds: Bounds) -> Bounds:
        in_32s = self.config is not None and self.config.values.get("resize_token_embeddings_to_32x")
        bounds = self.resized(bounds, 32 if in_32s else 1)
        if self._is_pretraining:
            return bounds if bounds.packed else replace(bounds, at_limit="axolotl cuts off the end.")
        if bounds.packed:
            return replace(bounds, longest_kept=bounds.max_length and bounds.max_length * _COMPLETION_SLICES)
        sliced = " Only those of type completion it slices instead." if self._slices else ""
        return replace(bounds, at_limit=_AT_LIMIT[self._excess] + sliced, cuts_ends=self._excess == "truncate")

    def fix_settings(self, settings: FixSettings) -> FixSettings:
        if settings.emit == "ids" and (self._is_pretraining or self.settings.packed):
            raise AuditError(
                "axolotl does not slice stored ids, so long documents would be lost. Leave out --emit ids."
            )
        return settings

    def rewritten(self, written: Written) -> tuple[Json, dict[str, bytes]]:
        if (config := self.config) is None:
            return {}, {}
        # A prepared copy of an earlier output would be loaded in place of this one.
        values = {key: value for key, value in config.values.items() if key != "dataset_prepared_path"}
        for name, (key, index) in self._places.items():
            if files := [config.spelled(storage.join(written.output, own)) for own in written.files.get(name, ())]:
                entries = values[key] = list(values[key])
                kept = {own: value for own, value in entries[index].items() if own not in _PLACE_KEYS}
                entries[index] = _place(key, files, config.spelled(written.output)) | (
                    {} if written.holds_ids else kept
                )
        return values, {}


def _place(key: str, files: list[str], output: str) -> Json:
    loader = loader_of(files[0])
    if key == _PRETRAINING:
        return {"path": loader, "data_files": files, "split": "train"}
    place = {"path": files[0]} if len(files) == 1 else {"path": output, "data_files": files}
    return place | {"ds_type": loader, "split": "train"}

"""TRL, whose formatting is small and stable enough to be followed without asking it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.measurements import Measurements, Runs
from audit.core.quoting import listed
from audit.core.records import Bounds, Json, Layout
from audit.core.settings import Settings
from audit.formats.base import Batch
from audit.formats.discovery.card import card_bytes
from audit.formats.discovery.inspection import Inspection
from audit.measure.base import Measurer
from audit.measure.texts import TextMeasurer
from audit.shapes.builder import Builder
from audit.shapes.detection.header import NoShape, Request
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.base import RequestedLength, TemplateChooser, Trainer, objecting, refused_layout
from audit.trainers.config import Config, Dataset, Written, loader_of
from audit.trainers.trl_columns import as_trl_reads, trl_shape

_DEFAULT_LIMIT = 1024
_KEEPS_EVERY_TOKEN = ("wrapped", "bfd_split", "bfd-requeue")
_NOT_HONOURED = ("max_seq_length", "max_prompt_length", "chat_template_kwargs", "dataset_kwargs")
_GENERATION_BLOCK = re.compile(r"\{%-?\s*generation\s*-?%\}")


class Trl(Trainer):
    name = "trl"
    title = "TRL"
    appends_eos = True
    fills_only_image_parts = True

    def __init__(self, settings: Settings, config: Config | None = None) -> None:
        # Its default packing cuts a long row like any other.
        super().__init__(replace(settings, packed=False), config)
        self._packs, self._text_column = settings.packed, "text"
        self._values: Json = {}
        if config:
            overrides = {"model_name_or_path": settings.model, "max_length": settings.max_length}
            self.config = config.with_values(**{key: value for key, value in overrides.items() if value})
            self._read(self.config)

    @classmethod
    def recognises(cls, values: Json) -> bool:
        return "model_name_or_path" in values and ("dataset_name" in values or "datasets" in values)

    def _read(self, config: Config) -> None:
        self._values = config.values
        self._packs = bool(config.get("packing", bool))
        self._text_column = config.get("dataset_text_field", str) or "text"
        template = config.get("chat_template_path", str)
        is_file = template is not None and template.endswith((".jinja", ".j2"))
        self.settings = replace(
            self.settings,
            model=config.local_or_named(config.required("model_name_or_path")),
            revision=config.get("model_revision", str),
            packed=self._packs and config.get("packing_strategy", str) in _KEEPS_EVERY_TOKEN,
            chat_template=config.located(template) if template and is_file else None,
            reserve=self.settings.reserve or config.length("max_completion_length") or 0,
        )
        for key in (*_NOT_HONOURED, *(() if is_file else ("chat_template_path",))):
            if config.values.get(key):
                self.doubts[key] = f"{key} is not honoured: rows were measured as if it were not set."
        self.datasets = self._mixture(config) or self._named_dataset(config)

    def _mixture(self, config: Config) -> list[Dataset]:
        datasets = []
        for index, entry in enumerate(config.entries("datasets")):
            split, files = config.get("split", str, entry) or "train", entry.get("data_files")
            files = files.get(split) if isinstance(files, dict) else files
            path, inner = config.required("path", entry), config.get("data_dir", str, entry)
            paths = config.loaded_paths(path, files or (inner and [inner]))
            datasets.append(Dataset(f"datasets[{index}]", paths, False, None if files else split, entry.get("name")))
        return datasets

    def _named_dataset(self, config: Config) -> list[Dataset]:
        paths, subset = config.loaded_paths(config.required("dataset_name")), config.get("dataset_config", str)
        splits = {"train": config.get("dataset_train_split", str) or "train"}
        # YAML reads a bare `no` as false.
        if config.values.get("eval_strategy") not in (None, False, "no"):
            splits["test"] = config.get("dataset_test_split", str) or "test"
        return [Dataset(name, paths, name == "test", split, subset) for name, split in splits.items()]

    def layout(self, found: Inspection, request: Request) -> Layout:
        if request.columns or request.template:
            return super().layout(found, request)  # The user's script renames or formats these.
        columns = self._selected_columns(found)
        found = found._replace(columns=tuple(column for column in found.columns if column.name in columns))
        try:
            layout = self._layout_by_names(found, request)
        except NoShape:
            if self.config is None:
                raise
            return refused_layout(found, f"TRL raises: it reads none of the columns {listed(columns, 8)}")
        layout = as_trl_reads(layout, found.columns, self._text_column, self._values.get("completion_only_loss"))
        if self._values.get("assistant_only_loss") and not layout.conversational:
            return objecting(layout, "TRL raises: assistant_only_loss needs messages")
        return layout

    def _selected_columns(self, found: Inspection) -> list[str]:
        names = [column.name for column in found.columns]
        dataset, entries = self.dataset_of.get(found.file.path), self._values.get("datasets")
        wanted = entries[self.datasets.index(dataset)].get("columns") if dataset and entries else None
        return [name for name in names if name in (wanted or names)] or names

    def _layout_by_names(self, found: Inspection, request: Request) -> Layout:
        """Names that TRL knows win over any others."""
        if not request.shape and (seen := trl_shape(found.columns, self._text_column)):
            request = replace(request, shape=seen[0], columns=seen[1])
        return super().layout(found, request)

    def requested_length(self, layouts: Sequence[Layout]) -> RequestedLength:
        if self.settings.max_length:
            return super().requested_length(layouts)
        if self.config and "max_length" in self._values:
            return RequestedLength(self.config.length("max_length"), f"max_length in {self.config.name}:")
        # The trainers that generate from prompts cut none.
        are_prompts = not any(shape_of(layout).learns_its_tokens for layout in layouts)
        return RequestedLength(None if are_prompts else _DEFAULT_LIMIT, "TRL's default of")

    def bounded(self, bounds: Bounds) -> Bounds:
        if bounds.packed or not bounds.cut_by_trainer:
            return bounds
        if self._packs:
            return replace(bounds, at_limit="TRL's default packing, bfd, throws away all that lies past the limit.")
        if self._values.get("truncation_mode") == "keep_end":
            return replace(bounds, at_limit="TRL cuts off the start (truncation_mode: keep_end).", cuts_ends=False)
        return replace(bounds, at_limit="TRL cuts off the end, with its EOS, and drops a row that keeps no answer.")

    def tokenizer(self, usual: Callable[[], TokenizerSpec | None]) -> TokenizerSpec | None:
        tokenizer = usual()
        if not (tokenizer and self.config and (eos := self.config.get("eos_token", str))):
            return tokenizer
        if (index := Engine(tokenizer).encode([eos], False)[0]).size != 1:
            raise AuditError(f"eos_token in {self.config.name} is not in the vocabulary, so TRL raises. Correct it.")
        names, ids = tokenizer.special_tokens | {"eos_token": eos}, tokenizer.special_ids | {"eos": int(index[0])}
        return replace(tokenizer, special_tokens=names, special_ids=ids)

    def chat_templates(self, tokenizer: TokenizerSpec, usual: TemplateChooser) -> dict[str, str]:
        templates = usual(tokenizer)
        if self._values.get("assistant_only_loss") and not all(map(_GENERATION_BLOCK.search, templates.values())):
            self.doubts["assistant_only_loss"] = (
                "assistant_only_loss needs a template with `generation` blocks, so TRL swaps in one of its own or "
                "raises. Name such a template in chat_template_path."
            )
        return templates

    def fingerprint(self) -> str:
        losses = [self._values.get(key) for key in ("assistant_only_loss", "completion_only_loss")]
        return ascii((self.name, self.config is None, losses))

    def text_measurer(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> Measurer:
        roles, values = layout.columns, self._values
        learns_prompts = "messages" in roles or ("completion" in roles and values.get("completion_only_loss") is False)
        kind = (
            _WholeMeasurer if self.config and learns_prompts and not values.get("assistant_only_loss") else TextMeasurer
        )
        return kind(layout, bounds, engine, builder)

    def rewritten(self, written: Written) -> tuple[Json, dict[str, bytes]]:
        if (config := self.config) is None:
            return {}, {}
        values = dict(config.values)
        if written.holds_ids:
            values.pop("assistant_only_loss", None)  # The labels hold it now, and TRL would look for messages.
        if not (entries := config.entries("datasets")):
            return _with_card(values, written, config)
        values["datasets"] = [
            _rewritten_entry(entry, written.files.get(dataset.name), written, config)
            for dataset, entry in zip(self.datasets, entries, strict=True)
        ]
        return values, {}


def _rewritten_entry(entry: Json, names: list[str] | None, written: Written, config: Config) -> Json:
    if not names:
        return entry
    files = [config.spelled(storage.join(written.output, name)) for name in names]
    kept = {key: entry[key] for key in ("fraction", *(() if written.holds_ids else ("columns",))) if key in entry}
    return {"path": loader_of(files[0]), "data_files": files} | kept


def _with_card(values: Json, written: Written, config: Config) -> tuple[Json, dict[str, bytes]]:
    """A card in the output tells `load_dataset` the files of each split."""
    # `datasets` keys its cache on the card alone, so a second fix to the same folder needs another name.
    subset = f"fixed-{os.urandom(4).hex()}"
    files = [{"split": split, "path": names} for split, names in written.files.items()]
    card = card_bytes({"configs": [{"config_name": subset, "data_files": files, "default": True}]}, "\n")
    splits = {key: name for name in written.files if (key := f"dataset_{name}_split") in values}
    place = {"dataset_name": config.spelled(written.output), "dataset_config": subset}
    return values | splits | place, {"README.md": card}


class _WholeMeasurer(TextMeasurer):
    """Unless a config says otherwise, TRL learns every token of a chat."""

    def _measure(self, batch: Batch) -> Measurements:
        measurements = super()._measure(batch)
        # A repair still spares the answers, so what it knows of them stays.
        answers = {name: measurements.columns[name] for name in ("answers", "longest_answer")}
        rows = np.arange(batch.size)
        measurements.supervise(Runs(rows, np.zeros_like(rows), measurements.ids.lengths), self.bounds.causal)
        measurements.columns |= answers
        return measurements

"""TRL, whose formatting is small and stable enough to be followed without asking it."""

import os
import re
from dataclasses import dataclass, replace

import numpy as np

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.measurements import Measurements, Runs
from audit.core.quoting import listed
from audit.core.records import Bounds, Json, Layout
from audit.formats.base import Batch
from audit.formats.discovery.card import card_bytes
from audit.formats.discovery.inspection import Inspection
from audit.measure.base import Measurer
from audit.measure.texts import TextMeasurer
from audit.shapes.builder import Builder
from audit.shapes.header import NoShape, Request
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.base import AtLimit, Reading, RequestedLength, Trainer, objecting, refused_layout
from audit.trainers.config import Dataset, TrainerConfig, Written, loader_of
from audit.trainers.session import ModelParts, Session
from audit.trainers.trl_columns import as_trl_reads, trl_shape

# The trainers that generate from prompts cut none.
_DEFAULT_LIMIT = RequestedLength(1024, "TRL's default of", spares_prompts=True)
_KEEPS_EVERY_TOKEN = ("wrapped", "bfd_split", "bfd-requeue")
_NOT_HONOURED = ("max_seq_length", "max_prompt_length", "chat_template_kwargs", "dataset_kwargs")
_GENERATION_BLOCK = re.compile(r"\{%-?\s*generation\s*-?%\}")


class Trl(Trainer):
    name = "trl"
    title = "TRL"
    log_mark = r"trl[/\\.]trainer[/\\.](?:sft|dpo|kto|grpo|reward)_trainer|trl (?:sft|dpo|kto|grpo) --"
    is_library = True
    model_key = "model_name_or_path"
    limit_key = "max_length"
    appends_eos = True
    fills_only_parts = True

    def recognises(self, values: Json) -> bool:
        return self.model_key in values and ("dataset_name" in values or "datasets" in values)

    def read(self, reading: Reading) -> Reading:
        config, settings = reading.config, reading.settings
        if not reading.limit.tokens and self.limit_key not in reading.values:  # There, null turns the limit off.
            reading = replace(reading, limit=_DEFAULT_LIMIT)
        if config is None:
            # Its default packing cuts a long row like any other.
            return replace(reading, settings=replace(settings, packed=False), at_limit=_at_limit(settings.packed, {}))
        packs, template = bool(config.get("packing", bool)), config.get("chat_template_path", str)
        is_file = template is not None and template.endswith((".jinja", ".j2"))
        settings = replace(
            settings,
            revision=config.get("model_revision", str),
            packed=packs and config.get("packing_strategy", str) in _KEEPS_EVERY_TOKEN,
            chat_template=config.located(template) if template and is_file else None,
            reserve=settings.reserve or config.length("max_completion_length") or 0,
        )
        unread = filter(config.values.get, (*_NOT_HONOURED, *(() if is_file else ("chat_template_path",))))
        return replace(
            reading,
            settings=settings,
            at_limit=AtLimit() if settings.packed else _at_limit(packs, config.values),
            datasets=tuple(_mixture(config) or _named_dataset(config)),
            doubts={key: f"{key} is not honoured: rows were measured as if it were not set." for key in unread},
        )

    def layout(self, reading: Reading, found: Inspection, request: Request) -> Layout:
        if request.columns or request.template:
            return super().layout(reading, found, request)  # The user's script renames or formats these.
        config, values, dataset = reading.config, reading.values, reading.dataset_of.get(found.file.path)
        text_column = (config.get("dataset_text_field", str) if config else None) or "text"
        wanted = (dataset.entry.get("columns") if dataset else None) or ()
        found = found._replace(columns=tuple(own for own in found.columns if own.name in wanted) or found.columns)
        # Names that TRL knows win over any others.
        if not request.shape and (seen := trl_shape(found.columns, text_column)):
            request = replace(request, shape=seen[0], columns=seen[1])
        try:
            layout = super().layout(reading, found, request)
        except NoShape:
            if config is None:
                raise
            names = [column.name for column in found.columns]
            return refused_layout(found, f"TRL raises: it reads none of the columns {listed(names, 8)}")
        layout = as_trl_reads(layout, found.columns, text_column, values.get("completion_only_loss"))
        if values.get("assistant_only_loss") and not layout.conversational:
            return objecting(layout, "TRL raises: assistant_only_loss needs messages")
        return layout

    def start(self, reading: Reading, model: ModelParts, processes: int) -> Session:
        if (config := reading.config) is None:
            return super().start(reading, model, processes)
        tokenizer = model.load_tokenizer()
        tokenizer = tokenizer and _with_own_eos(tokenizer, config)
        templates, doubts, whole = model.templates_for(tokenizer), {}, []
        if not config.values.get("assistant_only_loss"):
            whole = ["messages", "completion"] if config.values.get("completion_only_loss") is False else ["messages"]
        elif not all(map(_GENERATION_BLOCK.search, templates.values())):
            doubts["assistant_only_loss"] = (
                "assistant_only_loss needs a template with `generation` blocks, so TRL swaps in one of its own or "
                "raises. Name such a template in chat_template_path."
            )
        return _TrlSession(tokenizer, templates, ascii(whole), doubts, learnt_whole=frozenset(whole))

    def rewritten(self, reading: Reading, written: Written) -> tuple[Json, dict[str, bytes]]:
        if (config := reading.config) is None:
            return {}, {}
        values = dict(config.values)
        if written.holds_ids:
            values.pop("assistant_only_loss", None)  # The labels hold it now, and TRL would look for messages.
        if not config.entries("datasets"):
            return _with_card(values, written, config)
        values["datasets"] = [
            _rewritten_entry(own.entry, written.files.get(own.name), written, config) for own in reading.datasets
        ]
        return values, {}


def _at_limit(packs: bool, values: Json) -> AtLimit:
    if packs:
        return AtLimit("TRL's default packing, bfd, throws away all that lies past the limit.")
    if values.get("truncation_mode") == "keep_end":
        return AtLimit("TRL cuts off the start (truncation_mode: keep_end).", cuts_ends=False)
    return AtLimit("TRL cuts off the end, with its EOS, and drops a row that keeps no answer.")


def _mixture(config: TrainerConfig) -> list[Dataset]:
    datasets = []
    for index, entry in enumerate(config.entries("datasets")):
        split, files = config.get("split", str, entry) or "train", entry.get("data_files")
        files = files.get(split) if isinstance(files, dict) else files
        path, inner = config.required("path", entry), config.get("data_dir", str, entry)
        paths = config.loaded_paths(path, files or (inner and [inner]))
        datasets.append(Dataset(f"datasets[{index}]", paths, False, None if files else split, entry.get("name"), entry))
    return datasets


def _named_dataset(config: TrainerConfig) -> list[Dataset]:
    paths, subset = config.loaded_paths(config.required("dataset_name")), config.get("dataset_config", str)
    splits = {"train": config.get("dataset_train_split", str) or "train"}
    # YAML reads a bare `no` as false.
    if config.values.get("eval_strategy") not in (None, False, "no"):
        splits["test"] = config.get("dataset_test_split", str) or "test"
    return [Dataset(name, paths, name == "test", split, subset) for name, split in splits.items()]


def _with_own_eos(tokenizer: TokenizerSpec, config: TrainerConfig) -> TokenizerSpec:
    if not (eos := config.get("eos_token", str)):
        return tokenizer
    if (index := Engine(tokenizer).encode([eos], False)[0]).size != 1:
        raise AuditError(f"eos_token in {config.name} is not in the vocabulary, so TRL raises. Correct it.")
    names, ids = tokenizer.special_tokens | {"eos_token": eos}, tokenizer.special_ids | {"eos": int(index[0])}
    return replace(tokenizer, special_tokens=names, special_ids=ids)


def _rewritten_entry(entry: Json, names: list[str] | None, written: Written, config: TrainerConfig) -> Json:
    if not names:
        return entry
    files = [config.spelled(storage.join(written.output, name)) for name in names]
    kept = {key: entry[key] for key in ("fraction", *(() if written.holds_ids else ("columns",))) if key in entry}
    return {"path": loader_of(files[0]), "data_files": files} | kept


def _with_card(values: Json, written: Written, config: TrainerConfig) -> tuple[Json, dict[str, bytes]]:
    """A card in the output tells `load_dataset` the files of each split."""
    # `datasets` keys its cache on the card alone, so a second fix to the same folder needs another name.
    subset = f"fixed-{os.urandom(4).hex()}"
    files = [{"split": split, "path": names} for split, names in written.files.items()]
    card = card_bytes({"configs": [{"config_name": subset, "data_files": files, "default": True}]}, "\n")
    splits = {key: name for name in written.files if (key := f"dataset_{name}_split") in values}
    place = {"dataset_name": config.spelled(written.output), "dataset_config": subset}
    return values | splits | place, {"README.md": card}


@dataclass(frozen=True)
class _TrlSession(Session):
    learnt_whole: frozenset[str] = frozenset()  # Of a row that has one of these roles, the prompt is learnt too.

    def _text_measurer(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> Measurer:
        kind = TextMeasurer if self.learnt_whole.isdisjoint(layout.columns) else _WholeMeasurer
        return kind(layout, bounds, engine, builder)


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

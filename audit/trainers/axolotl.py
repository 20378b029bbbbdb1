"""axolotl: its config, its dataset types, and what it does at `sequence_len`."""

import os
from dataclasses import replace

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.media import MediaUse
from audit.core.records import Json, Layout
from audit.core.settings import FixSettings, Settings
from audit.formats.discovery.inspection import Inspection
from audit.launch.command import Command
from audit.shapes.detect import detect
from audit.shapes.header import NoShape, Request
from audit.trainers.asked import AskedTrainer
from audit.trainers.axolotl_launch import arguments_with, as_launched, processes_of
from audit.trainers.axolotl_types import GENERATING_METHODS, typed
from audit.trainers.base import ESTIMATES, AtLimit, Reading, RequestedLength, refused_layout
from audit.trainers.config import Dataset, TrainerConfig, Written, WrittenDataset, loader_of

_PRETRAINING = "pretraining_dataset"
_LISTS = ("datasets", "test_datasets", _PRETRAINING)
_FOLLOWED_METHODS = (None, "dpo", "ipo", "kto", "orpo", "simpo", *GENERATING_METHODS)
_PLACE_KEYS = ("path", "data_files", "ds_type", "name", "split", "revision")
_CHOOSING = ("val_set_size", "dataset_shard_num", "dataset_shard_idx", "dataset_exact_deduplication")
_CHOOSING_IN_AN_ENTRY = ("shards", "shards_idx", "preprocess_shards", "skip")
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
_OF_COLLATING = ("processor_type", "skip_prepare_dataset")
_FEEDS_WHOLE = AtLimit("axolotl feeds them whole: skip_prepare_dataset turns sequence_len off.", cuts_ends=False)
_AT_LIMIT = {
    "drop": "axolotl drops these rows, and logs only their number.",
    "truncate": "axolotl cuts off the end, with its EOS (excess_length_strategy: truncate).",
    "raise": "axolotl raises on the first of them (excess_length_strategy: raise).",
}
# How the names of settings start, the launcher's among them.
_ABOUT_NO_DATA = ("wandb", "mlflow", "comet", "hub_", "resume_from", "deepspeed", "rdzv", "main_process", "lora_model")


class Axolotl(AskedTrainer):
    name = "axolotl"
    title = "axolotl"
    log_mark = r"axolotl(?: train |[/\\.](?:cli|train|utils|core|prompt_strategies))"
    programs = r"axolotl(\.cli\.main)? train|axolotl\.cli\.train"
    usual_start = "axolotl train"
    command_parser = "audit.trainers.inside.axolotl_command:read_command"
    preparation = "audit.trainers.inside.ask_axolotl:AxolotlPreparation"
    tested_version = "0.19.0"
    model_key = "base_model"
    limit_key = "sequence_len"
    default_limit = 512
    variables = {"AXOLOTL_DO_NOT_TRACK": "1", "AXOLOTL_IS_PREPROCESS": "0", "AXOLOTL_LOG_LEVEL": "ERROR"}  # noqa: RUF012

    def recognises(self, values: Json) -> bool:
        return self.model_key in values and any(key in values for key in _LISTS)

    def read_command(self, command: Command, settings: Settings) -> TrainerConfig:
        return as_launched(super().read_command(command, settings))

    def leaves_data_alone(self, setting: str) -> bool:
        return super().leaves_data_alone(setting) or setting.startswith(_ABOUT_NO_DATA)

    def rewritten_arguments(self, reading: Reading, values: Json, config: str) -> list[str]:
        return arguments_with(reading.config, values, config) if reading.config else [config]

    def read(self, reading: Reading) -> Reading:
        config, settings = reading.config, reading.settings
        if config is None:
            return replace(reading, at_limit=_at_limit("drop", False, settings.packed))
        streamed = config.entries(_PRETRAINING)
        excess = config.get("excess_length_strategy", str) or "drop"
        if excess not in _AT_LIMIT:
            raise AuditError(f"excess_length_strategy in {config.name} takes drop, truncate or raise. Correct it.")
        datasets = tuple(_dataset(config, name, *place) for name, place in _places(config).items())
        packed = all(_is_sliced(config.values, dataset) for dataset in datasets)
        cuts = bool(streamed) and not config.values.get("sample_packing")
        spare = 1 if config.values.get("pretraining_sample_concatenation") else 2
        tokenizer = config.get("tokenizer_config", str)
        reading = replace(
            reading,
            settings=replace(
                settings,
                packed=packed,
                tokenizer=tokenizer and config.local_or_named(tokenizer),
                revision=config.get("revision_of_model", str),
            ),
            limit=self.less_spare(reading.limit, spare if cuts else 0),
            at_limit=AtLimit("axolotl cuts off the end.") if cuts else _at_limit(excess, bool(streamed), packed),
            datasets=datasets,
            doubts=_not_followed(config, settings.trust_remote_code),
        )
        if _collates(config):
            return replace(reading, at_limit=_FEEDS_WHOLE)
        if config.values.get("reward_model"):
            return replace(reading, at_limit=AtLimit("axolotl cuts off the end of each side, where it is scored."))
        return _generating(reading, config) if config.values.get("rl") in GENERATING_METHODS else reading

    def dataset_layout(self, reading: Reading, dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
        if reading.values.get("rl") in GENERATING_METHODS:
            return _prompt_layout(dataset, found, present)
        if not reading.values.get("rl") and not dataset.name.startswith(_PRETRAINING):
            if set(_STORED_IDS) <= set(present):
                return Layout("tokens", {name: name for name in _STORED_IDS}, parallel=_STORED_IDS[1:])
            if not dataset.entry.get("type"):
                why = "a dataset with no type needs input_ids, attention_mask and labels"
                return refused_layout(found, f"axolotl raises: {why}")
        layout = super().dataset_layout(reading, dataset, found, present)
        return replace(layout, trainer=layout.trainer._replace(is_sliced=_is_sliced(reading.values, dataset)))

    def media_use(self, reading: Reading, dataset: Dataset | None) -> MediaUse:
        return MediaUse(adds_placeholders=True, feeds_only_the_first=True)

    def setup(self, reading: Reading, config: TrainerConfig) -> Json:
        # Otherwise a dataset with no type holds stored ids.
        formats_all = config.values.get("rl") or config.values.get(_PRETRAINING)
        formatted = [dataset.name for dataset in reading.datasets if formats_all or dataset.entry.get("type")]
        remote = [dataset for dataset in reading.datasets if storage.is_remote(dataset.paths[0])]
        processes = processes_of(config)
        return {
            "values": config.values,
            "processes": processes.number,
            "assumptions": processes.assumptions,
            "collates": _collates(config),
            "datasets": {name: at for name, at in _places(config).items() if name in formatted},
            "most_slices": {own.name: _COMPLETION_SLICES for own in reading.datasets if _is_sliced(config.values, own)},
            "exact_files": reading.exact_files,
            "remote_splits": {dataset.name: (dataset.split or "train").partition("[")[0] for dataset in remote},
        }

    def resize_step(self, reading: Reading) -> int:
        return 32 if reading.values.get("resize_token_embeddings_to_32x") else 1

    def fix_settings(self, reading: Reading, settings: FixSettings) -> FixSettings:
        slices = any(_is_sliced(reading.values, dataset) for dataset in reading.datasets)
        if settings.emit == "ids" and (slices or reading.values.get(_PRETRAINING)):
            raise AuditError(
                "axolotl does not slice stored ids, so long documents would be lost. Leave out --emit ids."
            )
        return settings

    def rewritten(self, reading: Reading, written: Written) -> tuple[Json, dict[str, bytes]]:
        if (config := reading.config) is None:
            return {}, {}
        if config.values.get("curriculum_sampling") and not written.keeps_order:
            raise AuditError(f"The repaired data would lose the order of curriculum_sampling in {config.name}.")
        lists: dict[str, list[Json]] = {}
        for dataset in written.datasets:
            key = "test_datasets" if dataset.is_eval else dataset.source.name.partition("[")[0]
            lists.setdefault(key, []).append(_written_entry(config, key, dataset, written))
        # A prepared copy of an earlier output would be loaded in place of this one.
        stale = {"dataset_prepared_path", "test_datasets", *_CHOOSING}
        if config.values.get("val_set_size"):
            _check_held_out(config, written)
            stale.add("eval_sequence_len")  # It holds only for test_datasets, which the held-out rows now are.
        return {key: value for key, value in config.values.items() if key not in stale} | lists, {}


def _places(config: TrainerConfig) -> dict[str, tuple[str, int]]:
    """For each dataset that is read: its list in the config, and its index there."""
    # Of several datasets for pre-training, the trainer reads the first.
    counts = {_PRETRAINING: 1} if config.values.get(_PRETRAINING) else {"datasets": len(config.entries("datasets"))}
    counts["test_datasets"] = len(config.entries("test_datasets"))
    return {f"{key}[{index}]": (key, index) for key, count in counts.items() for index in range(count)}


def _dataset(config: TrainerConfig, name: str, key: str, index: int) -> Dataset:
    entry = config.entries(key)[index]
    path, files = config.required("path", entry), entry.get("data_files")
    # Beside a local folder, the files are named from the working folder.
    is_beside = files and key != _PRETRAINING and os.path.isdir(config.located(path))
    paths = config.loaded_paths("json" if is_beside else path, files)
    is_eval, subset = key == "test_datasets", entry.get("name")
    split = None if files or loader_of(path) else config.get("split", str, entry) or ("test" if is_eval else "train")
    dataset = Dataset(name, paths, is_eval, split, subset if isinstance(subset, str) else None, entry)
    dataset = replace(dataset, choosing=_choosing(config, entry))
    if key == _PRETRAINING and entry.get("type", "pretrain") == "pretrain":
        return replace(dataset, shape="text", needs={"text": entry.get("text_column") or "text"})
    return typed(dataset, entry, config)


def _choosing(config: TrainerConfig, entry: Json) -> tuple[str, ...]:
    slices = ["split"] if "[" in str(entry.get("split")) else []
    return (*slices, *filter(entry.get, _CHOOSING_IN_AN_ENTRY), *filter(config.values.get, _CHOOSING))


def _is_sliced(values: Json, dataset: Dataset) -> bool:
    """Whether a long row of it becomes several sequences."""
    if dataset.name.startswith(_PRETRAINING):
        return bool(values.get("sample_packing"))
    return dataset.entry.get("type") == "completion"


def _generating(reading: Reading, config: TrainerConfig) -> Reading:
    """sequence_len does not hold for prompts. With what is generated, they must fit the model, and vLLM's window."""
    settings, (trl, vllm) = reading.settings, (config.get(key, dict) or {} for key in ("trl", "vllm"))
    window = config.get("max_model_len", int, vllm) if trl.get("use_vllm") else None
    limit = reading.limit if settings.max_length else RequestedLength(window, f"vllm.max_model_len in {config.name}:")
    return replace(
        reading,
        settings=replace(settings, reserve=settings.reserve or config.get("max_completion_length", int, trl) or 0),
        limit=limit,
        at_limit=AtLimit("axolotl neither drops nor cuts a prompt.", cuts_ends=False),
    )


def _prompt_layout(dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
    """Where a type makes the prompt, this says only what a repair may cut."""
    if not dataset.entry.get("type") and "prompt" not in present:
        return refused_layout(found, "axolotl raises KeyError: a dataset with no type needs the column prompt")
    try:
        named = {"prompt": "prompt"} if "prompt" in present else {}
        return detect(found.file.name, found.columns, Request("prompt", named))
    except NoShape:
        return Layout("prompt", {"prompt": max(found.columns, key=lambda column: column.characters).name})


def _at_limit(excess: str, is_pretraining: bool, packed: bool) -> AtLimit:
    most_slices = None if is_pretraining else _COMPLETION_SLICES
    if packed:
        return AtLimit(most_slices=most_slices)
    return AtLimit(_AT_LIMIT[excess], excess == "truncate", most_slices, drops_long=excess != "truncate")


def _collates(config: TrainerConfig) -> bool:
    """Whether chats go unprepared to the model's processor, as in its configs for vision models."""
    values, entries = config.values, [*config.entries("datasets"), *config.entries("test_datasets")]
    is_other = any(map(values.get, ("rl", "reward_model", "sample_packing", _PRETRAINING)))
    return (
        all(map(values.get, _OF_COLLATING))
        and not is_other
        and all(own.get("type") == "chat_template" for own in entries)
    )


def _not_followed(config: TrainerConfig, trusts_code: bool) -> dict[str, str]:
    values, method = config.values, config.get("rl", str)
    doubts = {
        key: f"{key} is not honoured: {how}."
        for key, how in _NOT_HONOURED.items()
        if values.get(key)
        and not (key == "streaming" and values.get(_PRETRAINING))
        and not (key in _OF_COLLATING and _collates(config))
    }
    if values.get(_PRETRAINING) and (values.get("datasets") or values[_PRETRAINING][1:]):
        doubts["the other datasets"] = f"axolotl trains on {_PRETRAINING}[0] alone. Merge the others into it."
    plugins = config.get("plugins", list) or ()
    if not (trusts_code or all(str(name).startswith("axolotl.integrations.") for name in plugins)):
        doubts["plugins"] = "plugins is not honoured, since it runs Python code. Pass --trust-remote-code."
    if method not in _FOLLOWED_METHODS or values.get("process_reward_model"):
        unfollowed = f"rl: {method}" if method else "process_reward_model"
        doubts[ESTIMATES] = f"Lengths are estimates: {unfollowed} is not honoured."
    return doubts


def _check_held_out(config: TrainerConfig, written: Written) -> None:
    """Raises unless the rows that val_set_size holds out will be evaluated as before, once they are test_datasets."""
    trained, held_out = (
        [_formatting(own.source.entry) for own in written.datasets if own.is_eval == is_eval]
        for is_eval in (False, True)
    )
    if not held_out:
        raise AuditError(f"val_set_size in {config.name} holds out no whole row. Name test_datasets instead.")
    # It formats each preference dataset for evaluation as it does the one at that place in the training list.
    if config.values.get("rl") and held_out != trained[: len(held_out)]:
        raise AuditError(f"val_set_size in {config.name} holds out no row of some dataset. Name test_datasets instead.")


def _formatting(entry: Json) -> Json:
    return {key: value for key, value in entry.items() if key not in (*_PLACE_KEYS, *_CHOOSING_IN_AN_ENTRY)}


def _written_entry(config: TrainerConfig, key: str, dataset: WrittenDataset, written: Written) -> Json:
    files = [config.spelled(storage.join(written.output, own)) for own in dataset.files]
    if not files:
        return dataset.source.entry
    formatting, loader = {} if written.holds_ids else _formatting(dataset.source.entry), loader_of(files[0])
    if key == _PRETRAINING:
        # Beside a list of files, axolotl ignores text_column.
        ending = os.path.splitext(files[0])[1]
        pattern = files[0] if len(files) == 1 else f"{os.path.commonpath(files)}/**/*{ending}"
        return {"path": loader, "data_files": pattern if "text_column" in formatting else files} | formatting
    place = {"path": files[0]} if len(files) == 1 else {"path": config.spelled(written.output), "data_files": files}
    return place | {"ds_type": loader, "split": "train"} | formatting

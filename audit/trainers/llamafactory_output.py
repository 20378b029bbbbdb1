"""The config and the side files with which LLaMA-Factory trains on a fix's output."""

import json
import os

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Json
from audit.trainers.config import TrainerConfig, Written, WrittenDataset

INFO = "dataset_info.json"
PLACES = ("file_name", "hf_hub_url", "ms_hub_url", "om_hub_url", "script_url", "cloud_file_name")
_CHOOSING = ("max_samples", "mix_strategy", "interleave_probs", "val_size")
_CHOOSING_IN_AN_ENTRY = ("subset", "folder", "split", "num_samples")


def for_rows(config: TrainerConfig, written: Written) -> tuple[Json, dict[str, bytes]]:
    _check_order(config, written)
    values = {key: value for key, value in config.values.items() if key not in (*_CHOOSING, "tokenized_path")}
    for key, is_eval in (("dataset", False), ("eval_dataset", True)):
        if names := [dataset.name for dataset in written.datasets if dataset.is_eval == is_eval]:
            values[key] = ",".join(names)
        else:
            values.pop(key, None)
    if not config.values.get("eval_dataset"):
        values.pop("eval_on_each_dataset", None)  # Rows that were held out are evaluated as one.
    if any(dataset.source.media for dataset in written.datasets):
        values["media_dir"] = values.get("media_dir") or values.get("dataset_dir") or "data"
    values["dataset_dir"] = config.spelled(storage.join(written.output, ".audit"))
    info = {dataset.name: _rewritten_entry(dataset) for dataset in written.datasets}
    return values, {f".audit/{INFO}": json.dumps(info, indent=2).encode()}


def for_stored_ids(config: TrainerConfig | None, written: Written) -> tuple[Json, dict[str, bytes]]:
    """The settings that choose rows stay: beside stored ids the trainer checks them, and applies none."""
    splits: dict[str, list[str]] = {}
    for dataset in written.datasets:
        if not dataset.files:
            raise AuditError(f"{dataset.name} was not read, so the stored ids would lack it. Leave out --emit ids.")
        splits.setdefault(_stored_split(config, dataset), []).extend(dataset.files)
    if config is None:
        return {}, _saved_to_disk(splits)
    _check_order(config, written)
    unpacked = {key: False for key in ("packing", "neat_packing") if config.values.get(key)}
    return config.values | unpacked | {"tokenized_path": config.spelled(written.output)}, _saved_to_disk(splits)


def _stored_split(config: TrainerConfig | None, dataset: WrittenDataset) -> str:
    if config and not dataset.source.entry:
        return dataset.source.name  # It was stored ids before.
    if config and dataset.source.is_eval and config.values.get("eval_on_each_dataset"):
        return f"validation_{dataset.source.name}"
    return "validation" if dataset.is_eval else "train"


def _check_order(config: TrainerConfig, written: Written) -> None:
    """The output's datasets follow one another, which only a shuffle of them all makes up for."""
    is_interleaved = any("mix_strategy" in dataset.source.choosing for dataset in written.datasets)
    for key, matters in (("disable_shuffling", True), ("streaming", is_interleaved)):
        if matters and config.values.get(key) and not written.keeps_order:
            raise AuditError(
                f"LLaMA-Factory takes rows from several files in turn, and with {key} the run would see the output's "
                f"files one after another. Remove {key} from {config.name}, or join the files first."
            )


def _rewritten_entry(dataset: WrittenDataset) -> Json:
    about, files = dataset.source.entry, dataset.files
    if not files:
        return about
    place = files[0] if len(files) == 1 else os.path.commonpath(files)
    kept = {key: value for key, value in about.items() if key not in (*PLACES, *_CHOOSING_IN_AN_ENTRY)}
    return {"file_name": f"../{place}"} | kept


def _saved_to_disk(splits: dict[str, list[str]]) -> dict[str, bytes]:
    """The side files that make `load_from_disk` read these Arrow files where they lie."""
    is_dict = list(splits) != ["train"]
    contents: dict[str, Json] = {"dataset_dict.json": {"splits": list(splits)}} if is_dict else {}
    for split, names in splits.items():
        folder = split if is_dict else "."
        contents[os.path.normpath(f"{folder}/{INFO}")] = {}
        contents[os.path.normpath(f"{folder}/state.json")] = {
            "_data_files": [{"filename": os.path.relpath(name, folder)} for name in names],
            "_fingerprint": os.urandom(8).hex(),
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
    return {name: json.dumps(content, indent=2).encode() for name, content in contents.items()}

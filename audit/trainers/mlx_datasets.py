"""The datasets of an mlx-lm run: a folder's three files, a hub dataset's three splits, or those of `hf_dataset`."""

import os
from dataclasses import replace

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Json
from audit.trainers.base import Reading
from audit.trainers.config import Dataset, Spelling, TrainerConfig, loader_of
from audit.trainers.trl_loading import datasets_of

FEATURES = {
    "prompt_feature": "prompt",
    "completion_feature": "completion",
    "chat_feature": "messages",
    "text_feature": "text",
}
USE, SOURCE = "use", "source"  # Our keys in a dataset's entry: train, valid or test, and its place in hf_dataset.
_FLAG_OF = {"train": "train", "valid": "train", "test": "test"}  # that has the run feed each use
_USUAL_SPLITS = {"train": "train[:80%]", "valid": "train[-10%:]"}
_USUAL_DATA = "mlx-community/WikiSQL"


def local_folder(config: TrainerConfig) -> str | None:
    """None where it loads with `datasets`. It does not expand a tilde."""
    folder = os.path.abspath(os.path.join(config.folder, config.get("data", str) or _USUAL_DATA))
    return folder if os.path.exists(folder) and not config.values.get("hf_dataset") else None


def with_datasets(reading: Reading, config: TrainerConfig) -> Reading:
    uses = [use for use, flag in _FLAG_OF.items() if config.values.get(flag)]
    if folder := local_folder(config):
        return _with_folder(reading, config, folder, uses)
    stated = config.values.get("hf_dataset")
    sources = [stated] if isinstance(stated, dict) else config.entries("hf_dataset")
    entries = {
        f"hf_dataset[{place}].{use}": _entry(config, source, use) | {SOURCE: place}
        for place, source in enumerate(sources)
        for use in uses
    }
    entries = entries if stated else _hub_entries(config, uses)
    # TRL's mixtures make the same calls of `load_dataset`.
    placed, files = datasets_of(replace(config, values={"datasets": list(entries.values())}))
    datasets, exact_files = [], {}
    for name, own in zip(entries, placed, strict=True):
        _check_place(config, own)
        datasets.append(_described(config, replace(own, name=name, is_optional=name == "valid")))
        if own.name in files:
            exact_files[name] = files[own.name]
    return replace(reading, datasets=tuple(datasets), exact_files=exact_files)


def _with_folder(reading: Reading, config: TrainerConfig, folder: str, uses: list[str]) -> Reading:
    paths = {use: path for use in _FLAG_OF if os.path.exists(path := os.path.join(folder, f"{use}.jsonl"))}
    if missing := [use for use in uses if use != "valid" and use not in paths]:
        raise AuditError(
            f"mlx-lm raises, since there is no {missing[0]}.jsonl in {storage.relative_to_here(folder)}. "
            "Its data is a folder, from which it reads only train.jsonl, valid.jsonl and test.jsonl."
        )
    datasets = (
        Dataset(use, (paths[use],), entry=_features(config.values) | {USE: use}) for use in uses if use in paths
    )
    unfed = [use for use in paths if use not in uses]
    return replace(
        reading,
        datasets=tuple(_described(config, dataset) for dataset in datasets),
        has_own_loader=True,
        companions=tuple(paths[use] for use in unfed),
        notes=tuple(f"The rows of {use}.jsonl: mlx-lm feeds them only with --{_FLAG_OF[use]}." for use in unfed),
    )


def _described(config: TrainerConfig, dataset: Dataset) -> Dataset:
    named = FEATURES | _features(dataset.entry) | {"tools": "tools"}
    return replace(
        dataset,
        is_eval=dataset.entry[USE] != "train",
        may_have={key: name for key, name in named.items() if isinstance(name, str)},
        spelling=Spelling("role", "content", {}, learns_last_only=bool(config.values.get("mask_prompt"))),
    )


def _features(values: Json) -> Json:
    return {key: values[key] for key in FEATURES if key in values}


def _entry(config: TrainerConfig, source: Json, use: str) -> Json:
    if not (split := source.get(f"{use}_split", _USUAL_SPLITS.get(use))):
        raise AuditError(f"mlx-lm needs a {use}_split in each hf_dataset of {config.name}. Add it.")
    arguments = config.get("config", dict, source) or {}
    place = {key: arguments[key] for key in ("name", "data_dir", "data_files", "revision") if key in arguments}
    return place | _features(source) | {"path": config.required("path", source), "split": split, USE: use}


def _hub_entries(config: TrainerConfig, uses: list[str]) -> dict[str, Json]:
    """It takes a split called `valid` if there is one, and passes over one called `validation`."""
    entry = _features(config.values) | {"path": config.get("data", str) or _USUAL_DATA, SOURCE: 0}
    return {use: entry | {"split": use, USE: use} for use in uses}


def _check_place(config: TrainerConfig, dataset: Dataset) -> None:
    path = dataset.entry["path"]
    is_placed = storage.is_remote(dataset.paths[0]) or os.path.exists(config.located(path))
    if not (is_placed or loader_of(f".{path}") or path == "text"):
        raise AuditError(
            f"There is no folder {path}, which mlx-lm would then look for on the hub. Run from the folder that you "
            "train in, or give the dataset's whole name, as in owner/name."
        )

"""The calls of `load_dataset` that TRL's scripts make for a config, and the files that each really reads."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Json
from audit.trainers.config import Dataset, TrainerConfig, loader_of
from audit.trainers.inside.hub_files import builder_options

# Our keys in a dataset's entry: the builder that reads its files, and what its card tells that builder.
LOADER, OPTIONS = "builder", "builder_options"
_BUILDERS = ("json", "parquet", "arrow", "csv", "text")


class Found(NamedTuple):
    """What `datasets` makes of an entry before it reads a row."""

    files: dict[str, list[str]]  # by split, in the order of reading
    builder: str
    options: Json  # that differ from the builder's defaults


@contextmanager
def quiet_scratch() -> Iterator[str]:
    """A cache folder, while `datasets` neither prints nor tells the hub of each load."""
    import datasets

    counted, level = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS, datasets.logging.get_verbosity()
    had_bars = not datasets.are_progress_bars_disabled()
    with tempfile.TemporaryDirectory(prefix="audit-") as scratch, warnings.catch_warnings(action="ignore"):
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
        datasets.logging.set_verbosity(datasets.logging.CRITICAL)
        datasets.disable_progress_bars()
        try:
            yield scratch
        finally:
            datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = counted
            datasets.logging.set_verbosity(level)
            if had_bars:
                datasets.enable_progress_bars()


def is_mixture(config: TrainerConfig) -> bool:
    return bool(config.entries("datasets"))


def used_splits(config: TrainerConfig) -> dict[str, str]:
    """The names under which the script looks up its `train` data, and its `test` data if it evaluates."""
    splits = {"train": config.get("dataset_train_split", str) or "train"}
    # YAML reads a bare `no` as false.
    if config.values.get("eval_strategy") not in (None, False, "no"):
        splits["test"] = config.get("dataset_test_split", str) or "test"
    return splits


def split_of(entry: Json) -> str:
    return str(entry.get("split") or "train")


def named_splits(entry: Json, present: list[str]) -> list[str]:
    """Those that a split such as `train[:8]+test` draws on."""
    split = split_of(entry)
    return present if split == "all" else [part.partition("[")[0].strip() for part in split.split("+")]


def load_arguments(config: TrainerConfig, entry: Json) -> Json:
    """Relative paths are the trainer's, and so follow its working folder."""
    path, folder = entry["path"], entry.get("data_dir")
    place = {"data_dir": config.located(folder or ".")} if path in _BUILDERS else {"path": config.located(path)}
    return {"path": path, "name": entry.get("name"), "data_dir": folder, "data_files": entry.get("data_files")} | place


def _find_files(config: TrainerConfig, entry: Json, scratch: str) -> Found:
    """Raises whatever `datasets` does."""
    from datasets import load_dataset_builder

    builder = load_dataset_builder(**load_arguments(config, entry), cache_dir=scratch)
    chosen = builder.config
    folder = _folder(config, entry)
    resolved = os.path.realpath(folder) + "/"
    files = {
        str(split): [os.path.normpath(path.replace(resolved, folder + "/", 1)) for path in paths]
        for split, paths in chosen.data_files.items()
    }
    return Found(files, builder.name, builder_options(chosen))


def _folder(config: TrainerConfig, entry: Json) -> str:
    return config.located(
        os.path.join("." if entry["path"] in _BUILDERS else entry["path"], entry.get("data_dir") or "")
    )


def datasets_of(config: TrainerConfig) -> tuple[tuple[Dataset, ...], dict[str, dict[str, list[str]]]]:
    """Also, by name, the files of each that `datasets` could place. Those of any other are looked for as usual."""
    if is_mixture(config):
        entries = {f"datasets[{index}]": entry for index, entry in enumerate(config.entries("datasets"))}
    else:
        place = {"path": config.required("dataset_name"), "name": config.get("dataset_config", str)}
        entries = {name: place | {"split": split} for name, split in used_splits(config).items()}
    datasets, exact_files = [], {}
    for name, entry in entries.items():
        paths, split = _stated_paths(config, entry), named_splits(entry, ["train"])[0]
        found = None if storage.is_remote(paths[0]) else _found_or_none(config, entry)
        if found:
            splits, folder = named_splits(entry, list(found.files)), _folder(config, entry)
            exact_files[name] = {own: found.files[own] for own in splits}
            files = [path for own in splits for path in found.files[own]]
            is_whole_folder = not entry.get("data_files") and all(storage.contains(folder, path) for path in files)
            paths = (folder,) if is_whole_folder else tuple(files)
            entry = entry | {LOADER: loader_of(files[0]), OPTIONS: found.options}
        choosing = {"split": split != split_of(entry), "fraction": entry.get("fraction") is not None}
        datasets.append(
            Dataset(
                name,
                paths,
                is_eval=name == "test",
                split=None if found or entry.get("data_files") else split_of(entry),
                subset=entry.get("name"),
                entry=entry,
                choosing=tuple(key for key, applies in choosing.items() if applies),
            )
        )
    return tuple(datasets), exact_files


def _found_or_none(config: TrainerConfig, entry: Json) -> Found | None:
    try:
        with quiet_scratch() as scratch:
            found = _find_files(config, entry, scratch)
    except Exception:  # The rehearsal meets it again, and reports it.
        return None
    has_splits = all(map(found.files.get, named_splits(entry, list(found.files))))
    return found if has_splits and found.builder in _BUILDERS else None  # Any other lists media among its files.


def _stated_paths(config: TrainerConfig, entry: Json) -> tuple[str, ...]:
    path, folder = config.required("path", entry), config.get("data_dir", str, entry) or ""
    config.get("split", str, entry)
    config.get("columns", list, entry)
    config.get("name", str, entry)
    files: Any = entry.get("data_files")
    if isinstance(files, dict):
        splits = named_splits(entry, list(files))
        if missing := [split for split in splits if split not in files]:
            raise AuditError(f"data_files in {config.name} has no split {missing[0]}, so TRL raises. Correct it.")
        files = [path for split in splits for path in (files[split] if type(files[split]) is list else [files[split]])]
    if (isinstance(files, list) and all(isinstance(name, str) for name in files)) or isinstance(files, str):
        names = [files] if isinstance(files, str) else files
        files = [name if storage.is_remote(name) else os.path.join(folder, name) for name in names]
    return config.loaded_paths(path, files or ([folder] if folder else None))

"""From a trainer's config in place of a dataset to the trainer and its files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import FileNote
from audit.core.settings import THE_CONFIGS_ALONE, FixSettings, Settings, flag_of, resolve
from audit.formats.base import DataFile
from audit.formats.discovery.finding import discover, is_pattern, root_of
from audit.formats.discovery.inspection import Inspection
from audit.formats.discovery.loader_notes import notes_from_first_rows
from audit.formats.discovery.source import Source
from audit.plan.hub_datasets import fetch_from_hub
from audit.plan.launched import doubts_about_script, is_launch, read_launch
from audit.trainers.base import Reading, Trainer, read_run
from audit.trainers.config import Dataset, TrainerConfig, read_config

# A flag for one of these overrides the config.
_OVERRIDES = ("model", "max_length", "trainer")
_PLACING = ("path", "name", "data_dir", "data_files", "file_name", "split")  # keys of a dataset's entry


def reading_and_source(
    paths: Sequence[str], settings: Settings, config: TrainerConfig | None = None
) -> tuple[Reading, Source]:
    trainer: Trainer | None
    if is_launch(paths) and not config:
        trainer, config = read_launch(paths, settings)
    else:
        config = config or (read_config(paths[0]) if len(paths) == 1 else None)
        trainer = _trainer_of(config, settings)
    if not (config and trainer):
        return read_run(_trainer_of(None, settings) or Trainer(), settings), discover(paths, settings.exclude)
    if given := [name for name in THE_CONFIGS_ALONE if getattr(settings, name)]:
        raise AuditError(f"{config.name} decides how rows become examples. Leave out {flag_of(given[0])}.")
    try:
        return _read(trainer, settings, config)
    except AuditError as error:
        if config.command:
            raise
        # A config that is named from elsewhere is most likely run from its own folder.
        try:
            return _read(trainer, settings, replace(config, folder=os.path.dirname(config.path)))
        except AuditError:
            raise error from None


def is_config(paths: Sequence[str], settings: Settings) -> bool:
    config = read_config(paths[0]) if len(paths) == 1 else None
    return is_launch(paths) or bool(config and _trainer_of(config, settings))


def _trainer_of(config: TrainerConfig | None, settings: Settings) -> Trainer | None:
    if not (config or settings.trainer):
        return None
    from audit.trainers.registry import trainer_named, trainer_of  # A scan of data alone need not import them.

    return trainer_of(config, settings.trainer) if config else trainer_named(settings.trainer)


def paths_of(names: Iterable[str], paths: Sequence[str], settings: Settings) -> dict[str, str]:
    """Of the files that a report names."""
    if is_config(paths, settings):
        return {file.name: file.path for file in reading_and_source(paths, settings)[1].files}
    root = root_of(paths)
    return {name: storage.join(root, name) for name in names}


def settings_for(
    paths: Sequence[str], given: Mapping[str, Any], last_scan: Mapping[str, Any] | None = None
) -> tuple[Settings, FixSettings]:
    """A config says more about its run than a settings file or a variable does."""
    usual = resolve(given, last_scan)
    return resolve(given, last_scan, (*_OVERRIDES, *THE_CONFIGS_ALONE)) if is_config(paths, usual[0]) else usual


def _read(trainer: Trainer, settings: Settings, config: TrainerConfig) -> tuple[Reading, Source]:
    reading = read_run(trainer, settings, config)
    hub = fetch_from_hub(reading.config or config, reading.datasets, settings.trust_remote_code)
    reading = replace(reading, datasets=tuple(own for own in reading.datasets if own.name not in hub.absent))
    reading, doubts = replace(reading, exact_files=reading.exact_files | hub.by_dataset), reading.doubts | hub.doubts
    others = _readable([own for own in reading.datasets if own.name not in {*hub.by_dataset, *hub.failures}])
    datasets = [own for own in reading.datasets if own in others or own.name in hub.by_dataset]
    remedy = hub.first_failures() or "Download each, and name its files instead."
    if not datasets:
        remedy = remedy if hub.failures else "Name files, or a dataset on the hub."
        raise AuditError(f"{config.name} names no dataset that can be read. {remedy}")
    if unread := [dataset.name for dataset in reading.datasets if dataset not in datasets]:
        doubts["some datasets"] = f"Not read: {listed(unread, 5)}. {remedy}"

    # A dataset's folder keeps its name in a fix's output, since a trainer may read all that lies in it.
    paths = [path if is_pattern(path) else storage.parent(path) for dataset in others for path in dataset.paths]
    source = Source(root_of(paths) if paths else config.folder, fetched=set(hub.names.values()))
    source.side_files += [os.path.relpath(path, source.root) for path in reading.companions]
    dataset_of: dict[str, Dataset] = {}
    files_of: dict[str, list[str]] = {}
    for dataset in datasets:
        if dataset.name in files_of:
            continue  # It is named both for training and for evaluation.
        exact = [path for own in reading.exact_files.get(dataset.name, {}).values() for path in own]
        for file in _discover_into(source, dataset, exact, hub.names, settings):
            files_of.setdefault(dataset.name, []).append(file.name)
            if (earlier := dataset_of.setdefault(file.path, dataset)) is dataset:
                source.files.append(file)
            elif _formatting(earlier) != _formatting(dataset):
                doubts["files that two datasets share"] = (
                    f"{file.name} was measured only as {earlier.name}, and not as {dataset.name}."
                )
    return replace(
        reading, dataset_of=dataset_of, files_of=files_of, doubts=doubts | doubts_about_script(config, source)
    ), source


def _formatting(dataset: Dataset) -> object:
    """All that decides what becomes of a row, and nothing of where rows lie or which are taken."""
    entry = {key: value for key, value in dataset.entry.items() if key not in (*_PLACING, *dataset.choosing)}
    return entry, dataset.shape, dataset.needs, dataset.may_have, dataset.spelling


def loader_notes(inspections: list[Inspection], reading: Reading, source: Source) -> list[FileNote]:
    """Files are held against each other only where one call of `load_dataset` reads them."""
    groups: Iterable[Iterable[str]] = reading.files_of.values() or source.configs.values()
    by_name = {found.file.name: found for found in inspections}
    together = [[by_name[name] for name in names if name in by_name] for names in groups]
    grouped = {found.file.name for group in together for found in group}
    others: defaultdict[str, list[Inspection]] = defaultdict(list)
    for name, found in by_name.items():
        if name not in grouped:
            others[found.file.format if name in source.named else ""].append(found)
    return list(dict.fromkeys(note for group in (*together, *others.values()) for note in notes_from_first_rows(group)))


def _readable(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Beside the hub's datasets, one run reads one store, and the local one comes first."""

    def store(dataset: Dataset) -> str:
        return dataset.paths[0].partition("://")[0] if storage.is_remote(dataset.paths[0]) else ""

    placed = [dataset for dataset in datasets if dataset.paths]
    return [dataset for dataset in placed if store(dataset) == min(map(store, placed))]


def _files_of(dataset: Dataset, found: Source) -> list[DataFile]:
    if dataset.split is None or found.named:
        return found.files
    split = dataset.split.partition("[")[0]  # A rehearsal takes the slice.
    declared = found.declared.get(f"the split {split} of the config {dataset.subset or 'default'}")
    files = [file for file in found.files if (file.name in declared if declared else file.split == split)]
    if not files and not found.faults:
        splits = listed(dict.fromkeys(file.split for file in found.files))
        raise AuditError(f"{dataset.paths[0]} has no split {split}, only {splits}. Correct the config.")
    return files


def _discover_into(
    source: Source, dataset: Dataset, exact: list[str], hub_names: dict[str, str], settings: Settings
) -> list[DataFile]:
    """The dataset's files, named from the root of `source`, which takes note of all else that lies there."""
    found = discover(exact or dataset.paths, settings.exclude)

    def renamed(name: str) -> str:
        path = storage.join(found.root, name)
        return hub_names.get(path) or path[len(source.root) :].lstrip("/")

    source.faults += [FileNote(renamed(note.file), note.reason) for note in found.faults]
    source.skipped += [FileNote(renamed(note.file), note.reason) for note in found.skipped]
    source.unread_data += map(renamed, found.unread_data)
    source.named |= set(map(renamed, found.named))
    split = "validation" if dataset.is_eval else "train"
    return [file._replace(name=renamed(file.name), split=split) for file in _files_of(dataset, found)]

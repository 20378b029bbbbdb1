"""From a trainer's config in place of a dataset to the trainer and its files, and back to a config after a fix."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed, shell_command
from audit.core.records import FileNote
from audit.core.settings import Settings, ambient, as_flags, as_json, flag_of
from audit.formats.base import DataFile
from audit.formats.discovery.finding import Source, discover, is_pattern, root_of
from audit.trainers.base import Trainer
from audit.trainers.config import Config, Dataset, Written, read_config
from audit.trainers.registry import trainer_named, trainer_of

# A flag for one of the first overrides the config. The rest could only make the figures differ from the trainer's.
_OVERRIDES = ("model", "max_length", "trainer")
_THE_CONFIGS_ALONE = ("tokenizer", "shape", "column", "template", "chat_template", "add_eos", "packed", "revision")


def trainer_and_source(paths: Sequence[str], settings: Settings) -> tuple[Trainer, Source]:
    config = read_config(paths[0]) if len(paths) == 1 else None
    own = _without_ambient(settings) if config else settings
    if not (config and (kind := trainer_of(config, own.trainer))):
        return trainer_named(settings.trainer)(settings), discover(paths, settings.exclude)
    if given := [name for name in _THE_CONFIGS_ALONE if getattr(own, name)]:
        raise AuditError(f"{config.name} decides how rows become examples. Leave out {flag_of(given[0])}.")
    try:
        return _read(kind, own, config)
    except AuditError as error:
        # A config that is named from elsewhere is most likely run from its own folder.
        try:
            return _read(kind, own, replace(config, folder=os.path.dirname(config.path)))
        except AuditError:
            raise error from None


def data_root(paths: Sequence[str], settings: Settings) -> str:
    """The folder that a report's file names are relative to."""
    may_be_config = len(paths) == 1 and read_config(paths[0])
    return trainer_and_source(paths, settings)[1].root if may_be_config else root_of(paths)


def _without_ambient(settings: Settings) -> Settings:
    """A config says more about its run than a settings file or a variable does."""
    around, values, usual = ambient(), as_json(settings), Settings()
    names = [name for name in (*_OVERRIDES, *_THE_CONFIGS_ALONE) if name in around and around[name] == values[name]]
    return replace(settings, **{name: getattr(usual, name) for name in names})


def _read(kind: type[Trainer], settings: Settings, config: Config) -> tuple[Trainer, Source]:
    trainer = kind(settings, config)
    datasets = _readable_datasets(trainer)
    if not datasets:
        raise AuditError(f"{config.name} names no dataset that can be read. Name files, or a dataset on the hub.")
    # A dataset's folder keeps its name in a fix's output, since a trainer may read all that lies in it.
    paths = [path for dataset in datasets for path in dataset.paths]
    source = Source(root_of([path if is_pattern(path) else storage.parent(path) for path in paths]))
    for dataset in datasets:
        found = discover(dataset.paths, settings.exclude)
        _add(source, found, _files_of(dataset, found), dataset, trainer)
    return trainer, source


def _readable_datasets(trainer: Trainer) -> list[Dataset]:
    """One run reads one store, and the local one comes first."""

    def store(dataset: Dataset) -> str:
        return dataset.paths[0].partition("://")[0] if storage.is_remote(dataset.paths[0]) else ""

    placed = [dataset for dataset in trainer.datasets if dataset.paths]
    readable = [dataset for dataset in placed if store(dataset) == min(map(store, placed))]
    if unread := [dataset.name for dataset in trainer.datasets if dataset not in readable]:
        trainer.doubts["some datasets"] = f"Not read: {listed(unread, 5)}. Download each, and name its files instead."
    return readable


def _files_of(dataset: Dataset, found: Source) -> list[DataFile]:
    if dataset.split is None or found.named:
        return found.files
    split = dataset.split.partition("[")[0]  # Of a slice, every row is checked.
    declared = found.declared.get(f"the split {split} of the config {dataset.subset or 'default'}")
    files = [file for file in found.files if (file.name in declared if declared else file.split == split)]
    if not files and not found.faults:
        splits = listed(dict.fromkeys(file.split for file in found.files))
        raise AuditError(f"{dataset.paths[0]} has no split {split}, only {splits}. Correct the config.")
    return files


def _add(source: Source, found: Source, files: list[DataFile], dataset: Dataset, trainer: Trainer) -> None:
    def renamed(name: str) -> str:
        return storage.join(found.root, name)[len(source.root) :].lstrip("/")

    if dataset.name in trainer.files_of:
        return  # It is named both for training and for evaluation.
    for file in files:
        earlier = trainer.dataset_of.setdefault(file.path, dataset)
        trainer.files_of.setdefault(dataset.name, []).append(renamed(file.name))
        if earlier is dataset:
            source.files.append(
                file._replace(name=renamed(file.name), split="validation" if dataset.is_eval else "train")
            )
        else:
            trainer.doubts["files that two datasets share"] = (
                f"{file.name} was measured only as {earlier.name}, and not as {dataset.name}."
            )
    source.faults += [FileNote(renamed(note.file), note.reason) for note in found.faults]
    source.skipped += [FileNote(renamed(note.file), note.reason) for note in found.skipped]
    source.unread_data += map(renamed, found.unread_data)
    source.named |= set(map(renamed, found.named))


def rescan_command(config: str, settings: Settings) -> str:
    """The new config holds what the flags overrode."""
    flags = as_flags(replace(settings, model=None, max_length=None, exclude=()))
    return shell_command(["audit", "scan", storage.relative_to_here(config), *flags])


def write_config(
    trainer: Trainer, names: dict[str, str | None], holds_ids: bool, stage: str, output: str
) -> str | None:
    """Stages all that the trainer needs to train on the output. Returns the path that its config will have."""
    sources = trainer.files_of or {"train": list(names)}
    files = {dataset: [name for own in stored if (name := names.get(own))] for dataset, stored in sources.items()}
    if trainer.config and (emptied := [dataset for dataset, own in files.items() if not own]):
        raise AuditError(f"No row of {emptied[0]} would be left. Remove it from {trainer.config.name}, or mend it.")
    values, contents = trainer.rewritten(Written(output, files, holds_ids))
    name = None
    if trainer.config:
        # Among the data, a loader would take a file called train.yaml for the train split.
        name = f".audit/{trainer.config.name}"
        contents[name] = trainer.config.dumped(values)
    for own, content in contents.items():
        storage.write_bytes(storage.join(stage, own), content)
    return storage.join(output, name) if name else None

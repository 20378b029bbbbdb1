"""The files of a dataset and those that were passed over, narrowed to the config and splits that were asked for."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import FileNote
from audit.formats.base import DataFile

_NUMBERED_SHARD = re.compile(r"(.*)\d{5}-of-(\d{5}).*")


@dataclass
class Source:
    root: str
    files: list[DataFile] = field(default_factory=list)
    skipped: list[FileNote] = field(default_factory=list)
    faults: list[FileNote] = field(default_factory=list)
    side_files: list[str] = field(default_factory=list)  # names of the skipped files that `fix` carries over
    unread_data: list[str] = field(default_factory=list)  # skipped files that may well hold examples
    named: set[str] = field(default_factory=set)  # names of the files that were asked for one by one
    fetched: set[str] = field(default_factory=set)  # names of the hub's files, which do not lie under the root
    declared: dict[str, list[str]] = field(default_factory=dict)  # the files of each split of each config in a card
    configs: dict[str, dict[str, str]] = field(default_factory=dict)  # for each config in a card, its files' splits
    unselected: set[str] = field(default_factory=set)  # names of the files that --config and --split leave out

    def missing_shards(self) -> list[str]:
        """For each series of files named like `train-00000-of-00003` that has gaps, how many of it are here."""
        names = [file.name for file in self.files] + [note.file for note in self.skipped]
        series = Counter(found.groups() for name in names if (found := _NUMBERED_SHARD.fullmatch(name)))
        return [
            f"{here:,} of the {int(total):,} files {start}*-of-{total}"
            for (start, total), here in series.items()
            if here < int(total) and not self.named
        ]

    def skip(self, name: str, reason: str, copied: bool = False) -> None:
        self.skipped.append(FileNote(name, reason))
        if copied:
            self.side_files.append(name)


def select(source: Source, config: str | None, splits: Sequence[str]) -> None:
    if config is not None:
        _select_config(source, config)
    if not splits:
        return
    present = dict.fromkeys(file.split for file in source.files)
    if missing := [split for split in splits if split not in present]:
        raise AuditError(f"There is no split named {missing[0]}. --split takes one of: {listed(present)}.")
    _keep(source, {file.name for file in source.files if file.split in splits}, "--split")


def _select_config(source: Source, config: str) -> None:
    folders: dict[str, dict[str, str]] = {}
    for file in source.files:
        if "/" in file.name:
            folders.setdefault(file.name.partition("/")[0], {})[file.name] = file.split
    configs = source.configs or folders
    if not configs:
        raise AuditError(
            "This dataset has no configs: no card declares any, and it has no folders. Leave out --config."
        )
    if config not in configs:
        raise AuditError(f"There is no config named {config}. --config takes one of: {listed(configs)}.")
    splits = configs[config]
    _keep(source, set(splits), "--config")
    if not source.files:
        raise AuditError(f"None of the files of the config {config} is here. Check the paths in README.md.")
    # Two configs may put one file in different splits.
    source.files = [file._replace(split=splits[file.name]) for file in source.files]


def _keep(source: Source, names: set[str], flag: str) -> None:
    for file in source.files:
        if file.name not in names:
            source.skip(file.name, f"excluded by {flag}")
            source.unselected.add(file.name)
    source.files = [file for file in source.files if file.name in names]
    # What describes only a folder that is left out must not reach a repaired copy.
    gone = set(map(os.path.dirname, source.unselected)) - set(map(os.path.dirname, names)) - {""}
    source.side_files = [name for name in source.side_files if os.path.dirname(name) not in gone]

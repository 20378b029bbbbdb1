"""The files of a dataset, and those that were passed over."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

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

"""Decides for each file that was found whether it is data, and of which format and split."""

import json
import os
import re
from collections.abc import Sequence
from fnmatch import fnmatch

from audit.core import storage
from audit.core.errors import AuditError, FileFault
from audit.core.own_folders import is_report
from audit.core.quoting import shell_command
from audit.core.records import FileNote
from audit.formats.base import DataFile, Format, Indexed
from audit.formats.discovery.card import declared_splits, parse_card
from audit.formats.discovery.not_data import NOTES, foreign_datasets, may_hold_examples, split_ending, why_skipped
from audit.formats.discovery.sides import sides_among, with_sides_joined
from audit.formats.discovery.source import Source
from audit.formats.not_ids import HEAD_BYTES, refuse_other_content
from audit.formats.registry import FORMATS, INDEXED, format_claiming, format_named, known_endings
from audit.formats.text.parallel import ParallelText

_SPLITS = {"train": "train|training", "validation": "validation|valid|dev|val", "test": "test|testing|eval|evaluation"}
_SPLIT_WORDS = {name: re.compile(f"(^|[-._ 0-9/])({words})([-._ 0-9/]|$)") for name, words in _SPLITS.items()}
_DESCRIPTION = re.compile(r".*(meta|info|stats|sizes|shards|config|params|args|index).*\.(json|txt)", re.IGNORECASE)
_DESCRIPTION_BYTES = 1 << 20
_HUB_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")


class Sorter:
    """Fills in a source. What a file is can depend on the files around it, so those are looked at first."""

    def __init__(self, source: Source, found: dict[str, storage.Entry], exclude: Sequence[str]) -> None:
        self._source, self._found, self._exclude = source, found, exclude
        self._saved = _saved_folders(source, found)
        reports = tuple(
            name.removesuffix("report.json")
            for name, entry in found.items()
            if storage.basename(name) == "report.json" and is_report(entry.path)
        )
        self._skips = {name: skip for name in found if (skip := why_skipped(name, reports))}
        candidates = [name for name in found if name not in self._skips]
        wanted = [name for name in candidates if not self._is_excluded(name)]
        self._foreign = foreign_datasets((name, found[name].path) for name in wanted)
        self._claimants = {name: format_claiming(split_ending(name)[1]) for name in found}
        unclaimed = [(name, found[name].path) for name in wanted if not self._claimants[name]]
        sides = sides_among(unclaimed, is_all_there_is=len(unclaimed) == len(wanted))
        self._claimants |= dict.fromkeys(sides, format_named(ParallelText.name))
        self._declared = self._splits_in_the_card(candidates)
        self._notes = self._notes_beside_tables(candidates)
        self._formats = {kind for name in wanted if self._is_main_data(name) and (kind := self._claimants[name])}

    def sort_out(self) -> None:
        for start, (what, remedy) in self._foreign.items():
            name = start.rstrip("/") or storage.basename(self._source.root)
            way_out = f" Or pass {shell_command(['--exclude', start + '*'])}." if start else ""
            self._source.faults.append(FileNote(name, f"is {what}, which is not read. {remedy}{way_out}"))
        foreign_starts = tuple(self._foreign)
        for name, entry in sorted(self._found.items()):
            if name.encode(errors="ignore").decode() != name:
                raise AuditError(f"The name of {name} is not UTF-8. Rename the file.")
            if self._is_excluded(name):
                self._source.skip(name, "excluded by --exclude")
            elif name.startswith(foreign_starts):  # Its metadata must not be taken for rows.
                self._source.skip(name, "part of a dataset that is not read")
            elif name in self._source.named:
                self._add(name, self._claimants[name] or _sniffed_format(entry.path), _split_of(name))
            elif name in self._skips:
                self._source.skip(name, *self._skips[name])
            elif not self._is_index(name, entry.path):
                self._place(name, entry)
        self._source.files = with_sides_joined(self._source.files)

    def _place(self, name: str, entry: storage.Entry) -> None:
        source, kind = self._source, self._claimants[name]
        folder, _, base = name.rpartition("/")
        if kind is None:
            self._leave_unread(name, "not a format that is read")
        elif kind.claim.is_auxiliary and self._formats - {kind}:
            self._leave_unread(name, "lies beside data of another format; name it to scan it")
        elif isinstance(kind, Indexed) and kind.original_of(name) in self._found:
            source.skip(name, f"a copy of {kind.original_of(name)}")
        elif folder in self._saved and base not in self._saved[folder]:
            source.skip(name, "not listed in state.json, so load_from_disk ignores it")
        elif name in self._notes:
            source.skip(name, "documentation beside the data; name it to scan it", True)
        elif entry.size < 0:
            source.faults.append(FileNote(name, "is a broken link or not a regular file. Restore it."))
        elif folder and folder in self._saved:
            self._add(name, kind, storage.basename(folder))
        else:
            self._add(name, kind, self._declared.get(name) or _split_of(name))

    def _add(self, name: str, kind: Format, split: str) -> None:
        entry = self._found[name]
        self._source.files.append(DataFile(entry.path, name, entry.size, entry.stamp, kind.name, split))

    def _leave_unread(self, name: str, reason: str) -> None:
        size = self._found[name].size
        self._source.skip(name, reason, copied=size >= 0)
        if size and may_hold_examples(name):
            self._source.unread_data.append(name)

    def _is_index(self, name: str, path: str) -> bool:
        """Also notes the files that it lists and that are not there."""
        try:
            indexed = [data for kind in INDEXED for data in kind.indexed_by(name, path)]
        except FileFault as fault:
            self._source.faults.append(FileNote(name, str(fault)))
            return True
        for data in indexed:
            if data not in self._found and not self._is_excluded(data):
                self._source.faults.append(FileNote(data, f"is missing, though {name} is its index. Restore it."))
        return bool(indexed)

    def _is_excluded(self, name: str) -> bool:
        return any(fnmatch(name, glob) or fnmatch(storage.basename(name), glob) for glob in self._exclude)

    def _is_main_data(self, name: str) -> bool:
        """A small JSON or text file beside arrays or archives describes them, and does not displace them."""
        if name in self._notes:
            return False
        return self._found[name].size > _DESCRIPTION_BYTES or not _DESCRIPTION.fullmatch(storage.basename(name))

    def _splits_in_the_card(self, candidates: list[str]) -> dict[str, str]:
        readme = self._found.get("README.md")
        card = parse_card(storage.read_bytes(readme.path)) if readme and readme.size > 0 else None
        declared: dict[str, str] = {}
        for (config, split), names in declared_splits(card[0], candidates).items() if card else ():
            self._source.declared[f"the split {split} of the config {config}"] = names
            self._source.configs.setdefault(config, {}).update(dict.fromkeys(names, split))
            declared = dict.fromkeys(names, split) | declared
        return declared

    def _notes_beside_tables(self, candidates: list[str]) -> set[str]:
        tables = (name for name in candidates if (kind := self._claimants[name]) and not kind.claim.is_prose)
        table_bytes = sum(self._found[name].size for name in tables)
        notes = {name for name in candidates if name not in self._declared and NOTES.fullmatch(name)}
        is_corpus = len(notes) > 1 and sum(self._found[name].size for name in notes) > table_bytes
        return set() if is_corpus or not table_bytes else notes


def _saved_folders(source: Source, found: dict[str, storage.Entry]) -> dict[str, set[str]]:
    """Each `save_to_disk` folder with the files that its state.json lists."""
    saved: dict[str, set[str]] = {}
    for name, entry in found.items():
        folder, _, base = name.rpartition("/")
        if base not in ("state.json", "dataset_dict.json"):
            continue
        try:
            state = json.loads(storage.read_bytes(entry.path))
            if base == "dataset_dict.json":
                members = {f"{split}/state.json" for split in state["splits"]}
            elif "_data_files" in state:
                members = saved[folder] = {item["filename"] for item in state["_data_files"]}
            else:
                continue
        except (OSError, ValueError, KeyError, TypeError):
            source.faults.append(FileNote(name, "cannot be read, so load_from_disk fails. Save the dataset again."))
            continue
        for member in sorted(os.path.join(folder, member) for member in members):
            if not storage.exists(storage.join(source.root, member)):
                source.faults.append(FileNote(member, f"is missing, though {name} lists it. Restore it."))
    return saved


def _split_of(name: str) -> str:
    """As load_dataset decides: a shard's prefix, then a word in a folder's name, then one in the file's."""
    if (shard := _HUB_SHARD.search(name)) and name.startswith("data/") and shard[1] != "data":
        return shard[1]
    for part in os.path.split(name):
        for split, words in _SPLIT_WORDS.items():
            if words.search(part):
                return split
    return "train"


def _sniffed_format(path: str) -> Format:
    head = storage.read_bytes(path, HEAD_BYTES)
    for kind in FORMATS:
        if head.lstrip().startswith(kind.claim.signatures):
            return kind
    try:
        refuse_other_content(head)
    except FileFault as fault:
        raise AuditError(f"{path} {fault}") from None
    raise AuditError(f"The format of {path} is not known. Give it one of the endings {known_endings()}.")

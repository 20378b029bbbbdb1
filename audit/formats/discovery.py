"""Turns paths, globs and URLs into data files, and says why each other file is skipped."""

from __future__ import annotations

import fnmatch
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import FileNote
from audit.formats.base import DataFile, Format
from audit.formats.card import declared_splits, parse_card
from audit.formats.registry import FORMATS, format_claiming, known_endings
from audit.formats.streams import COMPRESSED_ENDINGS

WORK_FOLDER = ".audit-work"
PUBLISHING = "publishing"  # in a work folder, while its result is being moved into place
READ_ONLY_STORES = ("hf://", "http://", "https://")
_SPLITS = {"train": "train|training", "validation": "validation|valid|dev|val", "test": "test|testing|eval|evaluation"}
_SPLIT_WORDS = {name: re.compile(f"(^|[-._ 0-9/])({words})([-._ 0-9/]|$)") for name, words in _SPLITS.items()}
_REPORT_FILE = re.compile(r"report\.(json|html)|summary\.md|examples/.*")
_HUB_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_MODEL_CONFIGS = "generation|tokenizer|adapter|preprocessor|processor|sentence_bert|quantize"
# Pattern of a file's name, why it is not data, and whether `fix` copies it.
_NOT_DATA = [
    (re.compile(pattern, re.IGNORECASE).fullmatch, reason, copied)
    for pattern, reason, copied in [
        (r"(cache-.*|indices)\.arrow", "a cache file of datasets", False),
        (r"_(common_)?metadata", "an index of Parquet row groups", False),
        (r"(dataset_infos?|dataset_dict|state)\.json", "describes the dataset", True),
        (r"(pytorch_model|adapter_model|training_args).*\.bin|.*\.(safetensors|gguf)", "model weights", False),
        (
            rf"(({_MODEL_CONFIGS})_)?config\.json|(tokenizer|special_tokens_map|added_tokens|vocab|modules)\.json"
            r"|chat_template\.json|(vocab|merges)\.txt|.*\.(model|jinja)|.*\.index\.json",
            "a model or tokenizer file",
            True,
        ),
        (r"(readme|licen[cs]e|copying|notice|citation)(\.(md|txt|markdown|rst|cff))?", "documentation", True),
    ]
]
# Beside tables these are notes. Among other text files they are data.
_NOTES = re.compile(r".*\.(md|markdown)|(.*/)?(notes?|changelog|authors|requirements|todo)\.txt", re.IGNORECASE)
# Any other file that is not read may hold examples.
_NO_EXAMPLES = re.compile(
    r".*\.(jpe?g|png|gif|webp|bmp|tiff?|svg|ico|wav|mp3|flac|ogg|opus|m4a|mp4|avi|mov|mkv|webm|pdf|rst|bib|cff|html"
    r"|pyc?|ipynb|sh|bat|ya?ml|toml|cfg|ini|lock|log|md5|sha\d*|crc|dvc|idx|index|faiss)"
    r"|meta\.pkl|makefile|dockerfile|thumbs\.db|changelog|authors|version|(md5|sha\d*)sums|_(started|committed)_.*"
)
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


def split_ending(name: str) -> tuple[str, str]:
    """`a.jsonl.gz` gives `a` and `.jsonl`."""
    stem, ending = os.path.splitext(name)
    if ending.lower() in COMPRESSED_ENDINGS:
        stem, ending = os.path.splitext(stem)
    return stem, ending.lower()


def is_pattern(path: str) -> bool:
    return bool(re.search(r"[*?\[]", path)) and (storage.is_remote(path) or not storage.exists(path))


def base_folder(path: str) -> str:
    """The folder that file names are relative to, for one path or glob."""
    if is_pattern(path):
        return storage.parent(re.split(r"[*?\[]", path)[0])
    return path if storage.is_folder(path) else storage.parent(path)


def data_path(path: str) -> str:
    """Megatron's trainers name a token file by the prefix that it shares with its index."""
    prefix = path.removesuffix(".idx")
    is_index = not storage.is_remote(path) and (prefix != path or not storage.exists(path))
    return f"{prefix}.bin" if is_index and storage.exists(f"{prefix}.idx") and storage.exists(f"{prefix}.bin") else path


def work_folder_of(output: str) -> str:
    return storage.join(storage.parent(output), f".{storage.basename(output)}{WORK_FOLDER}")


def root_of(paths: Sequence[str]) -> str:
    """The deepest folder that holds them all."""
    levels = zip(*(base_folder(path).split("/") for path in paths), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "/"


def discover(paths: Sequence[str], exclude: Sequence[str] = ()) -> Source:
    if len({path.partition("://")[0] if storage.is_remote(path) else "" for path in paths}) > 1:
        raise AuditError("Local paths and URLs of different stores cannot be one dataset. Scan them one by one.")
    source = Source(root_of(paths))
    found: dict[str, storage.Entry] = {}

    def name_of(path: str) -> str:
        return path[len(source.root) :].lstrip("/")

    for path in paths:
        targets = storage.matches(path) if is_pattern(path) else [path]
        if not targets or not storage.exists(targets[0]):
            hint = "" if storage.is_remote(path) else " For a hub dataset, write hf://datasets/ORG/NAME."
            raise AuditError(f"There is nothing at {path}. Check the path.{hint}")
        for target in targets:
            if storage.is_folder(target):
                found |= {name_of(entry.path): entry for entry in storage.walk(target)}
            elif not storage.is_remote(target) and not os.path.isfile(target):
                raise AuditError(f"{target} is not a regular file. Save the data to a file, and name that.")
            else:
                found[name_of(target)] = storage.stat(target)
                source.named |= set() if is_pattern(path) else {name_of(target)}
    _sort_out(source, found, exclude)
    if _is_being_published(source.root):
        source.faults.append(FileNote(".", "is the unfinished output of `audit fix`. Run that command again."))
    if not source.files and not source.faults:
        seen = listed((f"{note.file} ({note.reason})" for note in source.skipped), 6)
        raise AuditError(
            f"No data files in {listed(paths)}{f'; it has {seen}' if seen else ''}. "
            f"These endings are read: {known_endings()}."
        )
    return source


def _is_being_published(root: str) -> bool:
    """An object store cannot move a folder into place at once, so part of an output can be there."""
    if not storage.is_remote(root) or root.startswith(READ_ONLY_STORES) or root.count("/") < 3:
        return False
    try:
        return storage.exists(storage.join(work_folder_of(root), PUBLISHING))
    except AuditError:  # The credentials may reach the dataset and nothing beside it.
        return False


def _sort_out(source: Source, found: dict[str, storage.Entry], exclude: Sequence[str]) -> None:
    saved = _saved_folders(source, found)
    reports = tuple(
        name.removesuffix("report.json")
        for name, entry in found.items()
        if storage.basename(name) == "report.json" and is_report(entry.path)
    )
    candidates = {name: entry for name, entry in found.items() if not _why_skipped(name, reports)}
    card = (
        parse_card(storage.read_bytes(readme.path)) if (readme := found.get("README.md")) and readme.size > 0 else None
    )
    declared: dict[str, str] = {}
    for (config, split), names in declared_splits(card[0], candidates).items() if card else ():
        source.declared[f"the split {split} of the config {config}"] = names
        declared = dict.fromkeys(names, split) | declared
    is_table = {name: _is_table(name) for name in candidates}
    table_bytes = sum(entry.size for name, entry in candidates.items() if is_table[name])
    notes = {name for name in candidates if table_bytes and name not in declared and _NOTES.fullmatch(name)}
    if len(notes) > 1 and sum(found[name].size for name in notes) > table_bytes:
        notes = set()  # A corpus of Markdown, with an index beside it.
    for name, entry in sorted(found.items()):
        if name.encode(errors="ignore").decode() != name:
            raise AuditError(f"The name of {name} is not UTF-8. Rename the file.")
        ending, folder = split_ending(name)[1], os.path.dirname(name)
        kind = format_claiming(ending)
        if any(fnmatch.fnmatch(name, glob) or fnmatch.fnmatch(storage.basename(name), glob) for glob in exclude):
            source.skip(name, "excluded by --exclude")
        elif name in source.named:
            kind = kind or _sniffed_format(entry.path)
            source.files.append(DataFile(entry.path, name, entry.size, entry.stamp, kind.name, _split_of(name)))
        elif why := _why_skipped(name, reports):
            source.skip(name, *why)
        elif data := _indexed_file(name, entry.path):
            if data not in found and not any(fnmatch.fnmatch(data, glob) for glob in exclude):
                source.faults.append(FileNote(data, f"is missing, though {name} is its index. Restore it."))
        elif kind is None:
            source.skip(name, "not a format that is read", entry.size >= 0)
            source.unread_data += (
                [name] if entry.size and not _NO_EXAMPLES.fullmatch(storage.basename(name).lower()) else []
            )
        elif folder in saved and storage.basename(name) not in saved[folder]:
            source.skip(name, "not listed in state.json, so load_from_disk ignores it")
        elif name in notes:
            source.skip(name, "documentation beside the data; name it to scan it", True)
        elif entry.size < 0:
            source.faults.append(FileNote(name, "is a broken link or not a regular file. Restore it."))
        else:
            split = storage.basename(folder) if folder in saved and folder else declared.get(name) or _split_of(name)
            source.files.append(DataFile(entry.path, name, entry.size, entry.stamp, kind.name, split))


def _indexed_file(name: str, path: str) -> str | None:
    """The token file that this one is the index of."""
    if name.endswith(".bin.meta"):
        return name.removesuffix(".meta")
    if name.endswith(".idx") and (storage.exists(path[:-3] + "bin") or storage.read_bytes(path, 7) == b"MMIDIDX"):
        return name[:-3] + "bin"
    return None


def _why_skipped(name: str, reports: tuple[str, ...]) -> tuple[str, bool] | None:
    if any(part.startswith((".", "__")) for part in name.split("/")):
        return "hidden", False
    if any(name.startswith(folder) and _REPORT_FILE.fullmatch(name, len(folder)) for folder in reports):
        return "an earlier report", False
    return next(((reason, copied) for match, reason, copied in _NOT_DATA if match(storage.basename(name))), None)


def is_report(path: str) -> bool:
    try:
        return b'"tool": "audit"' in storage.read_bytes(path, 200)
    except OSError:
        return False


def _saved_folders(source: Source, found: dict[str, storage.Entry]) -> dict[str, set[str]]:
    """Each `save_to_disk` folder with the files that its state.json lists."""
    saved: dict[str, set[str]] = {}
    for name, entry in found.items():
        folder, base = os.path.split(name)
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


def _is_table(name: str) -> bool:
    kind = format_claiming(split_ending(name)[1])
    return kind is not None and not kind.is_prose


def _sniffed_format(path: str) -> Format:
    head = storage.read_bytes(path, 64)
    for kind in FORMATS:
        if head.lstrip().startswith(kind.signatures):
            return kind
    raise AuditError(f"The format of {path} is not known. Give it one of the endings {known_endings()}.")

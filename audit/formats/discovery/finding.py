"""Turns paths, globs and URLs into data files, and says why each other file is skipped."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.own_folders import PUBLISHING, work_folder_of
from audit.core.quoting import listed
from audit.core.records import FileNote
from audit.formats.discovery.not_data import trainer_cache, why_skipped
from audit.formats.discovery.sides import with_other_sides
from audit.formats.discovery.sorting import Sorter
from audit.formats.discovery.source import Source
from audit.formats.registry import INDEXED, known_endings

READ_ONLY_STORES = ("hf://", "http://", "https://")


def without_query(path: str) -> str:
    """In a web address, `?download=true` is no part of the file's name. A lone `?` can still be a glob."""
    return re.sub(r"\?[\w.-]+=.*", "", path) if path.startswith(("http://", "https://")) else path


def is_pattern(path: str) -> bool:
    return bool(re.search(r"[*?\[]", without_query(path))) and (storage.is_remote(path) or not storage.exists(path))


def base_folder(path: str) -> str:
    """The folder that file names are relative to, for one path or glob."""
    if is_pattern(path):
        return storage.parent(re.split(r"[*?\[]", path)[0])
    return path if storage.is_folder(path) else storage.parent(without_query(path))


def data_path(path: str) -> str:
    """The file that a trainer means by `path`. A folder of that name comes first, unless it is the trainer's cache."""
    if storage.is_remote(path):
        return path
    meant = next(filter(None, (kind.file_called(path) for kind in INDEXED)), None)
    if meant is None:
        return path
    if storage.is_folder(path):
        names = [entry.path[len(path) + 1 :] for entry in storage.walk(path)]
        return meant if any(map(trainer_cache, names)) or all(map(why_skipped, names)) else path
    is_index = any(kind.indexed_by(storage.basename(path), path) for kind in INDEXED)
    return meant if is_index or not storage.exists(path) else path


def root_of(paths: Sequence[str]) -> str:
    """The deepest folder that holds them all."""
    levels = zip(*(base_folder(path).split("/") for path in paths), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "/"


def discover(paths: Sequence[str], exclude: Sequence[str] = ()) -> Source:
    if len({path.partition("://")[0] if storage.is_remote(path) else "" for path in paths}) > 1:
        raise AuditError("Local paths and URLs of different stores cannot be one dataset. Scan them one by one.")
    source = Source(root_of(paths))
    found: dict[str, storage.Entry] = {}
    for path in with_other_sides(paths[0]) if len(paths) == 1 else paths:
        for entry in _entries(path):
            name = without_query(entry.path)[len(source.root) :].lstrip("/")
            if found.setdefault(name, entry).path != entry.path:
                raise AuditError(f"Only its query tells {path} from another of the addresses. Scan them one by one.")
            if entry.path == path:
                source.named.add(name)
    Sorter(source, found, exclude).sort_out()
    total = sum(file.size for file in source.files)
    source.files = [file._replace(is_dominant=True) if file.size * 3 > total else file for file in source.files]
    if _is_being_published(source.root):
        source.faults.append(FileNote(".", "is the unfinished output of `audit fix`. Run that command again."))
    if not source.files and not source.faults:
        seen = listed((f"{note.file} ({note.reason})" for note in source.skipped), 6)
        raise AuditError(
            f"No data files in {listed(paths)}{f'; it has {seen}' if seen else ''}. "
            f"These endings are read: {known_endings()}."
        )
    return source


def _entries(path: str) -> Iterator[storage.Entry]:
    targets = storage.matches(path) if is_pattern(path) else [path]
    if not targets or not storage.exists(targets[0]):
        hint = "" if storage.is_remote(path) else " For a hub dataset, write hf://datasets/ORG/NAME."
        raise AuditError(f"There is nothing at {path}. Check the path.{hint}")
    for target in targets:
        if storage.is_folder(target):
            yield from storage.walk(target)
        elif storage.is_remote(target) or os.path.isfile(target):
            yield storage.stat(target)
        else:
            raise AuditError(f"{target} is not a regular file. Save the data to a file, and name that.")


def _is_being_published(root: str) -> bool:
    """An object store cannot move a folder into place at once, so part of an output can be there."""
    if not storage.is_remote(root) or root.startswith(READ_ONLY_STORES) or root.count("/") < 3:
        return False
    try:
        return storage.exists(storage.join(work_folder_of(root), PUBLISHING))
    except AuditError:  # The credentials may reach the dataset and nothing beside it.
        return False

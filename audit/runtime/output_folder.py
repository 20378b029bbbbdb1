"""The folder that `fix` writes. It is built beside its final place, and moved there whole."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress

from audit.core import storage
from audit.core.errors import AuditError
from audit.formats.discovery.finding import PUBLISHING, READ_ONLY_STORES, base_folder, is_pattern, work_folder_of
from audit.formats.discovery.not_data import split_ending
from audit.formats.discovery.source import Source
from audit.runtime.workspace import Workspace, exchange, names_below, uninterrupted

MANIFEST = ".audit/manifest.json"
# What loaders and file managers leave in a folder by themselves.
_LITTER = re.compile(r"cache-\w+\.arrow|\.DS_Store|Thumbs\.db")


def default_output(paths: Sequence[str], source: Source) -> str:
    root = source.root
    if paths[0].endswith((".yaml", ".yml")):  # A trainer's config, whose datasets may lie anywhere.
        return f"{os.path.splitext(paths[0])[0]}-fixed"
    is_one_file = len(paths) == 1 and bool(source.named)
    beside = storage.join(root, split_ending(storage.basename(min(source.named)))[0]) if is_one_file else root
    if root.startswith(READ_ONLY_STORES):
        beside = storage.absolute(storage.basename(beside))
    return f"{beside}-fixed"


class OutputFolder(Workspace):
    def __init__(self, output: str, overwrite: bool) -> None:
        output = output if storage.is_remote(output) else os.path.realpath(output)
        super().__init__(work_folder_of(output), output)
        self.repairs = storage.join(self.folder, "repairs")
        self._overwrite = overwrite
        self._previous = storage.join(self.folder, "previous")
        self._publishing = storage.join(self.folder, PUBLISHING)

    def check_apart_from(self, paths: Sequence[str], source: Source) -> None:
        folders = [base_folder(path) for path in paths if base_folder(path) == path or _reaches_down(path)]
        inside = next((folder for folder in folders if storage.contains(folder, self.destination)), None)
        inputs = (*paths, *(file.path for file in source.files))
        if overlap := inside or next((path for path in inputs if storage.contains(self.destination, path)), None):
            raise AuditError(f"The output {self.destination} overlaps the input {overlap}. Choose another --output.")

    def check(self) -> None:
        output = self.destination
        if not storage.exists(output) or (storage.is_folder(output) and not names_below(output)):
            return
        manifest = storage.join(output, MANIFEST)
        if storage.is_remote(output) and storage.exists(self._publishing) and not storage.exists(manifest):
            return  # An earlier run was stopped while it copied.
        try:
            about = json.loads(storage.read_bytes(manifest))
            written = set(about["files"]) if about["tool"] == "audit" else None
        except (OSError, ValueError, KeyError, TypeError):
            written = None
        if written is None:
            raise AuditError(
                f"{output} exists and was not written by `audit fix`, so not even --overwrite replaces it. "
                "Choose another --output."
            )
        if not self._overwrite:
            raise AuditError(f"{output} exists. Pass --overwrite to replace it, or choose another --output.")
        for name in names_below(output):
            if name not in written and not name.startswith(".audit/") and not _LITTER.fullmatch(storage.basename(name)):
                raise AuditError(f"{output} now also holds {name}, which --overwrite would delete. Move it first.")

    def recover(self) -> None:
        """Puts back an earlier output, if a run was killed between the two renames that replace it."""
        if (
            not storage.is_remote(self.destination)
            and os.path.isdir(self._previous)
            and not os.path.lexists(self.destination)
        ):
            os.rename(self._previous, self.destination)

    def publish(self) -> None:
        self._confirm_owner()
        self.check()
        with uninterrupted():
            if storage.is_remote(self.destination):
                storage.write_bytes(self._publishing, b"")
                self.publish_by_copying(MANIFEST, names_below(self.destination))
            elif not (os.path.lexists(self.destination) and exchange(self.stage, self.destination)):
                storage.remove(self._previous)
                with suppress(FileNotFoundError):
                    os.rename(self.destination, self._previous)
                os.rename(self.stage, self.destination)
        self.discard()

    def discard(self) -> None:
        """Removes the saved work. The lock goes last, so that no other run starts among the remains."""
        for name in ("measures", "repairs", "stage", "previous", PUBLISHING):
            storage.remove(storage.join(self.folder, name))
        with suppress(OSError):  # Windows cannot remove a file that is open.
            storage.remove(self._lock)
            if not storage.is_remote(self.folder):
                os.rmdir(self.folder)


def _reaches_down(path: str) -> bool:
    """Whether a glob could match files in a new folder below its base."""
    below = path[len(base_folder(path)) + 1 :]
    return is_pattern(path) and ("/" in below or not split_ending(below)[1])

"""The folder that `fix` writes. It is built beside its final place, and moved there whole."""

import json
import os
import re
from contextlib import suppress

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.own_folders import PUBLISHING, work_folder_of
from audit.runtime.workspace import Workspace, exchange, names_below, uninterrupted

MANIFEST = ".audit/manifest.json"
# What loaders and file managers leave in a folder by themselves.
_LITTER = re.compile(r"cache-\w+\.arrow|\.DS_Store|Thumbs\.db")


class OutputFolder(Workspace):
    def __init__(self, output: str, overwrite: bool) -> None:
        output = output if storage.is_remote(output) else os.path.realpath(output)
        super().__init__(work_folder_of(output), output)
        self.repairs = storage.join(self.folder, "repairs")
        self._overwrite = overwrite
        self._previous = storage.join(self.folder, "previous")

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

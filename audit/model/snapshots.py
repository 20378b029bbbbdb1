"""Brings the hub cache's copy of a model's small files up to date, or makes do with it when the hub cannot be asked."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.model import hub

# One command looks a model up several times, and a script may scan many datasets in a row.
_FRESH_SECONDS = 60
_recent: dict[tuple[Path, str], tuple[float, hub.Listing]] = {}
_NO_LIMIT_IN = "generation_config.json"  # A scan can go on without it.


class Snapshot(NamedTuple):
    folder: Path
    caveat: str | None = None


class Repository(NamedTuple):
    name: str
    revision: str
    select: Callable[[Sequence[str]], list[str]]  # which of the repository's files are needed

    def snapshot(self) -> Snapshot:
        cached = self._cached_commit()
        known = self._saved_listing(cached) if cached else None
        is_whole = known is not None and not self._missing(known)
        if is_whole and cached == self.revision:
            return Snapshot(self._folder(self.revision))  # A commit never changes.
        listing = None
        try:
            listing = self._current_listing(hub.glance if is_whole else hub.list_files)
            self._complete(listing)
        except hub.HubError as error:
            if cached is None:
                raise
            return self._make_do(cached, listing, error)
        if listing.commit != cached:
            self._move_reference(cached, listing.commit)
        return Snapshot(self._folder(listing.commit))

    def _current_listing(self, request: Callable[[str, str], hub.Listing]) -> hub.Listing:
        key = (self._root, self.revision)
        if key not in _recent or time.monotonic() - _recent[key][0] > _FRESH_SECONDS:
            listing = request(self.name, self.revision)
            _recent[key] = (time.monotonic(), listing)
        return _recent[key][1]

    def _complete(self, listing: hub.Listing) -> None:
        if not self.select(listing.files):
            raise AuditError(
                f"{self.name} on the hub has no config.json or tokenizer there. "
                "Name the original model, or the right --subfolder."
            )
        if self._saved_listing(listing.commit) != listing:
            with suppress(OSError):
                storage.write_bytes(os.fspath(self._listing_path(listing.commit)), json.dumps(listing.files).encode())
        if missing := self._missing(listing):
            hub.download(self.name, listing.commit, missing)

    def _make_do(self, commit: str, current: hub.Listing | None, error: hub.HubError) -> Snapshot:
        folder = self._folder(commit)
        present = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
        if not self.select(present):
            raise error
        known = self._saved_listing(commit)
        missing = self._missing(known) if known else []
        if needed := [file for file in missing if not file.endswith(_NO_LIMIT_IN)]:
            raise AuditError(f"The cached copy of {self.name} lacks {listed(needed)}. {error}") from error
        if current and current.commit != commit:
            doubt = "is older than the hub's, which could not be fetched"
        elif missing:
            doubt = f"lacks {listed(missing)}"
        elif known is None:
            doubt = "was made by another program, and may lack files that set a limit or a chat template"
        else:
            return Snapshot(folder)
        return Snapshot(folder, f"The cached copy of {self.name} {doubt}: scan again when the hub can be reached.")

    def _move_reference(self, old: str | None, new: str) -> None:
        # Offline training finds its weights through this reference, and the new snapshot has none.
        has_weights = old and any(path.suffix in (".safetensors", ".bin") for path in self._folder(old).rglob("*"))
        if not has_weights and not hub.COMMIT.fullmatch(self.revision):
            with suppress(OSError):
                storage.write_bytes(os.fspath(self._root / "refs" / self.revision), new.encode())

    def _missing(self, listing: hub.Listing) -> list[str]:
        return [file for file in self.select(listing.files) if not (self._folder(listing.commit) / file).is_file()]

    @property
    def _root(self) -> Path:
        from huggingface_hub import constants

        return Path(constants.HF_HUB_CACHE) / f"models--{self.name.replace('/', '--')}"

    def _folder(self, commit: str) -> Path:
        return self._root / "snapshots" / commit

    def _cached_commit(self) -> str | None:
        commit = self.revision
        with suppress(OSError):
            commit = (self._root / "refs" / self.revision).read_text().strip()
        return commit if commit and self._folder(commit).is_dir() else None

    def _listing_path(self, commit: str) -> Path:
        return storage.cache_folder() / "listings" / f"{self._root.name}-{commit}.json"

    def _saved_listing(self, commit: str) -> hub.Listing | None:
        with suppress(OSError, ValueError):
            return hub.Listing(commit, tuple(json.loads(self._listing_path(commit).read_bytes())))
        return None

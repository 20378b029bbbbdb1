"""Finds a model's small files: in a folder, in the hub's cache, or on the hub."""

from __future__ import annotations

import fnmatch
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from audit.core import storage
from audit.core.errors import AuditError
from audit.model.config import Config

CONFIG_FILES = ("config.json", "adapter_config.json", "sentence_bert_config.json")
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
)
VOCABULARY_FILES = ("vocab.txt", "vocab.json", "merges.txt", "*.model", "*.spm", "*.tiktoken", "tekken.json")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folders: tuple[Path, ...]  # an adapter's own folder comes before its base model's

    def path(self, file: str) -> Path | None:
        return next((folder / file for folder in self.folders if (folder / file).is_file()), None)

    def config(self, file: str) -> Config:
        """Empty if there is no such file."""
        path = self.path(file)
        return Config.read(path) if path else Config(file)

    def tokenizer_folder(self) -> Path | None:
        patterns = ("tokenizer.json", *VOCABULARY_FILES)
        return next((folder for folder in self.folders if any(any(folder.glob(p)) for p in patterns)), None)


def locate(name: str, tokenizer: bool, remote_code: bool = False, seen: tuple[str, ...] = ()) -> ModelFiles:
    """With `tokenizer`, a hub model's tokenizer files are fetched as well as its config."""
    path = Path(name).expanduser()
    if path.is_file():
        folder = path.parent
    elif path.is_dir():
        folder = path
    elif _HUB_NAME.fullmatch(name):
        folder = _snapshot(name, tokenizer, remote_code)
    else:
        raise AuditError(f"There is no model folder at {name}. Give a folder or a hub name such as org/model.")
    files = ModelFiles(name, (folder,))
    base = files.config("adapter_config.json").text("base_model_name_or_path")
    if not base or files.path("config.json") or base in seen:
        return files
    base = str(folder / base) if (folder / base).is_dir() else base
    return ModelFiles(name, (folder, *locate(base, tokenizer, remote_code, (*seen, base)).folders))


def _snapshot(name: str, tokenizer: bool, remote_code: bool) -> Path:
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    cached = None
    with suppress(OSError):
        cached = repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
    if cached and _is_complete(cached, tokenizer, remote_code):
        return cached
    try:
        return _download(name, tokenizer, remote_code)
    except AuditError:
        at_hand = ModelFiles(name, (cached,) if cached else ())
        if cached and (at_hand.tokenizer_folder() if tokenizer else at_hand.path("config.json")):
            return cached
        raise


def _wanted(listing: list[str], tokenizer: bool, remote_code: bool) -> list[str]:
    patterns = [*CONFIG_FILES, *(TOKENIZER_FILES if tokenizer else ())]
    if tokenizer and (remote_code or "tokenizer.json" not in listing):
        patterns += VOCABULARY_FILES
    if tokenizer and remote_code:
        patterns.append("*.py")
    return [
        file for file in listing if any(fnmatch.fnmatch(file, p) and file.count("/") == p.count("/") for p in patterns)
    ]


def _listing_path(snapshot: Path) -> Path:
    return storage.cache_folder() / "listings" / f"{snapshot.parent.parent.name}-{snapshot.name}.json"


def _is_complete(snapshot: Path, tokenizer: bool, remote_code: bool) -> bool:
    try:
        needed = _wanted(json.loads(_listing_path(snapshot).read_bytes()), tokenizer, remote_code)
    except (OSError, ValueError):
        # Another program filled the cache. transformers fetches all tokenizer files together.
        needed = ["config.json", *(("tokenizer.json", "tokenizer_config.json") if tokenizer else ())]
    return all((snapshot / file).is_file() for file in needed)


def _download(name: str, tokenizer: bool, remote_code: bool) -> Path:
    from huggingface_hub import HfApi, snapshot_download, utils

    try:
        # One request with a short timeout comes first: the download would retry for minutes.
        info = HfApi().model_info(name, revision="main", timeout=_HUB_TIMEOUT_SECONDS)
        listing = [file.rfilename for file in info.siblings or ()]
        wanted = _wanted(listing, tokenizer, remote_code)
        if not wanted:
            raise AuditError(f"{name} on the hub has no config.json or tokenizer. Name the original model.")
        bars_were_on = not utils.are_progress_bars_disabled()  # type: ignore[attr-defined]
        utils.disable_progress_bars()  # type: ignore[attr-defined]
        try:
            snapshot = Path(snapshot_download(name, allow_patterns=wanted))
        finally:
            if bars_were_on:
                utils.enable_progress_bars()  # type: ignore[attr-defined]
    except AuditError:
        raise
    except Exception as error:
        raise AuditError(_hub_advice(name, error)) from error
    with suppress(OSError):
        storage.write_bytes(os.fspath(_listing_path(snapshot)), json.dumps(listing).encode())
    return snapshot


def _hub_advice(name: str, error: Exception) -> str:
    status = getattr(getattr(error.__cause__ or error, "response", error), "status_code", None)
    status = status or getattr(getattr(error, "response", None), "status_code", None)
    if status in (401, 403, 404):
        return (
            f"{name} is not a folder here, and the hub refused it (HTTP {status}). Check the spelling; "
            "for a gated or private model, run `hf auth login` first."
        )
    return (
        f"{name} is not in the local cache, and the hub cannot be reached ({type(error).__name__}). "
        "Check the network and HF_HUB_OFFLINE, or pass --model a folder with config.json and tokenizer.json."
    )

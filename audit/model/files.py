"""Finds a model's small files: in a folder, in the hub's cache, or on the hub."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from audit.core.errors import AuditError
from audit.model.config import Config
from audit.model.hub import Repository, Snapshot

CONFIG_FILES = (
    "config.json",
    "adapter_config.json",
    "sentence_bert_config.json",
    "generation_config.json",
    "tokenizer_config.json",
)
TOKENIZER_FILES = (
    "tokenizer.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
)
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")
VOCABULARY_FILES = ("vocab.txt", "vocab.json", "merges.txt", "*.model", "*.spm", "*.tiktoken", "tekken.json")
TIKTOKEN_NAMES = ("r50k_base", "p50k_base", "p50k_edit", "cl100k_base", "o200k_base", "o200k_harmony")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folders: tuple[Path, ...]  # an adapter's own folder comes before its base model's
    caveat: str | None = None  # why a cached copy may not be the hub's, and the remedy

    def path(self, file: str) -> Path | None:
        return next((folder / file for folder in self.folders if (folder / file).is_file()), None)

    def config(self, file: str) -> Config:
        """Empty if there is no such file."""
        path = self.path(file)
        return Config.read(path) if path else Config(file)

    def tokenizer_folder(self) -> Path | None:
        patterns = ("tokenizer.json", *VOCABULARY_FILES)
        return next((folder for folder in self.folders if any(any(folder.glob(p)) for p in patterns)), None)


def contents_of(folder: Path, more_patterns: Sequence[str] = ()) -> Iterator[bytes]:
    """The name and then the content of each file that a tokenizer is built from."""
    patterns = (*CONFIG_FILES, *TOKENIZER_FILES, *more_patterns)
    for path in sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}):
        yield path.name.encode(errors="replace")
        yield path.read_bytes()


def locate(
    name: str, tokenizer: bool, remote_code: bool = False, *, revision: str | None = None, subfolder: str | None = None
) -> ModelFiles:
    """With `tokenizer`, a hub model's tokenizer files are fetched as well as its config.

    `revision` is a branch, tag or commit. A local folder has none, so there it is passed over, as transformers does.
    """
    if name in TIKTOKEN_NAMES and not Path(name).exists():
        return ModelFiles(name, ())  # tiktoken fetches these itself.
    wanted = _WantedFiles(tokenizer, remote_code, _inside("--subfolder", subfolder or ""))
    snapshots = [_find(name, revision, wanted)]
    bases: list[str] = []
    while base := _base_model(snapshots[-1].folder):
        base_name, base_revision = base
        if base_name in bases:
            break
        bases.append(base_name)
        snapshots.append(_find(base_name, base_revision, replace(wanted, subfolder="")))
    caveats = " ".join(snapshot.caveat for snapshot in snapshots if snapshot.caveat)
    return ModelFiles(name, tuple(snapshot.folder for snapshot in snapshots), caveats or None)


@dataclass(frozen=True)
class _WantedFiles:
    tokenizer: bool
    remote_code: bool
    subfolder: str

    def among(self, files: Sequence[str]) -> list[str]:
        start = f"{self.subfolder}/" if self.subfolder else ""
        names = [file.removeprefix(start) for file in files if file.startswith(start)]
        patterns = [*CONFIG_FILES, *((*TOKENIZER_FILES, *PROCESSOR_FILES) if self.tokenizer else ())]
        if self.tokenizer and (self.remote_code or "tokenizer.json" not in names):
            patterns += VOCABULARY_FILES
        if self.tokenizer and self.remote_code:
            patterns.append("*.py")
        return [start + name for name in names if any(_matches(name, pattern) for pattern in patterns)]


def _matches(file: str, pattern: str) -> bool:
    return fnmatch.fnmatch(file, pattern) and file.count("/") == pattern.count("/")


def _inside(what: str, path: str) -> str:
    """Revisions and subfolders both become paths below the model's folder."""
    parts = PurePosixPath(path.replace("\\", "/")).parts
    if ".." in parts or path.startswith(("/", "\\")):
        raise AuditError(f"{what} {path} leads outside the model. Give a name with no .. and no leading slash.")
    return "/".join(parts)


def _find(name: str, revision: str | None, wanted: _WantedFiles) -> Snapshot:
    path = Path(name).expanduser()
    if path.is_file():
        return Snapshot(path.parent)
    if path.is_dir():
        found = Snapshot(path)
    elif _HUB_NAME.fullmatch(name):
        found = Repository(name, _inside("The revision", revision or "") or "main", wanted.among).snapshot()
    else:
        raise AuditError(f"There is no model folder at {name}. Give a folder or a hub name such as org/model.")
    if not (found.folder / wanted.subfolder).is_dir():
        raise AuditError(f"{name} has no folder {wanted.subfolder}. Correct --subfolder.")
    return found._replace(folder=found.folder / wanted.subfolder)


def _base_model(folder: Path) -> tuple[str, str | None] | None:
    """The name and revision of the model that an adapter was trained on."""
    files = ModelFiles("", (folder,))
    adapter = files.config("adapter_config.json")
    base = adapter.text("base_model_name_or_path")
    if not base or files.path("config.json"):
        return None
    return str((folder / base).resolve()) if (folder / base).is_dir() else base, adapter.text("revision")

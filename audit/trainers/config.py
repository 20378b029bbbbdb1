"""A trainer's config file, and the datasets that it names."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Json
from audit.environment.child import Child
from audit.launch.command import YAML_ENDINGS, Command

Value = TypeVar("Value")

_LARGEST_CONFIG = 1 << 18
_KINDS = {int: "a whole number", str: "text", list: "a list", dict: "a mapping", bool: "true or false"}
_LOADERS = {"json": "json", "jsonl": "json", "parquet": "parquet", "arrow": "arrow", "csv": "csv", "txt": "text"}


class Spelling(NamedTuple):
    """How a dataset spells its messages."""

    role_key: str
    content_key: str
    speakers: dict[str, str]  # stored name -> user, assistant, system, tool, or call for an answer that calls a tool
    learns_last_only: bool = False
    training_key: str | None = None  # false there marks an answer as not to be learnt


@dataclass(frozen=True)
class Dataset:
    """One dataset of a config."""

    name: str
    paths: tuple[str, ...]  # files, folders, globs or URLs
    is_eval: bool = False
    split: str | None = None  # of a folder; None takes every file
    subset: str | None = None
    entry: Json = field(default_factory=dict)  # as the trainer's own files describe it
    shape: str | None = None  # None where only the columns can tell
    needs: dict[str, str] = field(default_factory=dict)  # role -> column
    may_have: dict[str, str] = field(default_factory=dict)
    media: tuple[str, ...] = ()
    spelling: Spelling | None = None
    reads_every_column: bool = False
    is_optional: bool = False  # the trainer does without it where the hub dataset has no such split
    choosing: tuple[str, ...] = ()  # the settings in force that slice, sample, repeat, interleave or split its rows


class WrittenDataset(NamedTuple):
    """The rows that one dataset gave to one split."""

    name: str  # no other has it
    source: Dataset  # whose entry says how they are formatted
    is_eval: bool  # unlike the source's, true also for rows that were held out of the training data
    files: list[str]  # relative to the output, and the only data in their folder. Empty if the source was not read


class Written(NamedTuple):
    """Where a fix put the datasets.

    The choice among the rows is made already. So a config names each of `datasets` for its split, to be read whole and
    once, and names no other. It keeps no setting that chooses rows, since that would now choose others.
    """

    output: str
    holds_ids: bool
    datasets: tuple[WrittenDataset, ...]  # in the config's order
    keeps_order: bool  # false where the trainer took rows from several files in turn
    renamed: Mapping[str, tuple[str, ...]] = MappingProxyType({})  # for a column that is gone, those in its place


@dataclass(frozen=True)
class TrainerConfig:
    path: str
    values: Json
    folder: str  # the working folder, from which the trainer follows relative paths
    command: Command | None = None  # where a launch gave the values, or some of them
    parser: Child | None = field(default=None, compare=False)  # that read the launch, and has imported the trainer

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    def get(self, key: str, kind: type[Value], within: Json | None = None) -> Value | None:
        value = (self.values if within is None else within).get(key)
        if value is not None and type(value) is not kind:
            raise AuditError(f"{key} in {self.name} takes {_KINDS[kind]}, not {str(value)[:60]}. Correct it.")
        return value

    def length(self, key: str) -> int | None:
        tokens = self.get(key, int)
        if tokens is not None and tokens < 1:
            raise AuditError(f"{key} in {self.name} is {tokens}, which leaves no room for a token. Correct it.")
        return tokens

    def batch_size(self) -> int | None:
        """Of one device. It changes no example, so a value that is not a count is passed over."""
        stated = map(self.values.get, ("per_device_train_batch_size", "micro_batch_size"))
        return next((size for size in stated if type(size) is int and size > 0), None)

    def required(self, key: str, within: Json | None = None) -> str:
        if not (value := self.get(key, str, within)):
            raise AuditError(f"{self.name} sets no {key}, which the trainer needs. Add it.")
        return value

    def entries(self, key: str) -> list[Json]:
        entries = self.get(key, list) or []
        if not all(isinstance(entry, dict) for entry in entries):
            raise AuditError(f"Each item of {key} in {self.name} must be a mapping with a path. Correct it.")
        return entries

    def with_values(self, **values: Any) -> TrainerConfig:
        return replace(self, values=self.values | values)

    def located(self, path: str) -> str:
        return path if storage.is_remote(path) else os.path.abspath(os.path.join(self.folder, os.path.expanduser(path)))

    def local_or_named(self, name: str) -> str:
        """A model: a folder, or else a hub name."""
        return self.located(name) if os.path.exists(self.located(name)) else name

    def spelled(self, path: str) -> str:
        """Relative where it lies in the working folder, so that the folder can move to another machine."""
        is_inside = not storage.is_remote(path) and storage.contains(self.folder, path)
        return os.path.relpath(path, self.folder) if is_inside else path

    def loaded_paths(self, path: str, data_files: Any = None) -> tuple[str, ...]:
        """What `datasets.load_dataset(path, data_files=...)` reads."""
        names = [data_files] if isinstance(data_files, str) else data_files or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise AuditError(f"data_files in {self.name} takes a path or a list of paths. Correct it.")
        if names and path in _LOADERS.values():
            return tuple(map(self.located, names))
        is_hub_name = re.fullmatch(r"[\w-]+/[\w.-]+", path) and not os.path.exists(self.located(os.path.dirname(path)))
        base = f"hf://datasets/{path}" if is_hub_name and not loader_of(path) else self.located(path)
        return tuple(storage.join(base, name) for name in names) or (base,)

    def dumped(self, values: Json) -> bytes:
        if not self.path.endswith(YAML_ENDINGS):
            return json.dumps(values, indent=2).encode()
        import yaml

        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True).encode()


def loader_of(path: str) -> str | None:
    """The name under which `datasets` loads such a file."""
    return next((_LOADERS[ending] for ending in reversed(path.lower().split(".")[1:]) if ending in _LOADERS), None)


def read_config(path: str) -> TrainerConfig | None:
    """None for what is no mapping of settings. A YAML file can be nothing else, so it is then an error."""
    is_yaml = path.endswith(YAML_ENDINGS)
    if storage.is_remote(path) or not os.path.isfile(path):
        return None
    if not is_yaml and not (path.endswith(".json") and os.path.getsize(path) < _LARGEST_CONFIG):
        return None
    values = _parse_yaml(path) if is_yaml else _parse_json(path)
    if isinstance(values, dict):
        return TrainerConfig(path, {str(key): value for key, value in values.items()}, os.getcwd())
    if is_yaml:
        raise AuditError(f"{path} is not a trainer's config, which is a mapping of settings. Name a config or data.")
    return None


def _parse_yaml(path: str) -> Any:
    import yaml

    try:
        return yaml.safe_load(storage.read_bytes(path))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise AuditError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}. Correct it.") from error


def _parse_json(path: str) -> Any:
    try:
        return json.loads(storage.read_bytes(path))
    except (ValueError, RecursionError):
        return None

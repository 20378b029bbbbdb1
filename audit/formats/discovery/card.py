"""A dataset card: the YAML at the top of README.md, which says which files make which split, and names classes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from audit.core.records import Json

_FRONT_MATTER = re.compile(r"\ufeff?\s*---\r?\n(.*?\n)---", re.DOTALL)


def parse_card(content: bytes) -> tuple[Json, str] | None:
    """The YAML and the text below it."""
    text = content.decode(errors="surrogateescape")
    if not (found := _FRONT_MATTER.match(text)):
        return None
    import yaml

    try:
        card = yaml.safe_load(found[1])
    except (yaml.YAMLError, ValueError):
        return None
    return (card, text[found.end() :]) if isinstance(card, dict) else None


def card_bytes(card: Json, body: str) -> bytes:
    import yaml

    return f"---\n{yaml.safe_dump(card, sort_keys=False, allow_unicode=True)}---{body}".encode(errors="surrogateescape")


def matching(names: Iterable[str], pattern: str) -> list[str]:
    pattern = pattern.removeprefix("./")
    return [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, pattern.replace("**/", ""))]


def declared_splits(card: Json, names: Iterable[str]) -> dict[tuple[str, str], list[str]]:
    """The files that the card names, by config and split."""
    names = list(names)
    configs = card.get("configs")
    splits: dict[tuple[str, str], list[str]] = {}
    for config in configs if isinstance(configs, list) else ():
        if isinstance(config, dict):
            folder = f"{config['data_dir']}/" if config.get("data_dir") else ""
            for split, pattern in _patterns(config.get("data_files"), "train"):
                key = str(config.get("config_name", "default")), split
                splits.setdefault(key, []).extend(matching(names, folder + pattern))
    return splits


def _patterns(node: Any, split: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, str):
        yield split, node
    elif isinstance(node, dict):
        yield from _patterns(node.get("path"), str(node.get("split", split)))
    elif isinstance(node, list):
        for item in node:
            yield from _patterns(item, split)


def card_of_selection(content: bytes, unselected: set[str]) -> bytes:
    """The card without the splits and configs whose files are left out, at which a loader would stop."""
    card, body = parse_card(content) or ({}, "")
    declared = declared_splits(card, unselected)
    if not any(declared.values()):
        return content
    configs = []
    for config in card["configs"]:
        name = str(config.get("config_name", "default")) if isinstance(config, dict) else None
        gone = {split for (own, split), files in declared.items() if own == name and files}
        if not gone:
            configs.append(config)
        elif isinstance(config["data_files"], list):  # Paths that name no split make up one together.
            entries = (entry for entry in config["data_files"] if isinstance(entry, dict))
            if left := [entry for entry in entries if str(entry.get("split", "train")) not in gone]:
                configs.append(config | {"data_files": left})
    return card_bytes(card | {"configs": configs}, body)


def with_class_names(content: bytes, schemas: dict[str, pa.Schema]) -> bytes | None:
    """The card with features for each config whose files agree on them. None if there are no classes to name."""
    card, body = parse_card(content) or ({}, "\n" + content.decode(errors="surrogateescape"))
    configs: defaultdict[str, list[str]] = defaultdict(list)
    for (config, _), names in (declared_splits(card, schemas) or {("default", ""): list(schemas)}).items():
        configs[config] += names
    recorded = card.get("dataset_info")
    listed = recorded if isinstance(recorded, list) else [recorded]
    infos = {info.get("config_name", "default"): info for info in listed if isinstance(info, dict)}
    added = False
    for config, names in configs.items():
        own = [_card_features(schema) for schema in {id(schemas[name]): schemas[name] for name in names}.values()]
        if own and own[0] and own.count(own[0]) == len(own) and "features" not in infos.get(config, {}):
            infos.setdefault(config, {"config_name": config})["features"] = own[0]
            added = True
    return card_bytes(card | {"dataset_info": list(infos.values())}, body) if added else None


def _card_features(schema: pa.Schema) -> Any:
    """The features as a card lists them, if any of them names classes."""
    if b"ClassLabel" not in (schema.metadata or {}).get(b"huggingface", b""):
        return None
    from datasets import DatasetInfo, Features
    from datasets.info import DatasetInfosDict

    card: Json = {}
    DatasetInfosDict(default=DatasetInfo(features=Features.from_arrow_schema(schema))).to_dataset_card_data(card)
    return without_lengths(card["dataset_info"]["features"])


def without_lengths(node: Any) -> Any:
    """A list of fixed length may have been cut."""
    if isinstance(node, list):
        return list(map(without_lengths, node))
    if not isinstance(node, dict):
        return node
    return {key: without_lengths(value) for key, value in node.items() if key != "length" or type(value) is not int}

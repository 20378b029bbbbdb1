"""A dataset card: the YAML at the top of README.md, whose `configs` say which files make which split."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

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

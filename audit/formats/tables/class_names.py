"""Moves the names of classes from Arrow schemas into a dataset card."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pyarrow as pa

from audit.core.records import Json
from audit.formats.discovery.card import card_bytes, declared_splits, parse_card
from audit.formats.discovery.side_files import without_lengths


def with_class_names(content: bytes, schemas: dict[str, pa.Schema]) -> bytes | None:
    """The card with features for each config whose files agree on them. None if there are no classes to name."""
    card, body = parse_card(content) or ({}, "\n" + content.decode(errors="surrogateescape"))
    configs: defaultdict[str, list[str]] = defaultdict(list)
    for (config, _), names in (declared_splits(card, schemas) or {("default", ""): list(schemas)}).items():
        configs[config] += names
    infos = _infos(card)
    added = False
    for config, names in configs.items():
        own = [_card_features(schema) for schema in {id(schemas[name]): schemas[name] for name in names}.values()]
        if own and own[0] and own.count(own[0]) == len(own) and "features" not in infos.get(config, {}):
            infos.setdefault(config, {"config_name": config})["features"] = own[0]
            added = True
    return card_bytes(card | {"dataset_info": list(infos.values())}, body) if added else None


def _infos(card: Json) -> dict[str, Json]:
    infos = card.get("dataset_info")
    listed = infos if isinstance(infos, list) else [infos]
    return {info.get("config_name", "default"): info for info in listed if isinstance(info, dict)}


def _card_features(schema: pa.Schema) -> Any:
    """The features as a card lists them, if any of them names classes."""
    if b"ClassLabel" not in (schema.metadata or {}).get(b"huggingface", b""):
        return None
    from datasets import DatasetInfo, Features
    from datasets.info import DatasetInfosDict

    card: Json = {}
    DatasetInfosDict(default=DatasetInfo(features=Features.from_arrow_schema(schema))).to_dataset_card_data(card)
    return without_lengths(card["dataset_info"]["features"])

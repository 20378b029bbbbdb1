"""The added and special tokens that transformers takes from the files beside tokenizer.json."""

from __future__ import annotations

from collections.abc import Mapping

from audit.core.records import Json
from audit.model.config import Config
from audit.tokenizing.steps import vocabulary


def entry(token: object, special: bool = False) -> Json:
    """A token, given as a string or an object, as tokenizer.json lists it but for its id."""
    given: Json = token if isinstance(token, dict) else {"content": token}
    special = special or bool(given.get("special"))
    switches = {key: bool(given.get(key)) for key in ("single_word", "lstrip", "rstrip")}
    normalized = bool(given.get("normalized", not special))
    return {"content": given.get("content"), **switches, "normalized": normalized, "special": special}


def named_tokens(config: Config) -> dict[str, Json]:
    """By role: "eos_token" and so on."""
    extras = config.values.get("extra_special_tokens")
    given = {role: token for role, token in config.values.items() if role.endswith("_token")}
    entries = {
        role: entry(token, True) for role, token in (given | (extras if isinstance(extras, dict) else {})).items()
    }
    return {role: token for role, token in entries.items() if token["content"] and isinstance(token["content"], str)}


def unnamed_tokens(config: Config) -> list[Json]:
    for key in ("extra_special_tokens", "additional_special_tokens"):
        if isinstance(tokens := config.values.get(key), list) and tokens:
            return [entry(token, True) for token in tokens]
    return []


def add_tokens(backend: Json, config: Config, legacy: Config, special: list[Json], rebuilt: bool) -> None:
    """`legacy` is added_tokens.json. A `rebuilt` tokenizer keeps only what the config lists, if it has a list."""
    stored = backend.get("added_tokens") or []
    if "added_tokens_decoder" in config.values:
        listed = config.section("added_tokens_decoder")
        numbered = {int(index): entry(token) for index, token in listed.values.items()} if listed else {}
    else:
        names = {token["content"] for token in special}
        numbered = {legacy.whole(name, least=0) or 0: entry(name, name in names) for name in legacy.values}
        numbered |= {token["id"]: entry(token) for token in stored}
    wanted = {numbered[index]["content"]: numbered[index] for index in sorted(numbered)}
    present = {} if rebuilt else {token["content"]: token for token in stored}
    for token in special:
        if token["content"] not in present:
            wanted.setdefault(token["content"], token)
    backend["added_tokens"] = _numbered(backend, present, wanted)


def _numbered(backend: Json, present: Mapping[str, Json], wanted: Mapping[str, Json]) -> list[Json]:
    """A token keeps the id that it has. A new one gets the next free id, whatever number the config gave it."""
    tokens = dict(present)
    known = vocabulary(backend) if wanted.keys() - present.keys() else {}
    next_id = max([len(known), *(token["id"] + 1 for token in present.values())])
    for name, token in wanted.items():
        index = present[name]["id"] if name in present else known.get(name, next_id)
        if index == next_id:
            next_id += 1
        tokens[name] = {"id": index, **token}
    return sorted(tokens.values(), key=lambda token: token["id"])

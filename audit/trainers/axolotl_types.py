"""The columns that each of axolotl's dataset types reads."""

from dataclasses import replace

from audit.core.records import Json
from audit.shapes.parts.template import field_role
from audit.trainers.config import Dataset, Spelling, TrainerConfig

GENERATING_METHODS = ("grpo", "gdpo")
_USUAL_SPEAKERS = {"human": "user", "gpt": "assistant"}
# The prompt's column, by the function that ends the name of a type such as chatml.intel.
_PROMPT_COLUMNS = {"intel": "question", "icr": "input", "prompt_pairs": "prompt"}


def typed(dataset: Dataset, entry: Json, config: TrainerConfig) -> Dataset:
    """With the columns that its type reads, which a repair may cut. Any other type is given all of them."""
    method, kind = config.values.get("rl"), entry.get("type")
    if method in ("dpo", "ipo", "simpo", "kto"):
        known = _preference(dataset, entry, config, method == "kto")
    elif kind == "bradley_terry.chat_template":
        needs = {"prompt": "input", "chosen": "chosen", "rejected": "rejected", "system": "system"}
        known = replace(dataset, shape="preference", needs=needs)
    elif isinstance(kind, dict):
        needs = {"prompt": kind.get("field_instruction") or "instruction"}
        needs["completion"] = kind.get("field_output") or "output"
        may_have = {role: kind.get(f"field_{role}") or role for role in ("input", "system")}
        known = replace(dataset, shape="completion", needs=needs, may_have=may_have)
    else:
        known = None if method else _supervised(dataset, entry, config)
    return known or replace(dataset, reads_every_column=True)


def _supervised(dataset: Dataset, entry: Json, config: TrainerConfig) -> Dataset | None:
    kind = str(entry.get("type")).partition(":")[0]
    if kind == "alpaca":
        needs = {"prompt": "instruction", "completion": "output"}
        return replace(dataset, shape="completion", needs=needs, may_have={"input": "input"})
    if kind == "completion":
        return replace(dataset, shape="text", needs={"text": entry.get("field") or "text"})
    if kind == "chat_template":
        needs = {"messages": entry.get("field_messages") or "messages"}
        may_have = {"system": "system", "tools": "tools", field_role("images"): "images", field_role("image"): "image"}
        return replace(dataset, shape="chat", needs=needs, may_have=may_have, spelling=_spelling(entry, config))
    return None


def _preference(dataset: Dataset, entry: Json, config: TrainerConfig, is_kto: bool) -> Dataset | None:
    kind, shape = entry.get("type"), "kto" if is_kto else "preference"
    answers = ("completion", "label") if is_kto else ("chosen", "rejected")
    if isinstance(kind, dict):
        needs = {role: kind.get(f"field_{role}") or role for role in ("prompt", *answers)}
        return replace(dataset, shape=shape, needs=needs, may_have={"system": kind.get("field_system") or "system"})
    if kind in ("chat_template", "chat_template.default", "chat_template.argilla_chat"):
        needs = {role: entry.get(f"field_{role}") or role for role in answers}
        if not kind.endswith("argilla_chat"):
            needs["prompt"] = entry.get("field_messages") or "messages"
        return replace(dataset, shape=shape, needs=needs, spelling=_spelling(entry, config))
    family, _, function = str(kind).partition(".")
    if family in ("chatml", "llama3") and function in _PROMPT_COLUMNS:
        needs = {"prompt": _PROMPT_COLUMNS[function]} | {role: role for role in answers}
        return replace(dataset, shape=shape, needs=needs, may_have={"system": "system"})
    return None


def _spelling(entry: Json, config: TrainerConfig) -> Spelling:
    keys = config.get("message_property_mappings", dict, entry) or {}
    role, content = (entry.get(f"message_field_{key}") or keys.get(key) or key for key in ("role", "content"))
    roles = config.get("roles", dict, entry) or {}
    speakers = {str(name): speaker for speaker, names in roles.items() for name in names or ()}
    return Spelling(role, content, speakers or _USUAL_SPEAKERS, training_key=entry.get("message_field_training"))

"""Says how a field that is left out can be fed, in the terms of whoever formats the rows."""

import re

from audit.core import fields
from audit.core.fields import FieldFate
from audit.core.quoting import shell_command
from audit.core.records import Layout
from audit.trainers.base import Reading

# The role that a column of such a name is likely to have.
_ROLES = {
    "system": r"system(_prompt|_message)?",
    "history": "history",
    "tools": "tools|functions",
    "input": "inputs?|context|passage",
    "completion": "output|response|completion|answer|.*solution",
    "calls": "tool_calls?|function_call",
    "reasoning": "reasoning(_content)?|thinking|.* <think>",
}
_LLAMAFACTORY_COLUMNS = {"system": "system", "history": "history", "tools": "tools", "input": "query"}
_INTO_THE_TEXT = "Put it into a text that is fed"


def remedy_for(lost: FieldFate, layout: Layout, reading: Reading) -> str:
    key = lost.field.rpartition(".")[2].lower()
    role = next((role for role, names in _ROLES.items() if re.fullmatch(names, key)), "")
    if lost.reason == fields.DROPPED_BY_TEMPLATE:
        setting = "name it in the config" if reading.config else "pass that as --chat-template"
        way = f"Train with a template that renders it, and {setting}"
    elif lost.reason == fields.UNMEASURED_IDS:
        way = f"Scan each such column in turn, as with {shell_command(['--column', f'input_ids={lost.field}'])}"
    elif "input_ids" in layout.columns:
        way = "The stored ids do not hold its text: tokenize the rows again with it"
    elif (in_its_terms := _BY_TRAINER.get(reading.trainer.name)) and (reading.config or _is_left_to_trl(reading)):
        way = in_its_terms(lost, role, layout)
    else:
        way = _with_flags(lost, role, layout)
    if lost.speaker or lost.field.endswith("<think>"):  # To declare it would hide the loss of any other turn.
        return f"{way}."
    return f"{way}; or if it is not meant for the model, pass {shell_command(['--metadata', lost.field])}."


def _is_left_to_trl(reading: Reading) -> bool:
    """With no config, flags that name columns stand for the user's own script."""
    return reading.trainer.is_library and not (reading.settings.column or reading.settings.template)


def _with_flags(lost: FieldFate, role: str, layout: Layout) -> str:
    column = re.split(r"[.\[]", lost.field)[0]
    is_prompt = "prompt" in layout.columns and layout.columns.keys().isdisjoint(("completion", "chosen"))
    generating = "; for prompts to generate from, pass --shape prompt" if is_prompt else ""
    if lost.holds_objects and role not in ("tools", "history"):
        return f"It is not text: store it as a string, such as JSON text{generating}"
    if layout.conversational and column in layout.names:
        return "Put it into the content of its turn"
    usable = {"system", "tools"} if layout.conversational else set()
    usable |= {"system", "history", "input"} if "prompt" in layout.columns and not layout.conversational else set()
    if role in usable - layout.columns.keys():
        words = ["--column", f"{role}={lost.field}"]
    elif is_prompt:
        words = ["--column", f"completion={lost.field}"]
    elif layout.conversational:
        return "Put it into a message"
    else:
        texts = [layout.spelling(own) for own in layout.columns if own not in ("label", "history")]
        texts = list(dict.fromkeys(texts))
        texts.insert(len(texts) if role == "completion" or len(texts) == 1 else -1, lost.field)
        words = ["--template", "\\n".join(f"{{{name}}}" for name in texts)]
    is_known = any(name.partition(".")[0] == column for name in (*layout.unused.texts, *layout.names))
    late = "" if is_known else " (if only late rows have it, give it to the first row too)"
    return f"If your trainer feeds it, pass {shell_command(words)}{late}{generating}"


def _for_trl(lost: FieldFate, role: str, layout: Layout) -> str:
    if role == "tools" and layout.conversational:
        return "TRL reads tools only from the column tools: rename it"
    if role == "system" and layout.conversational:
        return "TRL reads no such column: make it the first message"
    place = next((name for name in ("messages", "prompt", "text") if name in layout.columns), None)
    return f"TRL reads no such field: put it into {layout.columns[place]}" if place else _INTO_THE_TEXT


def _for_llamafactory(lost: FieldFate, role: str, layout: Layout) -> str:
    entry = f"{layout.trainer.dataset} in dataset_info.json"
    if role == "calls":
        return f'Set "formatting": "openai" for {entry}, or store each call as a turn of its function_tag'
    if role == "reasoning":
        return "Write it into the turn's content between <think> and </think>, with a template that keeps reasoning"
    if lost.reason == fields.DROPPED_BY_TRAINER:
        return f"Check the tags of {entry} and the template. Its openai formatting drops any text beside a call"
    is_read = role in ("system", "tools") or not layout.conversational
    if role in _LLAMAFACTORY_COLUMNS and role not in layout.columns and is_read:
        return f'Add "{_LLAMAFACTORY_COLUMNS[role]}": "{lost.field}" to the columns of {entry}, beside the others'
    return f"{_INTO_THE_TEXT}, or name it among the columns of {entry}"


def _for_axolotl(lost: FieldFate, role: str, layout: Layout) -> str:
    entry = layout.trainer.dataset
    if lost.speaker:
        return f"Map that speaker under `roles` in {entry}, or store calls as tool_calls and results as tool turns"
    if lost.reason == fields.DROPPED_BY_TRAINER:
        return f"Choose a chat_template that renders it, and check message_property_mappings in {entry}"
    if role in ("system", "input") and not layout.conversational:
        return f"Give {entry} a type that reads it, such as one with field_{role}: {lost.field}"
    if role in ("system", "tools"):
        return f"Rename the column to {role}"
    return f"{_INTO_THE_TEXT}, or give {entry} a type that reads it"


def _for_mlx(lost: FieldFate, role: str, layout: Layout) -> str:
    if role == "tools":
        return "mlx-lm reads tools only from the column tools, beside a chat or a completion"
    if role in ("system", "history"):
        return "mlx-lm reads no such column: store each row as messages, with this among them"
    return f"{_INTO_THE_TEXT}, or name it as prompt_feature, completion_feature or text_feature in the YAML config"


def _for_swift(lost: FieldFate, role: str, layout: Layout) -> str:
    if role == "reasoning":
        return "Write it into the turn's content between <think> and </think>"
    if lost.speaker:
        return "Check that --template renders it, and that the action is not `swift pt`, which feeds only answers"
    if lost.field.startswith("rejected_"):
        return "Only `swift rlhf` reads it, with a --rlhf_type that compares two answers"
    return (
        "ms-swift reads messages, or else query, response, system and history, and passes over two columns that could "
        "be the same one of those. Rename it with ms-swift's --columns, or put it into a text that is fed"
    )


def _for_verl(lost: FieldFate, role: str, layout: Layout) -> str:
    if lost.reason == fields.DROPPED_BY_TRAINER:
        return "Train with a template that renders it, and name it as the model's custom_chat_template"
    if role == "tools" and "messages" in layout.columns:
        return "Name its column as data.tools_key"
    return f"verl reads no such column: put it into a message of {layout.names[0]}"


_BY_TRAINER = {
    "verl": _for_verl,
    "swift": _for_swift,
    "mlx": _for_mlx,
    "trl": _for_trl,
    "llamafactory": _for_llamafactory,
    "axolotl": _for_axolotl,
}

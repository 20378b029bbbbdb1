"""Which columns TRL's trainers read, and which datasets they reject or misread."""

from collections.abc import Sequence
from dataclasses import replace

from audit.core.records import Column, Layout
from audit.shapes.parts.template import field_role
from audit.shapes.parts.verdicts import may_be_verdict
from audit.trainers.base import objecting

_TALK = ("prompt", "chosen", "rejected", "completion", "messages")
_KNOWN_SPEAKERS = ("system", "developer", "user", "assistant", "tool")
_OWN_NAMES = ("text", "prompt", "completion", "chosen", "rejected")
_SHAPES_READ_BY = {
    "sft": ("tokens", "completion", "chat", "text"),
    **dict.fromkeys(("dpo", "reward"), ("preference",)),
    "kto": ("preference", "kto"),
    **dict.fromkeys(("grpo", "rloo"), ("prompt",)),
}


def trl_shape(
    columns: Sequence[Column], text_column: str, script: str | None = None
) -> tuple[str, dict[str, str]] | None:
    """The shape that this script of TRL's, or else any, sees in these names, with the column of each role."""
    by_name = {column.name: column for column in columns}
    names = set(by_name)
    is_judged = names >= {"label", "completion"} and may_be_verdict(by_name["label"], by_name["completion"])
    for shape, needs in (
        ("tokens", ["input_ids"]),
        ("preference", ["prompt", "chosen", "rejected"]),
        ("preference", ["chosen", "rejected"]),
        ("kto", ["prompt", "completion", "label"] if is_judged or script == "kto" else []),
        ("completion", ["prompt", "completion"]),
        ("chat", ["messages"]),
        ("chat", ["conversations"]),
        ("text", [] if "prompt" in names else [text_column]),
        ("prompt", ["prompt"] if script else []),
    ):
        if needs and names.issuperset(needs) and (not script or shape in _SHAPES_READ_BY[script]):
            roles = {"chat": ["messages"], "text": ["text"]}.get(shape, needs)
            return shape, dict(zip(roles, needs, strict=True))
    return None


def as_trl_reads(layout: Layout, columns: Sequence[Column], text_column: str, masks_prompts: bool | None) -> Layout:
    """`layout` with TRL's objections, and without the columns that it never looks at."""
    by_name = {column.name: column for column in columns}
    if why := _why_it_fails(layout, by_name, text_column):
        return objecting(layout, f"TRL cannot train on it: {why}")
    if why := _how_it_misreads(layout, by_name, text_column, masks_prompts):
        layout = objecting(layout, f"TRL misreads it: {why}")
    remedies = {"system": "Make it the first message", "input": "Join it to the prompt", "history": "Make it messages"}
    # A script may well format a column that stands beside an implicit prompt.
    remedies |= {"prompt": "Rename it to prompt"} if layout.columns.get("prompt", "prompt") != "prompt" else {}
    for role, remedy in remedies.items():
        if name := layout.columns.get(role):
            roles = {field_role(name) if own == role else own: column for own, column in layout.columns.items()}
            why = f"TRL misreads it: the model never sees the column {name}. {remedy}"
            layout = objecting(replace(layout, columns=roles), why, name)
    return layout


def _why_it_fails(layout: Layout, columns: dict[str, Column], text_column: str) -> str | None:
    roles = layout.columns
    if "input_ids" in roles:
        return None if roles["input_ids"] == "input_ids" else f"rename {roles['input_ids']} to input_ids"
    if why := _wrong_names(roles, text_column):
        return why
    if "prompt" in columns and "messages" in roles:
        return "beside a prompt column it looks for a completion, not for messages. Remove that column"
    talk = [columns[name] for name in (*_TALK, roles.get("messages")) if name in columns]
    if why := next(filter(None, map(_wrong_form, talk)), None):
        return why
    strings, lists = ([column.name for column in talk if column.kind == kind] for kind in ("text", "messages"))
    if strings and lists:
        return f"{strings[0]} is a string, and {lists[0]} a list of messages. Make them alike, or remove the spare one"
    return None


def _wrong_names(roles: dict[str, str], text_column: str) -> str | None:
    if roles.get("messages", "messages") not in ("messages", "conversations"):
        return f"it reads no column {roles['messages']}. Rename it to messages"
    # A pair can do without a prompt column.
    checked = [role for role in _OWN_NAMES if role in roles and (role != "prompt" or "chosen" not in roles)]
    own = {role: {"text": text_column}.get(role, role) for role in checked}
    if wrong := [role for role, name in own.items() if roles[role] != name]:
        stored, wanted = (" and ".join(names[role] for role in wrong) for names in (roles, own))
        return f"it reads {wanted}, not {stored}. Rename them; or if your script formats the rows, pass --template"
    if not own and "messages" not in roles:
        return f"there is no column {text_column}, prompt or messages"
    return None


def _wrong_form(column: Column) -> str | None:
    if column.as_json:
        return f"{column.name} holds messages as JSON text. Store them as lists"
    if column.kind == "message":
        return f"{column.name} is one message. Put it in a list"
    key = "from" if column.name == "conversations" else "role"
    first = column.outline[0] if isinstance(column.outline, list) and column.outline else None
    if first and isinstance(first, dict) and key not in first:
        return f"the messages in {column.name} have no `{key}`. Store them in messages, with role and content"
    return None


def _how_it_misreads(
    layout: Layout, columns: dict[str, Column], text_column: str, masks_prompts: bool | None
) -> str | None:
    roles = layout.columns
    if roles.get("messages") == "conversations":
        speakers = (own.get("from") for own in columns["conversations"].outline or () if isinstance(own, dict))
        if odd := next((speaker for speaker in speakers if speaker not in _KNOWN_SPEAKERS), None):
            return f"it hands the speaker {odd} to the template as it is. Rename the speakers to user and assistant"
    if (mask := roles.get("completion_mask")) and "labels" not in roles:
        is_applied = {"prompt", "completion"} <= columns.keys() if masks_prompts is None else masks_prompts
        if mask != "completion_mask" or not is_applied:
            return f"it ignores {mask} and learns the prompts too. Store labels; or use completion_only_loss: true"
    if "completion" in roles and "label" not in roles and not layout.conversational and text_column in columns:
        return f"it appends EOS to {text_column}, and so not to completion. Remove the column {text_column}"
    return None

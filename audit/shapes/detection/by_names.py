"""The layout that the names and kinds of the columns suggest."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from audit.core.records import ANSWER_POSITIONS, Column, Layout
from audit.shapes.detection.advice import advice
from audit.shapes.detection.roles import (
    ROLES,
    NoShape,
    Request,
    find_column,
    is_bookkeeping,
    listing,
    plain_name,
    refuse_unused,
    usual_column,
)

_CHAT_EXTRAS = ("system", "tools", "chat_template_kwargs")
_TOKEN_EXTRAS = ("labels", "attention_mask", "token_type_ids", "position_ids", "completion_mask", "assistant_masks")
# In order of precedence: the roles that each shape needs, and those that it may also have.
_SHAPES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "tokens": (
        ("input_ids",),
        (*_TOKEN_EXTRAS, *ANSWER_POSITIONS, "label", "text", "length", "seq_lengths", "decoder_input_ids"),
    ),
    "preference": (("chosen", "rejected"), ("prompt", "input")),
    "kto": (("prompt", "completion", "label"), ("input",)),
    "completion": (("prompt", "completion"), ("input",)),
    "chat": (("messages",), ()),
    "seq2seq": (("source", "target"), ("input",)),
    "classification": (("text", "label"), ("text_pair",)),
    "text": (("text",), ("text_pair",)),
    "prompt": (("prompt",), ("input",)),
}
_PAIRS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("text_a", "text_b"),
)
_TRL_COMPLETION = ("prompt", "completion")
_TEXT_NAMES = ("content", "sentence", "body", "document", "code", "tweet", "review")


def suggested_layout(file: str, columns: Sequence[Column], request: Request, given: dict[str, Column]) -> Layout:
    if set(given) == {"text"} and given["text"].kind in ("ids", "messages"):
        given = {"input_ids" if given["text"].kind == "ids" else "messages": given["text"]}
    found = _by_name(columns, given, request)
    shape = request.shape or _choose_shape(file, columns, found, given, request)
    layout = _layout(file, columns, shape, found, given)
    if request.encoder_decoder and (target := layout.columns.get("labels")):
        # An encoder-decoder's labels are a sequence of their own.
        roles = {"target_ids" if role == "labels" else role: name for role, name in layout.columns.items()}
        layout = replace(layout, columns=roles, parallel=tuple(n for n in layout.parallel if n != target))
    return layout


def _by_name(columns: Sequence[Column], given: dict[str, Column], request: Request) -> dict[str, Column]:
    free = [column for column in columns if column not in given.values()]
    found = {role: column for role in ROLES if (column := usual_column(role, free))}
    # A column named `tokens` may hold words; one named `input_ids` or `messages` is meant as such, even if bad.
    for role in ("input_ids", "messages"):
        if role not in found and (column := find_column(free, role)):
            found[role] = column
    is_alpaca = "prompt" in found and plain_name(found["prompt"].name) == "instruction"
    extra = found.pop("input", None)
    if extra and (is_alpaca or (plain_name(extra.name) == "input" and "completion" in found and "prompt" in found)):
        found["input"] = extra
    if is_alpaca and "completion" not in found and (answer := find_column(free, "answer")):
        found["completion"] = answer
    found |= given
    texts = [column for column in free if column.kind == "text"]
    for names in _PAIRS if "text" not in found and ("label" in found or request.shape) else ():
        first, second = (find_column(texts, name) for name in names)
        if first and second:
            found |= {"text": first, "text_pair": second}
    if "chosen" in found and "prompt" not in found:
        question = find_column(texts, "question") or find_column(texts, "input") or found.get("messages")
        found |= {"prompt": question} if question else {}
    if request.shape == "seq2seq" or (request.encoder_decoder and not request.shape):
        if "source" not in found and "target" in found and "text" in found and "text" not in given:
            found["source"] = found.pop("text")
        if "prompt" in found and "completion" in found and found["prompt"].kind == "text":
            found = {"source": found.pop("prompt"), "target": found.pop("completion")} | {
                role: column for role, column in found.items() if role in given or role not in ("source", "target")
            }
    elif not given.keys() & {"source", "target"}:
        if not found.keys() & {"prompt", "text", "messages"} and found.keys() >= {"source", "target"}:
            found |= {"prompt": found["source"], "completion": found["target"]}
        found.pop("source", None)
    return found


def _choose_shape(
    file: str, columns: Sequence[Column], found: dict[str, Column], given: dict[str, Column], request: Request
) -> str:
    def allows(shape: str) -> bool:
        needed, optional = _SHAPES[shape]
        is_kto = "label" in found and found["label"].kind == "boolean"
        wanted = {role for role, column in given.items() if found.get(role) == column and role not in _CHAT_EXTRAS}
        return (
            found.keys() >= set(needed)
            and wanted <= {*needed, *optional}
            and (shape != "tokens" or "text" not in wanted or "input_ids" in wanted)
            and (shape != "kto" or is_kto or "label" in given)
        )

    shapes = [shape for shape in _SHAPES if allows(shape)]
    if shapes[:2] == ["completion", "chat"] and (found["prompt"].name, found["completion"].name) != _TRL_COMPLETION:
        return "chat"  # The same example stored twice, of which TRL takes the messages.
    rivals = [shape for shape in shapes if shape in ("completion", "prompt", "text")]
    if not given and "text" in rivals and len(rivals) > 1 and shapes[0] in rivals:
        raise NoShape(
            f"{file} could be read as plain text or as prompts. Its columns are {listing(columns)}. "
            f"Say which your trainer uses: --shape text, or --shape {next(r for r in rivals if r != 'text')}."
        )
    if shapes:
        return shapes[0]
    if "source" in given and "target" not in found:
        return "seq2seq"
    if given.keys() - {"label", *_CHAT_EXTRAS, *_TOKEN_EXTRAS}:
        # The shape that comes closest, so that the error names the column that is missing.
        return max(_SHAPES, key=lambda name: len(given.keys() & set(_SHAPES[name][0])) / len(_SHAPES[name][0]))
    for kind, role, shape in (
        ("messages", "messages", "chat"),
        ("text", "text", "text"),
        ("ids", "input_ids", "tokens"),
    ):
        if column := _only(columns, kind):
            found[role] = column
            return "classification" if shape == "text" and found.get("label", column) != column else shape
        if any(column.kind == kind and not is_bookkeeping(column) for column in columns):
            break
    raise NoShape(advice(file, columns, request))


def _only(columns: Sequence[Column], kind: str) -> Column | None:
    candidates = [column for column in columns if column.kind == kind]
    likely = [column for column in candidates if not is_bookkeeping(column)]
    if kind == "ids":
        likely = [column for column in likely if re.search("ids?$|token", plain_name(column.name))]
    elif len(likely) > 1 and len(named := [c for c in likely if plain_name(c.name) in _TEXT_NAMES]) == 1:
        # A title beside a body could be part of the example, so that is left to the user.
        likely = named if not find_column(likely, "title") and not find_column(likely, "summary") else likely
    return likely[0] if len(likely) == 1 else None


def _layout(
    file: str, columns: Sequence[Column], shape: str, found: dict[str, Column], given: dict[str, Column]
) -> Layout:
    needed, optional = _SHAPES[shape]
    if shape == "prompt" and "prompt" not in found and "messages" in found:
        found["prompt"] = given.pop("messages", found["messages"])
    if shape in ("text", "classification", "prompt", "chat", "tokens") and needed[0] not in found:
        kind = {"chat": "messages", "tokens": "ids"}.get(shape, "text")
        only = given.pop("text", None) if shape == "prompt" else None
        found |= {needed[0]: column} if (column := only or _only(columns, kind)) else {}
    for role in needed:
        if role not in found and (shape, role) not in (("seq2seq", "target"), ("classification", "label")):
            raise NoShape(
                f"{file} has no {role} column for the shape {shape}. Its columns are {listing(columns)}. "
                f"Name it with --column {role}=NAME."
            )
    roles = {role: found[role] for role in (*needed, *optional) if role in found}
    if roles.get("input") and roles.get("input") == roles.get("source"):
        del roles["input"]
    if shape == "tokens" and "label" in roles and roles["label"].kind in ("ids", "list"):
        del roles["label"]
    conversational = shape == "chat" or any(column.kind in ("messages", "message") for column in roles.values())
    if conversational:
        roles.pop("input", None)
        roles |= {role: found[role] for role in _CHAT_EXTRAS if role in found}
    elif "system" in given and "prompt" in roles:
        roles["system"] = given["system"]
    refuse_unused(given, [column.name for column in roles.values()], shape)
    parallel = _parallel(columns, roles) if shape == "tokens" else []
    return Layout(
        shape,
        {role: column.name for role, column in roles.items()},
        conversational and shape != "tokens",
        parallel=tuple(column.name for column in parallel),
        json_columns=tuple(column.name for column in (*roles.values(), *parallel) if column.as_json),
    )


def _parallel(columns: Sequence[Column], roles: dict[str, Column]) -> list[Column]:
    """The known companions of `input_ids`, and every other list that is as long in the first rows."""
    ids = roles["input_ids"]
    known = [roles[role] for role in _TOKEN_EXTRAS if role in roles]

    def is_aligned(column: Column) -> bool:
        pairs = [(a, b) for a, b in zip(column.lengths, ids.lengths, strict=False) if a > 0 and b > 0]
        return bool(pairs) and sum(a == b for a, b in pairs) >= 0.9 * len(pairs)

    return known + [column for column in columns if column not in roles.values() and is_aligned(column)]

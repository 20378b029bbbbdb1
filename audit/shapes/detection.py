"""Works out a file's shape and the role of each column, or says which flag would settle it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from audit.errors import AuditError
from audit.quoting import listed, shell_command, shortened
from audit.records import ANSWER_POSITIONS, Column, Layout
from audit.shapes.strings import parse_template

_TALK = ("text", "messages", "message", "null")
# Each role's usual column names, and the kinds of value that it takes.
_ROLES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "input_ids": (("input_ids", "tokens", "token_ids"), ("ids",)),
    "labels": (("labels",), ("ids",)),
    "attention_mask": (("attention_mask",), ("ids",)),
    "token_type_ids": (("token_type_ids",), ("ids",)),
    "position_ids": (("position_ids",), ("ids",)),
    "completion_mask": (("completion_mask", "loss_mask"), ("ids",)),
    "assistant_masks": (("assistant_masks",), ("ids",)),
    "messages": (("messages", "conversations", "conversation", "chat", "dialogue"), ("messages",)),
    "prompt": (("prompt", "instruction"), _TALK),
    "input": (("input", "context"), ("text",)),
    "completion": (("completion", "output", "response"), _TALK),
    "chosen": (("chosen",), _TALK),
    "rejected": (("rejected",), _TALK),
    "source": (("source", "src", "source_text", "input_text", "inputs", "input", "article", "document"), ("text",)),
    "target": (("target", "tgt", "target_text", "targets", "output", "highlights", "summary"), ("text",)),
    "text": (("text",), ("text", "null")),
    "text_pair": (("text_pair",), ("text",)),
    "label": (("label", "labels", "category"), ("integer", "number", "boolean", "text", "ids", "list")),
    "length": (("length",), ("integer",)),
    "seq_lengths": (("seq_lengths",), ("ids",)),
    "decoder_input_ids": (("decoder_input_ids",), ("ids",)),
    "start_positions": (("start_positions",), ("integer",)),
    "end_positions": (("end_positions",), ("integer",)),
    "system": (("system",), ("text",)),
    "tools": (("tools",), ("text", "list", "other", "null")),
    "chat_template_kwargs": (("chat_template_kwargs",), ("text", "other", "null")),
}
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
_PREAMBLES = ("system", "system_prompt", "system_message", "history")
_OFFSET = re.compile(r"(.*[_.])?(start|end|offsets?|spans?)(_(pos|positions?|idx|index|char|mapping))?")
_TEXT_NAMES = ("content", "sentence", "body", "document", "code", "tweet", "review")
_BOOKKEEPING = re.compile(
    r"(.*[_.])?(id|uid|uuid|idx|url|date|timestamp|lang|language|source|split|file|path|label|category)"
    r"|meta(data)?\..*|unnamed:.*"
)


class NoShape(AuditError):
    """The columns suggest no shape, or more than one."""


@dataclass(frozen=True)
class Request:
    """What the user said about the shape."""

    shape: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    template: str | None = None
    encoder_decoder: bool = False
    classifies: bool = False  # the model is an encoder, or has a classification head


def parse_columns(pairs: Sequence[str]) -> dict[str, str]:
    roles = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        role, name = (role.strip(), name) if equals else ("text", pair)
        if role not in _ROLES:
            raise AuditError(f"--column {pair}: there is no role {role}. The roles are {', '.join(_ROLES)}.")
        roles[role] = name
    return roles


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    exact = (column for column in columns if column.name == name)
    return next(exact, None) or next((c for c in columns if _plain(c.name) == _plain(name)), None)


def _listing(columns: Sequence[Column]) -> str:
    return listed((f"{column.name} ({column.kind})" for column in columns), 30)


def _named(file: str, columns: Sequence[Column], name: str, flag: str) -> Column:
    if column := find_column(columns, name):
        return column
    raise NoShape(f"{file} has no column {name}. Its columns are {_listing(columns)}. Correct {flag}.")


def detect(file: str, columns: Sequence[Column], request: Request) -> Layout:
    given = {role: _named(file, columns, name, "--column") for role, name in request.columns.items()}
    if request.template:
        layout = _templated(file, columns, request, given)
    else:
        if set(given) == {"text"} and given["text"].kind in ("ids", "messages"):
            given = {"input_ids" if given["text"].kind == "ids" else "messages": given["text"]}
        found = _by_name(columns, given, request)
        shape = request.shape or _choose_shape(file, columns, found, given, request)
        layout = _layout(file, columns, shape, found, given)
        if request.encoder_decoder and (target := layout.columns.get("labels")):
            # An encoder-decoder's labels are a sequence of their own.
            roles = {"target_ids" if role == "labels" else role: name for role, name in layout.columns.items()}
            layout = replace(layout, columns=roles, parallel=tuple(n for n in layout.parallel if n != target))
    if not (given or request.template) and any(map(_reads_as_row, layout.names)):
        raise NoShape(_advice(file, columns, request))
    others = [column for column in columns if column.name not in layout.names]
    measured = sum(column.characters for column in columns if column.name in layout.names)
    was_told = bool(given or request.shape or request.template or layout.shape == "tokens")
    return replace(
        layout,
        overlooked=() if was_told else tuple(c.name for c in others if _may_be_fed(c, measured, layout)),
        media=tuple(column.name for column in others if column.kind == "media"),
        ignored=tuple(c.name for c in others if (c.kind == "text" or c.characters) and not _is_bookkeeping(c)),
        offsets=tuple(c.name for c in others if c.kind != "text" and _OFFSET.fullmatch(_plain(c.name))),
    )


def _may_be_fed(column: Column, measured: int, layout: Layout) -> bool:
    """Short columns are titles and tags, however short the example is."""
    if column.characters and _plain(column.name) in _PREAMBLES and layout.shape not in ("text", "classification"):
        return True
    return column.characters > max(measured, 200) and not _is_bookkeeping(column)


def _reads_as_row(name: str) -> bool:
    return len(name) > 60 or len(name.split()) > 5


def _is_bookkeeping(column: Column) -> bool:
    return bool(_BOOKKEEPING.fullmatch(_plain(column.name)))


def _usual(role: str, columns: Sequence[Column]) -> Column | None:
    names, kinds = _ROLES[role]
    fitting = [column for column in columns if column.kind in kinds]
    return next(filter(None, (find_column(fitting, name) for name in names)), None)


def _usual_target(columns: Sequence[Column]) -> Column | None:
    return _usual("target", columns) or _usual("completion", columns) or find_column(columns, "answer")


def _by_name(columns: Sequence[Column], given: dict[str, Column], request: Request) -> dict[str, Column]:
    free = [column for column in columns if column not in given.values()]
    found = {role: column for role in _ROLES if (column := _usual(role, free))}
    # A column named `tokens` may hold words; one named `input_ids` or `messages` is meant as such, even if bad.
    for role in ("input_ids", "messages"):
        if role not in found and (column := find_column(free, role)):
            found[role] = column
    is_alpaca = "prompt" in found and _plain(found["prompt"].name) == "instruction"
    extra = found.pop("input", None)
    if extra and (is_alpaca or (_plain(extra.name) == "input" and "completion" in found and "prompt" in found)):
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
            f"{file} could be read as plain text or as prompts. Its columns are {_listing(columns)}. "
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
        if any(column.kind == kind and not _is_bookkeeping(column) for column in columns):
            break
    raise NoShape(_advice(file, columns, request))


def _only(columns: Sequence[Column], kind: str) -> Column | None:
    candidates = [column for column in columns if column.kind == kind]
    likely = [column for column in candidates if not _is_bookkeeping(column)]
    if kind == "ids":
        likely = [column for column in likely if re.search("ids?$|token", _plain(column.name))]
    elif len(likely) > 1 and len(named := [c for c in likely if _plain(c.name) in _TEXT_NAMES]) == 1:
        # A title beside a body could be part of the example, so that is left to the user.
        likely = named if not find_column(likely, "title") and not find_column(likely, "summary") else likely
    return likely[0] if len(likely) == 1 else None


def _advice(file: str, columns: Sequence[Column], request: Request) -> str:
    texts = [column.name for column in columns if column.kind == "text" and not _is_bookkeeping(column)]
    if not any(column.kind in ("text", "messages", "ids") for column in columns):
        return f"{file} holds no text, messages or token ids. Its columns are {_listing(columns)}."
    start = f"Cannot tell which columns of {file} to measure. Its columns are {_listing(columns)}."
    if sentence := next(filter(_reads_as_row, texts), None):
        return (
            f"{file} seems to have no header: the column name {shortened(sentence, 60)!r} reads like a row. "
            "Add a first line that names the columns; or if that is a name, pass it as --column text=NAME."
        )
    if len(texts) < 2:
        return f"{start} Name one with --column text=NAME, --column messages=NAME or --column input_ids=NAME."
    sizes = {column.name: column.characters for column in columns}
    longest = sorted(texts, key=lambda name: -sizes[name])[:2]
    texts = [name for name in texts if name in longest]
    roles = ("text", "text_pair") if request.classifies else ("prompt", "completion")
    roles = ("source", "target") if request.encoder_decoder else roles
    both = [word for role, name in zip(roles, texts, strict=False) for word in ("--column", f"{role}={name}")]
    options = (both, ["--column", f"text={longest[0]}"], ["--template", f"{{{texts[0]}}}\\n{{{texts[1]}}}"])
    return f"{start} Add one of:" + "".join(f"\n  {shell_command(option)}" for option in options)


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
                f"{file} has no {role} column for the shape {shape}. Its columns are {_listing(columns)}. "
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
    _refuse_unused(given, [column.name for column in roles.values()], shape)
    parallel = _parallel(columns, roles) if shape == "tokens" else []
    return Layout(
        shape,
        {role: column.name for role, column in roles.items()},
        conversational and shape != "tokens",
        parallel=tuple(column.name for column in parallel),
        json_columns=tuple(column.name for column in (*roles.values(), *parallel) if column.as_json),
    )


def _refuse_unused(given: dict[str, Column], used: Collection[str], shape: str) -> None:
    if unused := [role for role, column in given.items() if column.name not in used]:
        raise AuditError(f"The shape {shape} has no role {unused[0]}. Correct --column or --shape.")


def _parallel(columns: Sequence[Column], roles: dict[str, Column]) -> list[Column]:
    """The known companions of `input_ids`, and every other list that is as long in the first rows."""
    ids = roles["input_ids"]
    known = [roles[role] for role in _TOKEN_EXTRAS if role in roles]

    def is_aligned(column: Column) -> bool:
        pairs = [(a, b) for a, b in zip(column.lengths, ids.lengths, strict=False) if a > 0 and b > 0]
        return bool(pairs) and sum(a == b for a, b in pairs) >= 0.9 * len(pairs)

    return known + [column for column in columns if column not in roles.values() and is_aligned(column)]


def _templated(file: str, columns: Sequence[Column], request: Request, given: dict[str, Column]) -> Layout:
    template = request.template or ""
    fields = []
    for _, name in parse_template(template):
        if name:
            fields.append(_named(file, columns, name, "--template").name)
            template = template.replace(f"{{{name}}}", f"{{{fields[-1]}}}")
    roles = {f"{{{name}}}": name for name in fields}
    label = given.get("label") or _usual("label", [column for column in columns if column.name not in fields])
    if request.shape:
        shape = request.shape
    elif "target" in given or (request.encoder_decoder and not (label and request.classifies)):
        shape = "seq2seq"
    elif "label" in given or (label and request.classifies):
        shape = "classification"
    else:
        shape = "completion" if len(roles) > 1 else "text"
    if shape not in ("text", "completion", "prompt", "seq2seq", "classification"):
        raise AuditError(f"--template does not apply to the shape {shape}. Leave out one of the two.")
    if shape == "completion":
        roles["completion"] = given["completion"].name if "completion" in given else fields[-1]
        if roles["completion"] not in fields:
            raise AuditError(f"--template does not hold {{{roles['completion']}}}. Add it where the answer goes.")
    if shape == "classification" and label:
        roles["label"] = label.name
    if shape == "seq2seq":
        texts = [column for column in columns if column.kind == "text"]
        last = [c for c in texts if len(fields) > 1 and template.rstrip().endswith(f"{{{c.name}}}")]
        usual = _usual_target([column for column in texts if column.name not in fields]) or _usual_target(last)
        if target := given.get("target") or given.get("completion") or usual:
            roles["target"] = target.name
            if target in last:  # The source is what comes before it.
                template = template.rpartition(f"{{{target.name}}}")[0]
    _refuse_unused(given, roles.values(), shape)
    return Layout(shape, roles, template=template)

"""Asks each shape in turn, and says which flag would settle it where none or several answer."""

from collections.abc import Sequence
from dataclasses import replace

from audit.core.errors import AuditError
from audit.core.quoting import shell_command, shortened
from audit.core.records import Column, Layout
from audit.shapes.base import Shape
from audit.shapes.header import CHAT_EXTRAS, Found, Header, NoShape, Request, Role, as_text, is_bookkeeping, plain_name
from audit.shapes.parts.older_calls import READS_OLDER_CALLS
from audit.shapes.parts.template import field_role, parse_template
from audit.shapes.registry import SHAPES, shape_named
from audit.shapes.text import class_column, ways_to_classify
from audit.shapes.tokens import INPUT_IDS

# The role of a column that is known by its values alone, from the most telling kind to the least.
_ROLE_OF_KIND = {"messages": "messages", "text": "text", "ids": "input_ids"}


def _all_roles() -> list[Role]:
    return [role for shape in SHAPES for role in (*shape.needs, *shape.may_have)]


def parse_columns(pairs: Sequence[str]) -> dict[str, str]:
    known = dict.fromkeys(role.name for role in _all_roles())
    roles = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        role, name = (role.strip(), name) if equals else ("text", pair)
        role = "label" if role == "tags" else role  # what a word's labels are usually called
        if role not in known:
            raise AuditError(f"--column {pair}: there is no role {role}. The roles are {', '.join(known)}.")
        roles[role] = name
    return roles


def detect(file: str, columns: Sequence[Column], request: Request) -> Layout:
    header = Header(file, columns, request)
    header = replace(header, given=_given(header))
    layout = _from_template(header, request.template) if request.template else _from_columns(header)
    if unread := [role for role, column in header.given.items() if column.name not in layout.names]:
        raise AuditError(f"The shape {layout.shape} has no role {unread[0]}. Correct --column or --shape.")
    if not (header.given or request.template) and any(map(_reads_as_row, layout.names)):
        raise NoShape(_advice(header))
    if layout.conversational:
        layout = _with_older_calls(layout, header)
    others = [column for column in columns if not _is_read(column.name, layout)]
    texts = [column for column in others if column.kind == "text" or column.characters]
    unused = layout.unused._replace(
        media=tuple(column.name for column in others if column.kind == "media"),
        texts=tuple(column.name for column in texts if not is_bookkeeping(column)),
    )
    return replace(layout, unused=unused)


def _with_older_calls(layout: Layout, header: Header) -> Layout:
    """A named trainer hands the template its rows as they are, and never looks at `functions`."""
    if header.request.has_no_trainer or "functions" in header.given:
        return replace(layout, variant=READS_OLDER_CALLS)
    return replace(layout, columns={role: name for role, name in layout.columns.items() if role != "functions"})


def _is_read(column: str, layout: Layout) -> bool:
    return any(column == name or column.startswith(f"{name}.") for name in layout.names)


def _given(header: Header) -> Found:
    takes_lists = {role.name for role in _all_roles() if "texts" in role.kinds}
    takes_objects = {role.name for role in _all_roles() if "object" in role.kinds}
    given = {}
    has_ids = "input_ids" in header.request.columns or header.usual(INPUT_IDS) is not None
    for role, spelling in header.request.columns.items():
        if role == "labels" and not has_ids:
            role = "label"  # Without stored ids, these can only be classes or tags.
        column = (role in takes_objects and header.nested(spelling)) or header.resolve(spelling, "--column")
        given[role] = column if role in takes_lists else as_text(column)
    if set(given) == {"text"}:  # `--column NAME` says which column, and leaves its role open.
        return {_ROLE_OF_KIND.get(given["text"].kind, "text"): given["text"]}
    return given


def _from_template(header: Header, template: str) -> Layout:
    fields = {}
    for _, name in parse_template(template):
        if name:
            column = as_text(header.resolve(name, "--template"))
            fields[field_role(column.spelling)] = column
            template = template.replace(field_role(name), field_role(column.spelling))
    header = replace(header, reserved=list(fields.values()))
    suitable = (shape for shape in SHAPES if shape.suits_template(header, fields))
    shape = shape_named(header.request.shape) if header.request.shape else next(suitable)
    return shape.template_layout(header, fields, template)


def _from_columns(header: Header) -> Layout:
    if header.request.shape:
        return _as_shape(header, shape_named(header.request.shape))
    if layout := _suggested(header):
        return layout
    closest = max(SHAPES, key=lambda shape: len(header.told(*shape.needs)) / len(shape.needs))
    if header.told(*closest.needs).keys() - {"label"}:
        return _as_shape(header, closest)  # So that the error names the column that is missing.
    for kind, role in _ROLE_OF_KIND.items():
        column = header.lone(kind)
        if column and (layout := _suggested(replace(header, assumed={role: column}))):
            return replace(layout, is_guess=kind == "text")
        if any(column.kind == kind and not is_bookkeeping(column) for column in header.columns):
            break
    raise NoShape(_advice(header))


def _suggested(header: Header) -> Layout | None:
    extras = header.told(*CHAT_EXTRAS)
    wanted = [column for role, column in header.given.items() if role not in extras]
    matches = []
    for shape in SHAPES:
        found = shape.find(header)
        if shape.is_suggested(header, found) and all(column in found.values() for column in wanted):
            matches.append((shape, found))
    if not matches:
        return None
    shape, found = matches[0]
    for rival, own in matches[1:] if shape.is_easily_mistaken and not header.given else ():
        if rival.is_easily_mistaken and own[rival.needs[0].name] not in found.values():
            plainer, other = sorted((shape, rival), key=lambda each: len(each.needs))
            raise NoShape(
                f"{header.file} could be read as {plainer.description} or as {other.description}. Its columns are "
                f"{header.listing}. Say which your trainer uses: --shape {plainer.name}, or --shape {other.name}."
            )
    if not header.given and (others := shape.other_readings(header, found)):
        raise NoShape(
            f"{header.file} could be read as {shape.description}, or in another way. Its columns are {header.listing}. "
            f"Say which your trainer uses, with one of:{one_a_line([*others, ['--shape', shape.name]])}"
        )
    return shape.layout(header, found)


def _as_shape(header: Header, shape: Shape) -> Layout:
    found, first = shape.find(header), shape.needs[0]
    if len(shape.needs) == 1 and first.name not in found and (column := header.lone(first.kinds[0])):
        found = shape.find(replace(header, assumed={first.name: column}))
    for role in shape.needs:
        if role.name not in found:
            raise NoShape(
                f"{header.file} has no {role.name} column for the shape {shape.name}. "
                f"Its columns are {header.listing}. Name it with --column {role.name}=NAME."
            )
    return shape.layout(header, found)


def _reads_as_row(name: str) -> bool:
    return len(name) > 60 or len(name.split()) > 5


def _advice(header: Header) -> str:
    file = header.file
    if not any(column.kind in ("text", "messages", "ids") or column.characters for column in header.columns):
        return f"{file} holds no text, messages or token ids. Its columns are {header.listing}."
    texts = [column for column in header.columns if column.kind in ("text", "texts") and not is_bookkeeping(column)]
    start = f"Cannot tell which columns of {file} to measure. Its columns are {header.listing}."
    if sentence := next((column.name for column in texts if _reads_as_row(column.name)), None):
        return (
            f"{file} seems to have no header: the column name {shortened(sentence, 60)!r} reads like a row. "
            "Add a first line that names the columns; or if that is a name, pass it as --column text=NAME."
        )
    label = class_column(header) if header.request.classifies else None
    texts = [column for column in texts if column != label]
    if len(texts) < 2:
        return f"{start} Name one with --column text=NAME, --column messages=NAME or --column input_ids=NAME."
    # A system prompt may be the longest text, but is neither the question nor the answer.
    longest = sorted(texts, key=lambda column: (plain_name(column.name).startswith("system"), -column.characters))[:2]
    first, second = (column.name for column in texts if column in longest)
    alone = ["--column", f"text={longest[0].name}"]
    if label:
        return f"{start} Add one of:{one_a_line([*ways_to_classify(header, texts), alone])}"
    roles = ("text", "text_pair") if header.request.classifies else ("prompt", "completion")
    if header.request.encoder_decoder:
        roles = ("source", "target")
    options = [
        ["--column", f"{roles[0]}={first}", "--column", f"{roles[1]}={second}"],
        alone,
        ["--template", f"{{{first}}}\\n{{{second}}}"],
    ]
    return f"{start} Add one of:{one_a_line(options)}"


def one_a_line(options: list[list[str]]) -> str:
    return "".join(f"\n  {shell_command(option)}" for option in options)

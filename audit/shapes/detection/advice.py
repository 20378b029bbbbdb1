"""What to tell a user whose columns suggest no shape, or leave text out."""

from __future__ import annotations

from audit.core.quoting import shell_command, shortened
from audit.shapes.detection.header import Header, Request
from audit.shapes.detection.roles import is_bookkeeping


def reads_as_row(name: str) -> bool:
    return len(name) > 60 or len(name.split()) > 5


def advice(header: Header) -> str:
    file = header.file
    if not any(column.kind in ("text", "messages", "ids") or column.characters for column in header.columns):
        return f"{file} holds no text, messages or token ids. Its columns are {header.listing}."
    texts = [column for column in header.columns if column.kind in ("text", "texts") and not is_bookkeeping(column)]
    start = f"Cannot tell which columns of {file} to measure. Its columns are {header.listing}."
    if sentence := next((column.name for column in texts if reads_as_row(column.name)), None):
        return (
            f"{file} seems to have no header: the column name {shortened(sentence, 60)!r} reads like a row. "
            "Add a first line that names the columns; or if that is a name, pass it as --column text=NAME."
        )
    if len(texts) < 2:
        return f"{start} Name one with --column text=NAME, --column messages=NAME or --column input_ids=NAME."
    longest = sorted(texts, key=lambda column: -column.characters)[:2]
    first, second = (column.name for column in texts if column in longest)
    roles = _roles_of_two(header.request)
    options = [
        ["--column", f"{roles[0]}={first}", "--column", f"{roles[1]}={second}"],
        ["--column", f"text={longest[0].name}"],
        ["--template", f"{{{first}}}\\n{{{second}}}"],
    ]
    return f"{start} Add one of:{one_a_line(options)}"


def one_a_line(options: list[list[str]]) -> str:
    return "".join(f"\n  {shell_command(option)}" for option in options)


def _roles_of_two(request: Request) -> tuple[str, str]:
    if request.encoder_decoder:
        return "source", "target"
    return ("text", "text_pair") if request.classifies else ("prompt", "completion")

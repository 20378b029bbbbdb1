"""What to tell a user whose columns suggest no shape."""

from __future__ import annotations

from collections.abc import Sequence

from audit.core.quoting import shell_command, shortened
from audit.core.records import Column
from audit.shapes.detection.roles import Request, is_bookkeeping, listing


def reads_as_row(name: str) -> bool:
    return len(name) > 60 or len(name.split()) > 5


def advice(file: str, columns: Sequence[Column], request: Request) -> str:
    texts = [column.name for column in columns if column.kind == "text" and not is_bookkeeping(column)]
    if not any(column.kind in ("text", "messages", "ids") for column in columns):
        return f"{file} holds no text, messages or token ids. Its columns are {listing(columns)}."
    start = f"Cannot tell which columns of {file} to measure. Its columns are {listing(columns)}."
    if sentence := next(filter(reads_as_row, texts), None):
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

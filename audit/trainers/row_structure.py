"""Parts a row into its texts and its structure, which is all the rest. Rows of one structure share a frame."""

from collections.abc import Collection, Hashable
from typing import Any

from audit.core.records import Path, Row


def split_row(row: Row, text_keys: Collection[str], paths: list[Path] | None = None) -> tuple[Hashable, list[str]]:
    """A text is a cell, or what a message says under one of `text_keys`. One that is blank is part of the structure.

    `paths` gains the place of each text.
    """
    structure: list[Any] = []
    texts: list[str] = []
    for column, cell in row.items():
        is_list = type(cell) is list
        if type(cell) is str and cell and not cell.isspace():
            structure.append(column)
            texts.append(cell)
            if paths is not None:
                paths.append((column,))
            continue
        structure.append((column, is_list))
        for number, message in enumerate(cell if is_list else [cell]):
            if type(message) is not dict:
                structure.append((None, repr(message)))
                continue
            structure.append(number)
            for entry in message.items():
                key, value = entry
                if type(value) is not str:
                    structure.append((key, repr(value), None))
                elif key in text_keys and value and not value.isspace():
                    structure.append((key,))
                    texts.append(value)
                    if paths is not None:
                        paths.append((column, number, key) if is_list else (column, key))
                else:
                    structure.append(entry)
    return tuple(structure), texts

"""Carries rows between JSON and Arrow, and refuses where a value would not come out the same."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from audit.core.errors import Refusal
from audit.core.records import Row
from audit.formats.tables.arrow_rows import holds, inner_types

_ARROW_ERRORS = (pa.ArrowException, OverflowError, UnicodeError, RecursionError)
_MOST_DEPTH = 32


def _refusal(file: str, target: str, cause: str) -> Refusal:
    return Refusal(f"{file} cannot be converted to {target} without altering values: {cause}. Leave out --format.")


def json_lines(rows: Iterable[Row], file: str) -> list[bytes]:
    lines = []
    for row in rows:
        try:
            lines.append(json.dumps(row, ensure_ascii=False, allow_nan=False).encode())
        except RecursionError:
            raise _refusal(file, "JSON Lines", "a row is nested too deeply") from None
        except (TypeError, ValueError):
            column = next(name for name, value in row.items() if not _is_json({name: value}))
            cause = f"column {column} holds a {type(row[column]).__name__} value that JSON cannot express"
            raise _refusal(file, "JSON Lines", cause) from None
    return lines


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (TypeError, ValueError):
        return False
    return True


def check_json_types(schema: pa.Schema, file: str) -> None:
    for field in schema:
        if holds([field.type], pa.types.is_map):
            raise _refusal(file, "JSON Lines", f"column {field.name} is a map, which would become a list of pairs")


def infer_schema(rows: list[Row], file: str) -> pa.Schema:
    fields = []
    for name in dict.fromkeys(name for row in rows for name in row):
        try:
            fields.append((name, pa.array([row.get(name) for row in rows]).type))
        except _ARROW_ERRORS as error:
            raise _refusal(file, "Arrow", f"column {name} has no single type ({str(error)[:120]})") from error
        level = [fields[-1][1]]
        for _ in range(_MOST_DEPTH):
            level = [inner for kind in level for inner in inner_types(kind)]
        if level:
            raise _refusal(file, "Arrow", f"column {name} is nested more than {_MOST_DEPTH} levels deep")
        if holds([fields[-1][1]], pa.types.is_binary):
            raise _refusal(file, "Arrow", f"column {name} holds bytes, which are carried only within one format")
    return pa.schema(fields)


def merge_schemas(schemas: list[pa.Schema], file: str) -> pa.Schema:
    try:
        return pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise _refusal(file, "Arrow", f"a column changes type ({str(error)[:160]})") from error


def arrow_table(rows: list[Row], schema: pa.Schema, file: str) -> pa.RecordBatch:
    """A column that a row lacks becomes null. Any other difference is refused."""
    arrays = []
    for field in schema:
        values = [row.get(field.name) for row in rows]
        try:
            arrays.append(pa.array(values, field.type))
        except _ARROW_ERRORS as error:
            raise _refusal(file, "Arrow", f"column {field.name} changes type ({str(error)[:120]})") from error
        if holds([field.type], lambda kind: kind == pa.struct([])):
            raise _refusal(file, "Arrow", f"column {field.name} holds an empty object")
        # Compared as JSON, because 1 == 1.0 in Python.
        if json.dumps(arrays[-1].to_pylist(), sort_keys=True) != json.dumps(values, sort_keys=True):
            has_objects = holds([field.type], pa.types.is_struct)
            cause = "objects would gain each other's keys" if has_objects else "1 would become 1.0"
            raise _refusal(file, "Arrow", f"in column {field.name}, {cause}")
    return pa.RecordBatch.from_arrays(arrays, schema=schema)

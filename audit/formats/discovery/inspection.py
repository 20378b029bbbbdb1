"""A first look at a file: its dialect, its pieces, and what its columns hold."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from audit.core.errors import FileFault
from audit.core.records import Column
from audit.formats.base import Batch, DataFile, Piece, ReadOptions, RowBatch
from audit.formats.compression import first_bytes
from audit.formats.registry import format_of, probed
from audit.formats.tables.arrow_rows import ArrowBatch, is_list

_SAMPLE_ROWS = 64
_MOST_NESTING = 3
_MOST_SAMPLES, _SAMPLE_END = 8, 40
_MEDIA_NAMES = frozenset({"image", "images", "audio", "audios", "video", "videos"})


class Inspection(NamedTuple):
    file: DataFile
    pieces: tuple[Piece, ...] = ()
    columns: tuple[Column, ...] = ()
    fault: str | None = None

    def likeness(self) -> tuple[object, ...]:
        """Equal for files whose columns differ in nothing that could give them another layout."""
        return tuple(map(_telling, self.columns))


def _telling(column: Column) -> object:
    """How long its texts are does not count, since there may be thousands of files."""
    first = column.outline
    if isinstance(first, str) and not first.lstrip().startswith(("[", "{")):
        return column.name, column.kind, column.as_json, column.lengths, column.characters > 0
    if column.kind == "messages" and isinstance(first, list) and all(map(_is_message, first)):
        turns = {(*turn, str(turn.get("role", turn.get("from"))), *map(type, turn.values())) for turn in first}
        return column.name, column.as_json, frozenset(turns), column.characters > 0
    return column


def inspect(file: DataFile, options: ReadOptions, piece_bytes: int) -> Inspection:
    try:
        if first_bytes(file, 64).startswith(b"version https://git-lfs"):
            raise FileFault("is a Git LFS pointer, not the data. Run `git lfs pull`.")
        file = probed(file, options)
        kind = format_of(file)
        pieces = kind.split(file, piece_bytes)
        sample = next(filter(None, map(kind.sample, pieces)), None)
    except FileFault as fault:
        return Inspection(file, fault=str(fault))
    except (PermissionError, FileNotFoundError) as error:
        return Inspection(file, fault=f"cannot be opened ({error.strerror}). Check that it is there and readable.")
    file = pieces[0].file if pieces else file
    if sample and kind.loading.changes_in and (notes := kind.loading.changes_in(sample)):
        file = file._replace(loader_notes=(*file.loader_notes, *notes))
    return Inspection(file, tuple(pieces), tuple(_columns(sample)) if sample else ())


def _columns(batch: Batch) -> Iterator[Column]:
    rows = [row for row in range(batch.size) if row not in batch.faults][:_SAMPLE_ROWS]
    if isinstance(batch, ArrowBatch):
        for name, kind in _arrow_leaves(batch.table.schema):
            yield _arrow_column(batch, name, kind, rows)
    elif isinstance(batch, RowBatch):
        # Every row of the batch lends its keys: an optional column may start late.
        for name in dict.fromkeys(name for row in batch.parsed for name in row):
            values = batch.values(name)
            sampled = [values[row] for row in rows]
            if all(value is None for value in sampled):
                sampled = [value for value in values if value is not None][:_SAMPLE_ROWS]
            yield from _nested_columns(name, sampled)


def _arrow_leaves(fields: Any, prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    for field in fields:
        inner = {child.name for child in field.type} if pa.types.is_struct(field.type) else set()
        if inner and not _is_message(dict.fromkeys(inner)) and inner != {"bytes", "path"}:
            yield from _arrow_leaves(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field.type


def _arrow_column(batch: ArrowBatch, name: str, kind: pa.DataType, rows: list[int]) -> Column:
    item = kind.value_type if is_list(kind) else kind
    if pa.types.is_struct(item) and {child.name for child in item} == {"bytes", "path"}:
        return Column(name, "media")
    if pa.types.is_temporal(item):
        return Column(name, "other")  # Reading nanoseconds would import pandas.
    if is_list(kind) and pa.types.is_integer(item):
        largest = 2 ** (item.bit_width - pa.types.is_signed_integer(item)) - 1
        return Column(name, "ids", False, tuple(batch.id_lists(name).lengths[rows].tolist()), largest)
    column = _column(name, batch.values(name, rows))
    is_text = "string" in str(kind) and not is_list(kind)
    return Column(name, "text") if column.kind == "null" and is_text else column


def _nested_columns(name: str, values: list[Any]) -> Iterator[Column]:
    objects = [value for value in values if isinstance(value, dict)]
    keys = dict.fromkeys(key for value in objects for key in value)
    mostly_objects = len(objects) * 2 > sum(value is not None for value in values)
    stays_whole = name.endswith("kwargs") or name.lower() in _MEDIA_NAMES or name.count(".") >= _MOST_NESTING
    if not mostly_objects or stays_whole or len(keys) > 100 or _is_message(objects[0]):
        yield _column(name, values)
        return
    for key in keys:
        yield from _nested_columns(f"{name}.{key}", [v.get(key) if isinstance(v, dict) else None for v in values])


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or ("from" in value and "value" in value))


def _kind(value: Any) -> str:
    if isinstance(value, list):
        return "messages" if _is_message(value[0]) else {int: "ids", str: "texts"}.get(type(value[0]), "list")
    if _is_message(value):
        return "message"
    return {str: "text", int: "integer", float: "number", bool: "boolean"}.get(type(value), "other")


def _decoded(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("["):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            return value
        return parsed if parsed and _kind(parsed) in ("ids", "messages") else value
    return value


def _column(name: str, stored: list[Any]) -> Column:
    values = list(map(_decoded, stored))
    kinds = [_kind(value) for value in values if value is not None and value != []]
    # On a tie, text wins: a stray number in a text column is a bad row, not the column's nature.
    kind = max(dict.fromkeys(kinds), key=lambda kind: (kinds.count(kind), kind == "text"), default="null")
    if kind == "null":
        return Column(name, kind)
    if name.lower() in _MEDIA_NAMES:
        return Column(name, "media")
    as_json = kind in ("ids", "messages") and values != stored
    if kind == "ids" and as_json and not re.search("ids|labels|mask|tokens", name.lower()):
        return Column(name, "text")
    lengths = tuple(len(v) if isinstance(v, list) else -1 for v in values) if kind in ("ids", "texts", "list") else ()
    is_prose = kind in ("text", "messages", "texts", "list") and not name.lower().startswith("tools")
    outline = _outline(next((value for value in values if value), None))
    characters = _characters(values) if is_prose else 0
    return Column(name, kind, as_json, lengths, characters=characters, outline=outline, samples=_samples(values))


def _samples(values: list[Any]) -> tuple[str, ...]:
    ends = (str(value)[-_SAMPLE_END:] for value in values if isinstance(value, str | int | float))
    return tuple(dict.fromkeys(ends))[:_MOST_SAMPLES]


def _outline(value: Any, depth: int = 4) -> Any:
    """Small enough to keep for each of many files."""
    if isinstance(value, dict):
        return {key: _outline(item, depth - 1) for key, item in islice(value.items(), 32 if depth else 0)}
    if isinstance(value, list):
        return [_outline(item, depth - 1) for item in value[: 8 if depth else 0]]
    return value[:100] if isinstance(value, str | bytes) else value


def _characters(value: Any, depth: int = 4) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) and depth else ()
    return len(value) if isinstance(value, str) else sum(_characters(item, depth - 1) for item in items if depth)

"""Rows held in Arrow: read without copying, and edited without changing a column's type."""

from __future__ import annotations

import json
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from audit.core.arrays import Mask, Ragged, number_array, offsets_of, string_array, to_numpy
from audit.core.errors import AuditError, FileFault
from audit.core.records import Edits, Row
from audit.formats.base import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES, ROW_TOO_LARGE, Batch, corrupt

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_SHARING = (
    pa.types.is_dictionary,
    pa.types.is_string_view,
    pa.types.is_binary_view,
    pa.types.is_list_view,
    pa.types.is_large_list_view,
)
_ID_BATCH_BYTES = 4 << 20


@contextmanager
def arrow_faults(what: str) -> Iterator[None]:
    """Arrow reports damage as an OSError too. One with an errno is the machine's fault, and not the file's."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise corrupt(what, error) from error


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def _is_json(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "arrow.json"


def holds(kinds: Iterable[pa.DataType], test: Callable[[pa.DataType], bool]) -> bool:
    """Whether any of `kinds`, or any type nested in one, passes `test`."""
    return any(test(kind) or holds(inner_types(kind), test) for kind in kinds)


def inner_types(kind: pa.DataType) -> list[pa.DataType]:
    if isinstance(kind, pa.BaseExtensionType):
        return [kind.storage_type]
    return [kind.field(index).type for index in range(kind.num_fields)]


def holds_dictionary(schema: pa.Schema) -> bool:
    return holds(schema.types, pa.types.is_dictionary)


def map_type(kind: pa.DataType, leaf: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """`kind` with `leaf` applied to every type in it that is not a struct or a list."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(map_type(field.type, leaf)) for field in kind])
    if not is_list(kind):
        return leaf(kind)
    item = kind.value_field.with_type(map_type(kind.value_type, leaf))
    if item.type == kind.value_type:
        return kind
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(item, kind.list_size)
    return pa.large_list(item) if pa.types.is_large_list(kind) else pa.list_(item)


def _without_view(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot select rows from a view type."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _plain(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    return _without_view(kind.storage_type if _is_json(kind) else kind)


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else array.cast(kind)


def _take(array: pa.Array, rows: pa.Array) -> pa.Array:
    return _cast(_cast(array, map_type(array.type, _without_view)).take(rows), array.type)


def _convert_json(value: Any, kind: pa.DataType, convert: Callable[[Any], Any]) -> Any:
    """Applies `convert` wherever `kind` holds JSON text, which is how datasets stores irregular structs."""
    if value is None:
        return None
    if _is_json(kind):
        return convert(value)
    if pa.types.is_struct(kind):
        return {field.name: _convert_json(value.get(field.name), field.type, convert) for field in kind}
    return [_convert_json(item, kind.value_type, convert) for item in value] if is_list(kind) else value


def _python_values(array: pa.Array) -> list[Any]:
    values: list[Any] = array.to_pylist()
    return [_convert_json(v, array.type, json.loads) for v in values] if holds([array.type], _is_json) else values


def _path(names: Container[str], column: str) -> tuple[str, str]:
    head, _, rest = (column, "", "") if column in names else column.partition(".")
    return head, rest


def top_level(schema: pa.Schema, columns: Sequence[str]) -> list[str]:
    known = set(schema.names)
    heads = {_path(known, column)[0] for column in columns}
    return [name for name in schema.names if name in heads]


class ArrowBatch(Batch):
    def __init__(self, table: pa.RecordBatch) -> None:
        super().__init__(table.num_rows)
        self.table = table
        self._decoded: dict[str, list[Any]] = {}  # Measuring and the account of fields read the same columns.

    def array(self, column: str) -> pa.Array:
        head, rest = _path(self._positions, column)
        if head not in self._positions:
            return pa.nulls(self.size)
        array = self.table.column(self._positions[head])
        while rest:
            names = [field.name for field in array.type] if pa.types.is_struct(array.type) else []
            head, rest = _path(names, rest)
            if head not in names:
                return pa.nulls(self.size)
            array = array.flatten()[names.index(head)]
        return array

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Arrow builds its list of names anew each time, which is slow for a table of thousands of columns."""
        return {name: index for index, name in reversed(list(enumerate(self.table.schema.names)))}

    def values(self, column: str, rows: Sequence[int] | None = None) -> list[Any]:
        array = self.array(column)
        if rows is None or len(rows) * 8 > self.size:
            try:
                if column not in self._decoded:
                    self._decoded[column] = _python_values(array)
                values = self._decoded[column]
                return list(values) if rows is None else [values[row] for row in rows]
            except (ValueError, OverflowError, RecursionError):
                pass
        return [self._value(array, column, row) for row in (range(self.size) if rows is None else rows)]

    def _value(self, array: pa.Array, column: str, row: int) -> Any:
        try:
            return _python_values(array.slice(row, 1))[0]
        except (ValueError, OverflowError, RecursionError) as error:
            self.faults[row] = f"{column} cannot be decoded ({type(error).__name__})"
            return None

    def column_names(self) -> list[str]:
        return list(self.table.schema.names)

    def may_hold_text(self, column: str) -> bool:
        return holds([self.array(column).type], lambda kind: "string" in str(kind))

    def records(self, rows: Sequence[int] | None = None) -> list[Row]:
        return self.rows(self.column_names(), rows)

    def id_lists(self, column: str) -> Ragged:
        array = self.array(column)
        if not is_list(array.type) or not pa.types.is_integer(array.type.value_type):
            return super().id_lists(column)
        values = array.flatten()
        if values.null_count:
            return super().id_lists(column)
        ids = to_numpy(values)
        offsets = offsets_of(to_numpy(array.value_lengths()) * to_numpy(array.is_valid().cast(pa.int8())))
        # As a trainer sees them: a tensor of ids is signed.
        return Ragged(ids.view(np.int64) if ids.dtype == np.uint64 else ids, offsets)

    def filled(self, column: str) -> Mask:
        array = self.array(column)
        if not (array.null_count or is_list(array.type)):
            return np.ones(self.size, bool)  # This spares the import of Arrow's compute functions.
        filled: Mask = to_numpy(array.is_valid().cast(pa.int8())) > 0
        return filled & (to_numpy(array.value_lengths()) > 0) if is_list(array.type) else filled

    def select(self, rows: Sequence[int]) -> pa.RecordBatch:
        chosen = number_array(np.array(rows, np.int64))
        return pa.RecordBatch.from_arrays([_take(a, chosen) for a in self.table.columns], schema=self.table.schema)

    def rewrite(self, edits: Edits) -> pa.RecordBatch:
        if not edits:
            return self.table
        copies = np.ones(self.size, np.int64)
        copies[list(edits)] = [len(patches) for patches in edits.values()]
        starts = offsets_of(copies).tolist()
        changes: dict[str, dict[int, Any]] = {}
        for row, patches in edits.items():
            for position, patch in enumerate(patches, starts[row]):
                for column, value in patch.items():
                    changes.setdefault(column, {})[position] = value
        sources = np.repeat(np.arange(self.size), copies)
        arrays = _edited(self.table.schema.names, self.table.columns, sources, changes)
        return pa.RecordBatch.from_arrays(arrays, schema=self.table.schema)

    def loosened(self, columns: Sequence[str], limit: int | None) -> ArrowBatch:
        """With the types of `columns` widened where the stored type could not hold a repaired row."""
        edited = top_level(self.table.schema, columns)
        fields = [f.with_type(_loose(f.type, limit)) if f.name in edited else f for f in self.table.schema]
        schema = pa.schema(fields, self.table.schema.metadata)
        return self if schema == self.table.schema else ArrowBatch(self.table.cast(schema))


def _loose(kind: pa.DataType, limit: int | None) -> pa.DataType:
    if pa.types.is_fixed_size_list(kind) and limit is not None and kind.list_size > limit:
        return pa.list_(kind.value_field)
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:
        return pa.dictionary(pa.int32(), kind.value_type)
    return kind


def _edited(
    names: list[str], arrays: list[pa.Array], sources: Any, changes: dict[str, dict[int, Any]]
) -> list[pa.Array]:
    """Output row `i` of each array is its row `sources[i]`, except where `changes` has a value for `i`."""
    by_head: dict[str, dict[str, dict[int, Any]]] = {}
    for column, values in changes.items():
        head, rest = _path(names, column)
        by_head.setdefault(head, {})[rest] = values
    results = []
    for name, array in zip(names, arrays, strict=True):
        own = by_head.get(name, {})
        if "" in own:
            results.append(_replaced(name, array, sources, own[""]))
        elif own:
            fields = list(array.type)
            children = [array.field(index) for index in range(len(fields))]
            children = _edited([field.name for field in fields], children, sources, own)
            nulls = array.is_null().take(number_array(sources))
            results.append(pa.StructArray.from_arrays(children, fields=fields, mask=nulls))
        else:
            results.append(_take(array, number_array(sources)))
    return results


def _replaced(name: str, array: pa.Array, sources: Any, values: dict[int, Any]) -> pa.Array:
    plain, new = map_type(array.type, _plain), list(values.values())
    if holds([array.type], _is_json):
        new = [_convert_json(value, array.type, json.dumps) for value in new]
    rows = sources.copy()
    rows[list(values)] = np.arange(len(array), len(array) + len(new))
    try:
        is_text = pa.types.is_string(plain) or pa.types.is_large_string(plain)
        added = _cast(string_array(new), plain) if is_text else pa.array(new, plain)
        return _cast(pa.concat_arrays([_cast(array, plain), added]).take(number_array(rows)), array.type)
    except pa.ArrowException as error:
        raise AuditError(
            f"The column {name}, of type {array.type}, cannot hold a repaired value ({error}). Pass --format jsonl."
        ) from error


def bounded(table: pa.RecordBatch) -> Iterator[ArrowBatch]:
    """Slices of `table` that are bounded by bytes and by rows."""
    holds_ids = any(is_list(kind) and pa.types.is_integer(kind.value_type) for kind in table.schema.types)
    most = _ID_BATCH_BYTES if holds_ids else BATCH_BYTES
    # A slice of such columns reports the size of the whole, so slicing again would never end.
    shares = holds(table.schema.types, lambda kind: any(test(kind) for test in _SHARING))
    size = table.get_total_buffer_size() if shares else table.nbytes  # Older Arrow has no nbytes for views.
    if table.num_rows == 1 and size > MAX_ROW_BYTES and not shares:
        raise FileFault(ROW_TOO_LARGE)
    if table.num_rows <= 1 or (size <= 2 * most and table.num_rows <= BATCH_ROWS):
        yield ArrowBatch(table)
        return
    step = max(1, min(BATCH_ROWS, table.num_rows * most // max(size, 1)))
    if shares:
        step = max(step, 64)
    for start in range(0, table.num_rows, step):
        part = table.slice(start, step)
        yield from [ArrowBatch(part)] if shares else bounded(part)

"""The samples of an MDS shard: the sizes of the cells that have no fixed one, and then the cells."""

from __future__ import annotations

import json
import re
import struct
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from audit.core.errors import Refusal
from audit.core.records import Row
from audit.formats.base import Dialect, patched
from audit.formats.tables.cells import CellBatch, text_or_bytes

_NUMBER = re.compile(r"u?int(8|16|32|64)|float(16|32|64)")
_ARRAY_TYPES = {bits + at: f"{kind}{bits}" for bits in (8, 16, 32, 64) for at, kind in enumerate(("uint", "int"))}
_ARRAY_TYPES |= {18: "float16", 34: "float32", 66: "float64"}
_NAMES_OF_IDS = ("tokens", "input_ids", "labels", "attention_mask")


class MdsColumn(NamedTuple):
    name: str
    encoding: str
    size: int | None

    @property
    def holds_bare_ids(self) -> bool:
        """LLM Foundry has stored ids as the bytes of an array, with no word of their type."""
        return self.encoding == "bytes" and self.name in _NAMES_OF_IDS


@lru_cache(maxsize=8)
def columns_in(config: bytes) -> tuple[MdsColumn, ...]:
    about = json.loads(config)
    rows = zip(about["column_names"], about["column_encodings"], about["column_sizes"], strict=True)
    return tuple(
        MdsColumn(str(name), str(encoding), None if size is None else int(size)) for name, encoding, size in rows
    )


class MdsBatch(CellBatch):
    def __init__(self, raws: list[bytes], dialect: Dialect) -> None:
        self._columns = columns_in(dialect.prefix)
        self._sizes = struct.Struct(f"<{sum(column.size is None for column in self._columns)}I")
        super().__init__(raws, dialect, self._decoded)

    def _cells(self, row: int) -> dict[MdsColumn, bytes]:
        raw, position = self.raws[row], self._sizes.size
        if len(raw) < position:
            raise ValueError("it ends within its list of sizes")
        sizes = iter(self._sizes.unpack_from(raw))
        cells = {}
        for column in self._columns:
            size = next(sizes) if column.size is None else column.size
            cells[column] = raw[position : position + size]
            position += size
        if position != len(raw):
            raise ValueError(f"its cells should fill {position:,} bytes, and it has {len(raw):,}")
        return cells

    def _decoded(self, row: int) -> Row:
        return {column.name: _decode(column, data, self.dialect.dtype) for column, data in self._cells(row).items()}

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        stored, samples = self.parsed[row], []
        for patch in patches:
            cells, new = self._cells(row), patched(stored, patch)
            for column in cells:
                if new[column.name] is not stored[column.name]:
                    cells[column] = _encode(column, new[column.name], stored[column.name])
            sizes = [len(data) for column, data in cells.items() if column.size is None]
            samples.append(self._sizes.pack(*sizes) + b"".join(cells.values()))
        return samples


def _number_type(encoding: str) -> str | None:
    return "int64" if encoding == "int" else encoding if _NUMBER.fullmatch(encoding) else None


def _decode(column: MdsColumn, data: bytes, id_type: str) -> Any:
    encoding = column.encoding
    if encoding == "str":
        return data.decode()
    if encoding in ("json", "str_int", "str_float"):
        return float(data) if encoding == "str_float" else json.loads(data)
    if encoding.startswith("ndarray"):
        return _decode_array(encoding, data)
    if number_type := _number_type(encoding):
        return np.frombuffer(data, number_type).item()
    if column.holds_bare_ids:
        return np.frombuffer(data, id_type)
    return text_or_bytes(data) if encoding == "bytes" else data


def _decode_array(encoding: str, data: bytes) -> Any:
    """`ndarray:int32:2,3` fixes the type and the shape. What it leaves open comes before the values."""
    dtype, _, fixed_shape = encoding.partition(":")[2].partition(":")
    if not dtype:
        dtype, data = _ARRAY_TYPES[data[0]], data[1:]
    if not _NUMBER.fullmatch(dtype):
        raise ValueError(f"the encoding {encoding} is not known")
    if fixed_shape:
        return np.frombuffer(data, dtype).reshape([int(size) for size in fixed_shape.split(",")])
    shape = np.frombuffer(data, f"u{1 << data[0] % 4}", data[0] >> 2, 1)
    return np.frombuffer(data, dtype, offset=1 + shape.nbytes).reshape(shape)


def _encode(column: MdsColumn, value: Any, before: Any) -> bytes:
    if column.encoding in ("json", "str_int", "str_float"):
        return json.dumps(value).encode()
    if isinstance(value, str):
        return value.encode()
    if number_type := _number_type(column.encoding):
        return np.array(value, number_type).tobytes()
    array = np.array(value, before.dtype)
    if column.size not in (None, array.nbytes):
        raise Refusal(
            f"The column {column.name} has the fixed shape {column.encoding}, which cannot hold a row of "
            f"{len(array):,} ids. Pass --format parquet."
        )
    if column.size is not None or column.holds_bare_ids:
        return array.tobytes()
    codes = [code for code, name in _ARRAY_TYPES.items() if name == array.dtype.name and column.encoding == "ndarray"]
    shape = np.array(array.shape, np.min_scalar_type(max(array.shape)))
    return bytes([*codes, array.ndim << 2 | shape.itemsize.bit_length() - 1]) + shape.tobytes() + array.tobytes()

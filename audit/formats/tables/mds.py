"""MosaicML's MDS. A shard holds its count, the samples' offsets, its columns as JSON, and then the samples.

A sample holds the sizes of the cells that have no fixed one, and then the cells.
"""

import hashlib
import json
import os
import re
import struct
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints, offsets_of
from audit.core.errors import FileFault, Refusal
from audit.core.records import Json, Row
from audit.formats import streams
from audit.formats.base import (
    BATCH_BYTES,
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Indexed,
    Piece,
    ReadOptions,
    corrupt,
    patched,
    row_pieces,
)
from audit.formats.compression import compression_of
from audit.formats.not_ids import check_sample
from audit.formats.tables.cells import BlockReader, CellBatch, in_batches, text_or_bytes

_INDEX = "index.json"
_MOST_SAMPLES = 1 << 26
_MOST_CONFIG_BYTES = 16 << 20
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


def _take(reader: BlockReader, size: int) -> bytes:
    data = reader.read(size)
    if len(data) < size:
        raise corrupt("MDS data", "it ends before its last sample")
    return data


def _with_compression(file: DataFile) -> DataFile:
    """A plain shard starts with a count, which could be mistaken for the mark of a compressor."""
    return file._replace(dialect=Dialect(None if file.name.endswith(".mds") else compression_of(file)))


def _open(file: DataFile) -> tuple[Ints, bytes, BlockReader]:
    """The offsets of the samples and of their end, the shard's JSON, and a reader at the first sample."""
    reader = BlockReader(streams.read_blocks(file))
    count = int.from_bytes(_take(reader, 4), "little")
    if count > _MOST_SAMPLES:
        raise corrupt("MDS data", f"it claims {count:,} samples")
    offsets = np.frombuffer(_take(reader, 4 * count + 4), "<u4").astype(np.int64)
    config_size = int(offsets[0]) - 4 * count - 8
    if not 0 < config_size < _MOST_CONFIG_BYTES or (np.diff(offsets) < 0).any():
        raise corrupt("MDS data", "its offsets are out of order")
    if not file.dialect.compression and offsets[-1] != file.size:
        raise corrupt("MDS data", f"its offsets describe {offsets[-1]:,} bytes and it has {file.size:,}")
    return offsets, _take(reader, config_size), reader


def _listed_shards(index: str) -> list[list[str]]:
    """Each shard's plain and compressed name, from the index's folder. Empty if this is no index of MDS."""
    content = b""
    try:
        content = storage.read_bytes(index)
        shards = [shard for shard in json.loads(content)["shards"] if shard["format"] == "mds"]
        return [[str(shard[key]["basename"]) for key in ("raw_data", "zip_data") if shard[key]] for shard in shards]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        if b'"column_encodings"' in content or b'.mds"' in content:
            raise corrupt("JSON", error) from error
        return []


class Mds(Indexed):
    name = "mds"
    claim = Claim(endings=(".mds",))
    capacity = Capacity(holds_lists=False)

    def indexed_by(self, name: str, path: str) -> list[str]:
        if storage.basename(name) != _INDEX:
            return []
        here = []
        for names in filter(None, _listed_shards(path)):
            has_plain = len(names) > 1 and storage.exists(storage.join(storage.parent(path), names[0]))
            here.append(os.path.join(os.path.dirname(name), names[0] if has_plain else names[-1]))
        return here

    def original_of(self, name: str) -> str | None:
        return None if name.endswith(".mds") else name.rpartition(".")[0]

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file = _with_compression(file)
        offsets, config, _ = _open(file)
        try:
            columns = columns_in(config)
        except (ValueError, KeyError, TypeError) as error:
            raise corrupt("MDS data", f"its list of columns cannot be read: {error}") from error
        if pickled := [column.name for column in columns if column.encoding == "pkl"]:
            raise FileFault(
                f"has the pickled column {pickled[0]}, which is not opened since a pickle can run code. "
                "Write that column as json or ndarray."
            )
        file = file._replace(dialect=file.dialect._replace(prefix=config, dtype=options.dtype or "int64"))
        for name in (column.name for column in columns if column.holds_bare_ids and len(offsets) > 1):
            first = next(self.read(Piece(file, 0, min(len(offsets) - 1, 64), 0), None))
            check_sample(first.id_lists(name).values.astype(file.dialect.dtype))
        return file

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        count = len(_open(file)[0]) - 1
        return row_pieces(file, count, file.size if file.dialect.compression else piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        offsets, _, reader = _open(piece.file)
        if piece.start:
            reader = BlockReader(streams.read_blocks(piece.file, int(offsets[piece.start])))
        sizes = np.diff(offsets[piece.start : piece.stop + 1]).tolist()
        for run in in_batches(sizes, int):
            yield MdsBatch([_take(reader, size) for size in run], piece.file.dialect)
        if piece.file.dialect.compression and reader.read(1):
            raise corrupt("MDS data", "more follows its last sample")

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        sizes: list[int] = []
        with tempfile.TemporaryFile(prefix="audit-") as samples:  # The offsets come first, and are known last.
            for raws in streams.raws_of(batches):
                samples.writelines(raws)
                sizes += map(len, raws)
            offsets = offsets_of(sizes) + 4 * len(sizes) + 8 + len(file.dialect.prefix)
            if offsets[-1] >= 2**32:
                raise Refusal(f"{file.name} would pass the 4 GiB that a shard can hold. Pass --format parquet.")
            head = np.append(len(sizes), offsets).astype("<u4").tobytes() + file.dialect.prefix
            samples.seek(0)
            streams.write_blocks(file.dialect, chain([head], iter(partial(samples.read, BATCH_BYTES), b"")), target)
        return [target]

    def finish(self, names: list[str], source: str, folder: str) -> None:
        """Writes each index again. A shard that was in none gets one in its own folder."""
        written = set(names)
        indexes = {}
        for above in {str(parent / _INDEX) for name in names for parent in PurePosixPath(name).parents}:
            if listed := [name for name in self.indexed_by(above, storage.join(source, above)) if name in written]:
                indexes[above] = listed
        beside = set(indexes)
        for name in sorted(written - set(chain.from_iterable(indexes.values()))):
            if (own := os.path.join(os.path.dirname(name), _INDEX)) not in beside:
                indexes.setdefault(own, []).append(name)
        for index, listed in indexes.items():
            shards = [_index_entry(storage.join(folder, name), name[len(index) - len(_INDEX) :]) for name in listed]
            content = json.dumps({"shards": shards, "version": 2}, sort_keys=True)
            storage.write_bytes(storage.join(folder, index), content.encode())

    def describe(self, file: DataFile) -> str:
        return "MosaicML MDS"


def _index_entry(path: str, name: str) -> Json:
    """What an index says of a shard. `name` is its path from that index's folder."""
    stored = DataFile(path, name, storage.stat(path).size, None, Mds.name)
    file = _with_compression(stored)
    offsets, config, _ = _open(file)
    entry: Json = json.loads(config) | {"samples": len(offsets) - 1}
    algorithms = entry.get("hashes") or []
    as_stored = {"basename": name, "bytes": file.size, "hashes": _hashes(stored, algorithms)}
    if not file.dialect.compression:
        return entry | {"raw_data": as_stored, "compression": None, "zip_data": None}
    plain = {"basename": name.rpartition(".")[0], "bytes": int(offsets[-1]), "hashes": _hashes(file, algorithms)}
    return entry | {"raw_data": plain, "zip_data": as_stored}


def _hashes(file: DataFile, algorithms: list[str]) -> dict[str, str]:
    import xxhash

    digests: dict[str, Any] = {}
    for name in algorithms:
        if name not in hashlib.algorithms_available | xxhash.algorithms_available:
            raise Refusal(f"The shards are hashed with {name}, which is not known. Pass --format parquet.")
        digests[name] = hashlib.new(name) if name in hashlib.algorithms_available else getattr(xxhash, name)()
    for block in streams.read_blocks(file) if digests else ():
        for digest in digests.values():
            digest.update(block)
    return {name: digest.hexdigest() for name, digest in digests.items()}

"""MosaicML's MDS. A shard holds its count, the samples' offsets, its columns as JSON, and then the samples."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints, offsets_of
from audit.core.errors import FileFault, Refusal
from audit.core.records import Json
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
)
from audit.formats.compression import compression_of
from audit.formats.ids.bare_ids import check_sample
from audit.formats.ids.stored_ids import row_pieces
from audit.formats.tables.cells import BlockReader, in_batches
from audit.formats.tables.mds_cells import MdsBatch, columns_in

_INDEX = "index.json"
_MOST_SAMPLES = 1 << 26
_MOST_CONFIG_BYTES = 16 << 20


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
        entries = {name: _index_entry(storage.join(folder, name)) for name in names}
        indexes = {}
        for above in {str(parent / _INDEX) for name in names for parent in PurePosixPath(name).parents}:
            if listed := [name for name in self.indexed_by(above, storage.join(source, above)) if name in entries]:
                indexes[above] = listed
        beside = set(indexes)
        for name in sorted(entries.keys() - set(chain.from_iterable(indexes.values()))):
            if (own := os.path.join(os.path.dirname(name), _INDEX)) not in beside:
                indexes.setdefault(own, []).append(name)
        for index, listed in indexes.items():
            shards = [_named(entries[name], name[len(index) - len(_INDEX) :]) for name in listed]
            content = json.dumps({"shards": shards, "version": 2}, sort_keys=True)
            storage.write_bytes(storage.join(folder, index), content.encode())

    def describe(self, file: DataFile) -> str:
        return "MosaicML MDS"


def _index_entry(path: str) -> Json:
    stored = DataFile(path, storage.basename(path), storage.stat(path).size, None, Mds.name)
    file = _with_compression(stored)
    offsets, config, _ = _open(file)
    entry: Json = json.loads(config)
    algorithms = entry.get("hashes") or []
    entry["samples"] = len(offsets) - 1
    entry["raw_data"] = {"bytes": int(offsets[-1]), "hashes": _hashes(streams.read_blocks(file), algorithms)}
    if not file.dialect.compression:
        return entry | {"compression": None, "zip_data": None}
    return entry | {"zip_data": {"bytes": file.size, "hashes": _hashes(streams.read_blocks(stored), algorithms)}}


def _named(entry: Json, name: str) -> Json:
    if entry["zip_data"] is None:
        return entry | {"raw_data": entry["raw_data"] | {"basename": name}}
    plain = entry["raw_data"] | {"basename": name.rpartition(".")[0]}
    return entry | {"raw_data": plain, "zip_data": entry["zip_data"] | {"basename": name}}


def _hashes(blocks: Iterable[bytes], algorithms: list[str]) -> dict[str, str]:
    import xxhash

    digests: dict[str, Any] = {}
    for name in algorithms:
        if name not in hashlib.algorithms_available | xxhash.algorithms_available:
            raise Refusal(f"The shards are hashed with {name}, which is not known. Pass --format parquet.")
        digests[name] = hashlib.new(name) if name in hashlib.algorithms_available else getattr(xxhash, name)()
    for block in blocks if digests else ():
        for digest in digests.values():
            digest.update(block)
    return {name: digest.hexdigest() for name, digest in digests.items()}

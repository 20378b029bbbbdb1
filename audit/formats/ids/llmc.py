"""The shards of llm.c and modded-nanogpt: a header of 256 int32, then ids. A document starts with EOS."""

import struct
from typing import NamedTuple

import numpy as np

from audit.core import storage
from audit.core.errors import AuditError, FileFault, Refusal
from audit.formats.base import DataFile, Disguised, ReadOptions, corrupt
from audit.formats.ids.stored_ids import WINDOW_IDS, IdRunFormat, chosen_eos, ids_at

_HEADER_BYTES = 1024
_FIELDS = struct.Struct("<iii")  # magic, version, ids


class _Version(NamedTuple):
    number: int
    dtype: str
    opening_id: int  # what llm.c's own scripts put before each document


_VERSIONS = {20240520: _Version(1, "uint16", 50256), 20240801: _Version(7, "uint32", 128000)}


class LlmcShard(IdRunFormat, Disguised):
    name = "llmc"
    hides_in = ("bin",)

    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        return int.from_bytes(storage.read_bytes(file.path, 4), "little") in _VERSIONS

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        header = storage.read_bytes(file.path, _HEADER_BYTES)
        if len(header) < _HEADER_BYTES:
            raise corrupt("llm.c data", "it ends within its header")
        magic, number, count = _FIELDS.unpack_from(header)
        version = _VERSIONS[magic]
        if number != version.number:
            raise FileFault(f"is an llm.c shard of version {number}, and {version.number} is read. Write it again.")
        if _HEADER_BYTES + count * np.dtype(version.dtype).itemsize != file.size:
            cause = f"its header counts {count:,} {version.dtype} ids, and {file.size - _HEADER_BYTES:,} bytes follow"
            raise corrupt("llm.c data", cause)
        file = file._replace(format=self.name, dialect=file.dialect._replace(prefix=header, dtype=version.dtype))
        return file._replace(dialect=file.dialect._replace(opening_id=_opening_id(file, version, options)))

    def header(self, file: DataFile, count: int) -> bytes:
        if count >= 2**31:
            raise Refusal(f"{file.name} would hold more ids than its header can count. Split the shard first.")
        magic, number, _ = _FIELDS.unpack_from(file.dialect.prefix)
        return _FIELDS.pack(magic, number, count) + file.dialect.prefix[_FIELDS.size :]

    def describe(self, file: DataFile) -> str:
        return f"llm.c shard, {file.dialect.dtype}, each document starting with id {file.dialect.opening_id}"


def _opening_id(file: DataFile, version: _Version, options: ReadOptions) -> int:
    """The model's EOS, unless the shard uses llm.c's usual id. For Llama 3 that is its BOS."""
    if options.eos_id is not None:
        return options.eos_id
    try:
        eos = chosen_eos(options)
    except AuditError:
        eos = None
    ids = ids_at(file, 0, WINDOW_IDS)
    if eos is None or version.opening_id in ids[:1]:
        return version.opening_id
    return version.opening_id if np.count_nonzero(ids == version.opening_id) > np.count_nonzero(ids == eos) else eos

"""WebDataset: a tar in which neighbouring files with one stem make a sample, and their endings its columns."""

import copy
import gzip
import io
import json
import re
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.errors import FileFault
from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import (
    BATCH_BYTES,
    MAX_ROW_BYTES,
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Format,
    Piece,
    ReadOptions,
    corrupt,
    patched,
)
from audit.formats.compression import compression_of
from audit.formats.tables.cells import BlockReader, CellBatch, check_row_size, in_batches, text_or_bytes

_STEM_AND_ENDING = re.compile(r"(?!__[^/]*__(?:$|/))((?:.*/)?[^./]+)\.([^/]*)", re.DOTALL)
_MEDIA = {
    **dict.fromkeys(("jpg", "jpeg", "png", "webp", "ppm", "tiff"), "image"),
    **dict.fromkeys(("wav", "flac", "mp3", "ogg", "opus", "m4a"), "audio"),
    **dict.fromkeys(("mp4", "webm", "mkv", "avi"), "video"),
}
_WHOLE_NUMBERS = ("cls", "cls2", "index", "inx", "id")
_OPAQUE = ("pkl", "pickle", "pyd", "pth", "pt", "ten", "tb", "mp", "msg", "npz", "cbor")
_TABLES = ("jsonl", "csv", "tsv", "parquet", "arrow")


class _Member(NamedTuple):
    info: tarfile.TarInfo
    stem: str
    ending: str
    data: bytes

    @property
    def kind(self) -> str:
        return self.ending.lower().removesuffix(".gz").rpartition(".")[2]


class _Sample(NamedTuple):
    raw: bytes  # with any entries after it that belong to no sample
    members: list[_Member]


class _Recorder(BlockReader):
    """Keeps what tarfile has read, so that an untouched sample is written back exactly."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        super().__init__(blocks)
        self.kept = bytearray()
        self._start = 0

    def read(self, size: int) -> bytes:
        data = super().read(size)
        self.kept += data
        check_row_size(len(self.kept))
        return data

    def take_until(self, offset: int) -> bytes:
        taken = bytes(self.kept[: offset - self._start])
        del self.kept[: offset - self._start]
        self._start = offset
        return taken

    def only_the_end_mark_is_left(self) -> bool:
        rest = bytes(self.kept) + super().read(BATCH_BYTES)
        return len(rest) >= tarfile.BLOCKSIZE and not rest.strip(b"\0") and not super().read(1)


def _samples(file: DataFile) -> Iterator[_Sample]:
    stream: Any = _Recorder(streams.read_blocks(file))
    archive: Any
    members: list[_Member] = []
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            while info := archive.next():
                archive.members.clear()  # It would keep every header.
                found = _STEM_AND_ENDING.fullmatch(info.name)
                if not (found and info.isreg()):
                    continue
                member = _Member(info, found[1], found[2], archive.extractfile(info).read())
                if member.kind in _TABLES:
                    raise FileFault(f"is an archive that holds {info.name}, and no WebDataset. Unpack it first.")
                if member.kind in _OPAQUE:
                    raise FileFault(f"holds {info.name}, and .{member.kind} is not opened. Store it as .json or .npy.")
                if members and member.stem != members[0].stem:
                    yield _Sample(stream.take_until(info.offset), members)
                    members = []
                members.append(member)
            last = stream.take_until(archive.offset)
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise corrupt("a tar archive", error) from error
    # tarfile takes a damaged header for the end of the archive.
    if not stream.only_the_end_mark_is_left():
        raise corrupt("a tar archive", "an entry's header is damaged or missing")
    if members:
        yield _Sample(last, members)
    streams.tell_stretch(file, 0, archive.offset, is_the_end=True)


def _by_column(members: list[_Member]) -> dict[str, _Member]:
    """A column has the name that it would have in a table: `0.input_ids.npy` is input_ids, and `0.jpg` is image."""
    if len({member.ending.lower() for member in members}) < len(members):
        raise ValueError(f"{members[0].stem} has two files of one name")
    columns: dict[str, _Member] = {}
    for member in members:
        ending = member.ending.lower()
        name = _MEDIA.get(member.kind) or ending.removesuffix(".gz").rpartition(".")[0] or member.kind
        columns[ending if name in columns else name] = member
    return columns


def _decode(member: _Member) -> Any:
    data = member.data
    if member.ending.lower().endswith(".gz"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_ROW_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(error) from error
        check_row_size(len(data))
    if member.kind in ("txt", "text", "transcript"):
        return data.decode()
    if member.kind in ("json", "jsn"):
        return json.loads(data)
    if member.kind == "npy":
        try:
            return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        except Exception as error:  # NumPy's header parser raises many kinds.
            raise ValueError(f"{member.info.name}: {error}") from error
    if member.kind in _WHOLE_NUMBERS:
        return int(data)
    return data if member.kind in _MEDIA else text_or_bytes(data)


def _encode(member: _Member, value: Any, before: Any) -> bytes:
    if isinstance(before, np.ndarray):
        np.save(stream := io.BytesIO(), np.array(value, before.dtype))
        data = stream.getvalue()
    else:
        data = (json.dumps(value) if member.kind in ("json", "jsn") else str(value)).encode()
    return gzip.compress(data, mtime=0) if member.ending.lower().endswith(".gz") else data


def _entry(member: _Member, stem: str, data: bytes) -> bytes:
    info = copy.copy(member.info)
    info.name, info.size = f"{stem}.{member.ending}", len(data)
    info.pax_headers = {key: value for key, value in info.pax_headers.items() if key not in ("path", "size")}
    return info.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)


class _SampleBatch(CellBatch):
    def __init__(self, samples: list[_Sample], dialect: Dialect) -> None:
        self._samples = samples
        super().__init__([sample.raw for sample in samples], dialect, self._decoded)

    def _decoded(self, row: int) -> Row:
        return {name: _decode(member) for name, member in _by_column(self._samples[row].members).items()}

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        stored, samples = self.parsed[row], []
        for number, patch in enumerate(patches):
            new, entries = patched(stored, patch), []
            for name, member in _by_column(self._samples[row].members).items():
                data = member.data if new[name] is stored[name] else _encode(member, new[name], stored[name])
                # Chunks with one stem would read back as one sample.
                entries.append(_entry(member, f"{member.stem}-part{number:06}" if patches[1:] else member.stem, data))
            samples.append(b"".join(entries))
        return samples


class WebDataset(Format):
    name = "webdataset"
    claim = Claim(endings=(".tar", ".tgz"), is_auxiliary=True)
    capacity = Capacity(holds_lists=False)

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        return file._replace(dialect=Dialect(compression_of(file)))

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        for samples in in_batches(_samples(piece.file), lambda sample: len(sample.raw), 4 * BATCH_BYTES):
            yield _SampleBatch(samples, piece.file.dialect)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        blocks = map(b"".join, streams.raws_of(batches))
        streams.write_blocks(file.dialect, chain(blocks, [bytes(2 * tarfile.BLOCKSIZE)]), target)
        return [target]

    def conversion_note(self, file: DataFile) -> str:
        return "The names of the files in the tar are not in the output."

    def describe(self, file: DataFile) -> str:
        return "WebDataset"

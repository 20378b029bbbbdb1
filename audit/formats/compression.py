"""A file's bytes with its compression undone, and the reverse."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import lru_cache
from typing import IO, Any

import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

from audit.core import storage
from audit.core.errors import FileFault
from audit.formats.base import BATCH_BYTES, MAX_ROW_BYTES, TINY_BYTES, DataFile, corrupt

MAX_EXPANSION = 250  # Real text compresses less than 20 to 1.
COMPRESSED_ENDINGS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_READ_AHEAD_BYTES = 32 << 10
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))"
    rb"|(?P<xz>\xfd7zXZ\x00)"
)
# Told how far into the stored file reading has come: the only progress that an unsplittable file can give.
read_listener: ContextVar[Callable[[int], None] | None] = ContextVar("read_listener", default=None)


def first_bytes(file: DataFile, count: int) -> bytes:
    return _tiny_content(file.path, file.stamp)[:count] if _is_held(file) else storage.read_bytes(file.path, count)


def _is_held(file: DataFile) -> bool:
    return file.is_tiny and file.stamp is not None


@lru_cache(maxsize=64)
def _tiny_content(path: str, stamp: str) -> bytes:
    """A first look at a file takes several reads, and opening a tiny one again would be most of their cost."""
    return storage.read_bytes(path, TINY_BYTES)


def compression_of(file: DataFile) -> str | None:
    magic = first_bytes(file, 16)
    if not magic and file.name.lower().endswith(COMPRESSED_ENDINGS):
        raise corrupt("compressed data", "the file is empty")
    found = _MAGIC.match(magic)
    return found.lastgroup if found else None


def _decompressor(stream: IO[bytes], compression: str | None) -> Any:
    if compression == "zstd":
        return pa.CompressedInputStream(stream, "zstd")
    if compression == "gzip":
        # Over twice as quick as Python's own, and every worker has the whole file to get through.
        return gzip_ng.open(_SmallReads(stream))
    openers: dict[str | None, Any] = {"bzip2": bz2.open, "xz": lzma.open}
    return openers[compression](stream) if compression else stream


class _SmallReads(io.RawIOBase):
    """Keeps a decompressor from reading far ahead, since sizes are judged from how much it has read."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def readinto(self, buffer: Any) -> int:
        content = self._stream.read(min(len(buffer), _READ_AHEAD_BYTES))
        buffer[: len(content)] = content
        return len(content)


def stored_blocks(file: DataFile, start: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each block, with how much of the stored file has been read. Only a plain file can start part way."""
    compression = file.dialect.compression
    if _is_held(file) and not compression:
        if content := _tiny_content(file.path, file.stamp)[start:]:
            yield content, file.size
        return
    with storage.open_read(file.path) as stream:
        if start:
            stream.seek(start)
        reader = _decompressor(stream, compression)
        total = 0
        while True:
            try:
                block = reader.read(BATCH_BYTES)
            except (EOFError, OSError, zlib_ng.error, lzma.LZMAError, pa.ArrowException) as error:
                if not compression:
                    raise
                raise corrupt(compression, error) from error
            if not block:
                return
            total += len(block)
            if listener := read_listener.get():
                listener(stream.tell())
            if total > MAX_ROW_BYTES and total > MAX_EXPANSION * stream.tell():
                raise FileFault(
                    f"expands to more than {MAX_EXPANSION} times its size, the most that is read. "
                    "If it is what you meant, decompress it first."
                )
            yield block, stream.tell()


def compressor(stream: IO[bytes], compression: str | None) -> AbstractContextManager[Any]:
    if compression == "gzip":
        # No name or time in the header, so that the same rows give the same bytes.
        return gzip.GzipFile("", "wb", 6, stream, mtime=0)
    if compression == "bzip2":
        return bz2.open(stream, "wb")
    if compression == "xz":
        return lzma.open(stream, "wb", preset=3)
    return pa.CompressedOutputStream(KeptOpen(stream), "zstd") if compression else nullcontext(stream)


class KeptOpen:
    """Arrow closes the streams that it is given; their owner still needs them."""

    closed = False

    def __init__(self, stream: IO[bytes]) -> None:
        self.write, self.flush, self.tell = stream.write, stream.flush, stream.tell

    def close(self) -> None:
        self.closed = True

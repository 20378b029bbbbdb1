"""A file's bytes with its compression undone, from any place in them; and the reverse."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import IO, Any

import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

from audit.core import storage
from audit.core.errors import FileFault
from audit.formats.base import BATCH_BYTES, MAX_ROW_BYTES, TINY_BYTES, TO_THE_END, DataFile, corrupt
from audit.formats.cursors import rest_cursor, take_cursor

MAX_EXPANSION = 250  # Real text compresses less than 20 to 1.
COMPRESSED_ENDINGS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_SAMPLE_BYTES = 4 << 20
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


def stored_blocks(file: DataFile, start: int = 0, stop: int = TO_THE_END) -> Iterator[bytes]:
    """The content from `start` to its end. `stop` says where the next piece will want to begin."""
    if _is_held(file) and not file.dialect.compression:
        yield from filter(None, [_tiny_content(file.path, file.stamp)[start:]])
        return
    if not file.dialect.compression or (start, stop) == (0, TO_THE_END):
        yield from (block for block, _ in _blocks(file, start))
        return
    cursor: _Cursor | None = take_cursor(file)
    if cursor is None or cursor.offset > start:
        cursor = _Cursor(file)
    try:
        yield from cursor.blocks(start, stop)
    except (GeneratorExit, FileFault):
        _rest(file, cursor, stop)
        raise
    _rest(file, cursor, stop)


def _rest(file: DataFile, cursor: _Cursor, stop: int) -> None:
    if file.stamp and stop != TO_THE_END:
        rest_cursor(file, cursor)


class _Cursor:
    """A compressed file, part read. With it a worker decompresses the file once, however many pieces it gets."""

    def __init__(self, file: DataFile) -> None:
        self._rest = _blocks(file, 0)
        self._kept: deque[bytes] = deque()  # A piece reads past its end, to finish its last row.
        self._fault: str | None = None  # Each later piece must meet it too, without another pass.
        self.offset = 0  # of the first kept block

    def blocks(self, start: int, stop: int) -> Iterator[bytes]:
        position, index = self.offset, 0
        while index < len(self._kept) or self._read_more():
            block = self._kept[index]
            wanted, position = block[max(start - position, 0) :], position + len(block)
            if position < stop:
                self.offset += len(self._kept.popleft())
            else:
                index += 1
            if wanted:
                yield wanted

    def _read_more(self) -> bool:
        if self._fault:
            raise FileFault(self._fault)
        try:
            block, _ = next(self._rest, (b"", 0))
        except FileFault as fault:
            self._fault = str(fault)
            raise
        self._kept += [block] if block else []
        return bool(block)


def content_size(file: DataFile) -> tuple[int, bool]:
    """The size, and whether it is exact. A large file's is judged from its start, to save a pass over it."""
    if not file.dialect.compression:
        return file.size, True
    size = 0
    for block, stored in _blocks(file, 0):
        if (size := size + len(block)) >= _SAMPLE_BYTES:
            return size * file.size // stored, False
    return size, True


def _blocks(file: DataFile, start: int) -> Iterator[tuple[bytes, int]]:
    """Each block, with how much of the stored file has been read. Only a plain file can start part way."""
    compression = file.dialect.compression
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


@contextmanager
def compressor(stream: IO[bytes], compression: str | None) -> Iterator[Any]:
    with ExitStack() as stack:
        if compression == "gzip":
            # No name or time in the header, so that the same rows give the same bytes.
            yield stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        elif compression == "bzip2":
            yield stack.enter_context(bz2.open(stream, "wb"))
        elif compression == "xz":
            yield stack.enter_context(lzma.open(stream, "wb", preset=3))
        elif compression == "zstd":
            yield stack.enter_context(pa.CompressedOutputStream(KeptOpen(stream), "zstd"))
        else:
            yield stream


class KeptOpen:
    """Arrow closes the streams that it is given; their owner still needs them."""

    closed = False

    def __init__(self, stream: IO[bytes]) -> None:
        self.write, self.flush, self.tell = stream.write, stream.flush, stream.tell

    def close(self) -> None:
        self.closed = True

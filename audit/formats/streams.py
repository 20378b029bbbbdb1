"""Text files as streams of UTF-8: compression, byte order marks, encodings and line ends."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa

from audit.core import storage
from audit.core.errors import AuditError, FileFault
from audit.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
    DataFile,
    Dialect,
    Piece,
    RawBatch,
    ReadOptions,
    byte_pieces,
    corrupt,
)

MAX_EXPANSION = 250  # Real text compresses less than 20 to 1.
COMPRESSED_ENDINGS = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, None),
)
# Bytes that Windows-1252 does not define or that its languages hardly use, and runs that are no word of theirs.
_NOT_WINDOWS = re.compile(rb"[\x81\x8d\x8f\x90\x9d\xff]|[\x80-\xff]{5}")
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")
_WINDOWS_NOTE = "it is Windows-1252, and load_dataset reads UTF-8: pass it encoding='cp1252'"
# Told how far into the stored file reading has come: the only progress that an unsplittable file can give.
read_listener: ContextVar[Callable[[int], None] | None] = ContextVar("read_listener", default=None)


def _decompressor(stream: IO[bytes], compression: str | None) -> Any:
    if compression == "zstd":
        return pa.CompressedInputStream(stream, "zstd")
    openers: dict[str | None, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}
    return openers[compression](stream) if compression else stream


def _stored_blocks(file: DataFile, start: int) -> Iterator[bytes]:
    compression = file.dialect.compression
    with storage.open_read(file.path) as stream:
        if start:
            stream.seek(start)
        reader = _decompressor(stream, compression)
        total = 0
        while True:
            try:
                block = reader.read(BATCH_BYTES)
            except (EOFError, OSError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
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
            yield block


def read_blocks(file: DataFile, start: int = 0) -> Iterator[bytes]:
    """The file's content as UTF-8, without its byte order mark. Only a plain file can start part way."""
    dialect = file.dialect
    decoder = codecs.getincrementaldecoder(dialect.encoding)("surrogatepass") if dialect.encoding else None
    skip = 0 if start else len(dialect.bom)
    try:
        for block in _stored_blocks(file, start):
            content, skip = block[skip:], 0
            yield decoder.decode(content).encode(errors="surrogatepass") if decoder else content
        if decoder:
            decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise FileFault(
            f"is cut short or is not {dialect.encoding} ({error}). Export it again, or name its --encoding."
        ) from error


def sniff(file: DataFile, options: ReadOptions) -> tuple[DataFile, bytes]:
    """Finds the compression, encoding and line ends. Also returns the first block of content."""
    compression = compression_of(file)
    head = _first_block(replace(file, dialect=Dialect(compression)))
    bom, encoding = _encoding(head, options)
    file = replace(file, dialect=Dialect(compression, bom, encoding))
    head = next(read_blocks(file), b"") if encoding else head[len(bom) :]
    newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    maybe_windows = not (bom or encoding or options.encoding) and (head.isascii() or not _has_utf8(head))
    notes = (f"it is {encoding}, and load_dataset reads UTF-8: pass it encoding=",) if encoding else ()
    dialect = replace(file.dialect, newline=newline, maybe_windows=maybe_windows)
    return replace(file, dialect=dialect, loader_notes=notes), head


def compression_of(file: DataFile) -> str | None:
    magic = storage.read_bytes(file.path, 16)
    if not magic and file.name.lower().endswith(COMPRESSED_ENDINGS):
        raise corrupt("compressed data", "the file is empty")
    return next((name for name, pattern in _MAGIC.items() if pattern.match(magic)), None)


def _first_block(file: DataFile) -> bytes:
    blocks = _stored_blocks(file, 0)
    head = next(blocks, b"")
    if file.dialect.compression and len(head) == BATCH_BYTES and len(zlib.compress(head, 1)) * 50 < len(head):
        # So repetitive that it may expand hugely: find out now, before any row is parsed.
        read = 0
        for block in blocks:
            if (read := read + len(block)) > 2 * MAX_ROW_BYTES:
                break
    return head


def _encoding(head: bytes, options: ReadOptions) -> tuple[bytes, str | None]:
    """The byte order mark, and the encoding unless it is UTF-8."""
    for bom, name in _BOMS:
        if head.startswith(bom):
            return bom, name
    return b"", _named_encoding(options.encoding) if options.encoding else _unmarked_utf16(head[:512])


def _has_utf8(head: bytes) -> bool:
    # By line, since Windows-1252 text holds a valid UTF-8 sequence here and there by chance.
    return any(not line.isascii() and _UTF8_SEQUENCE.sub(b"", line).isascii() for line in head.splitlines())


def _named_encoding(name: str) -> str | None:
    try:
        "a".encode(name)
    except LookupError as error:
        raise AuditError(f"--encoding {name} is not known. Use a name such as utf-8 or cp1252.") from error
    canonical = codecs.lookup(name).name
    if canonical in ("utf-16", "utf-32"):
        return f"{canonical}-le"
    return None if canonical in ("utf-8", "utf-8-sig") else canonical


def _unmarked_utf16(head: bytes) -> str | None:
    for name, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if high.count(0) * 2 > len(high) > 1 and low.count(0) * 10 < len(low):
            return name
    return None


def decode(batch: RawBatch, row: int, raw: bytes) -> str | None:
    """A row's text; or None, with the fault noted in the batch."""
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        # A row that also holds UTF-8 could be damaged UTF-8, and a part cut from it would read back as such.
        if batch.dialect.maybe_windows and not _NOT_WINDOWS.search(raw) and not _UTF8_SEQUENCE.search(raw):
            batch.windows_rows.add(row)
            batch.loader_notes.add(_WINDOWS_NOTE)
            return raw.decode("cp1252")
        batch.faults[row] = (
            f"byte 0x{raw[error.start]:02x} at offset {error.start} is not UTF-8; "
            "if the whole file has another encoding, name it with --encoding"
        )
        return None


def line_pieces(file: DataFile, piece_bytes: int) -> list[Piece]:
    seekable = not (file.dialect.compression or file.dialect.encoding)
    return byte_pieces(file, piece_bytes if seekable else file.size + 1)


def read_lines(piece: Piece) -> Iterator[list[bytes]]:
    """The lines that start within the piece, a block at a time. A CRLF line keeps its CR."""
    file, newline = piece.file, piece.file.dialect.newline
    to_the_end = piece.stop >= file.size
    # The line that holds the byte before the piece belongs to the piece before.
    position = piece.start - 1 if piece.start else len(file.dialect.bom)
    skipping = piece.start > 0
    unfinished: list[bytes] = []
    for block in read_blocks(file, position if skipping else 0):
        if skipping:
            found = block.find(newline)
            position += found + 1 if found >= 0 else len(block)
            if position >= piece.stop:
                return
            if found < 0:
                continue
            block, skipping = block[found + 1 :], False
        last = -1 if to_the_end else block.find(newline, max(0, piece.stop - 1 - position))
        position += len(block)
        *lines, rest = (block if last < 0 else block[: last + 1]).split(newline)
        if lines:
            lines[0] = b"".join([*unfinished, lines[0]])
            unfinished = []
            for first in range(0, len(lines), BATCH_ROWS):
                yield lines[first : first + BATCH_ROWS]
        if last >= 0:
            return
        unfinished.append(rest)
        if sum(map(len, unfinished)) > MAX_ROW_BYTES:
            raise FileFault(ROW_TOO_LARGE)
    if final := b"".join(unfinished):
        yield [final]


@contextmanager
def _compressor(stream: IO[bytes], compression: str | None) -> Iterator[Any]:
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


def write_blocks(dialect: Dialect, blocks: Iterable[bytes], target: str) -> None:
    """The reverse of `read_blocks`. Each block holds whole characters."""
    with storage.open_write(target) as stream, _compressor(stream, dialect.compression) as writer:
        writer.write(dialect.bom)
        for block in blocks:
            if dialect.encoding:
                block = block.decode(errors="surrogatepass").encode(dialect.encoding, "surrogatepass")
            writer.write(block)


def raws_of(batches: Iterable[pa.RecordBatch]) -> Iterator[list[bytes]]:
    return (batch.column(0).to_pylist() for batch in batches if batch.num_rows)


def write_lines(dialect: Dialect, batches: Iterable[pa.RecordBatch], target: str) -> None:
    def blocks() -> Iterator[bytes]:
        yield dialect.prefix
        for raws in raws_of(batches):
            yield dialect.newline.join([*raws, b""])

    write_blocks(dialect, blocks(), target)

"""Text files as streams of UTF-8: byte order marks, encodings, line ends, and pieces."""

from __future__ import annotations

import codecs
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import pairwise

import pyarrow as pa

from audit.core import storage
from audit.core.errors import AuditError, FileFault
from audit.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
    TO_THE_END,
    DataFile,
    Dialect,
    Piece,
    RawBatch,
    ReadOptions,
    even_ranges,
)
from audit.formats.compression import (
    COMPRESSED_ENDINGS,
    KeptOpen,
    compression_of,
    compressor,
    content_size,
    read_listener,
    stored_blocks,
)

__all__ = ["COMPRESSED_ENDINGS", "KeptOpen", "compression_of", "read_listener"]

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
_MOST_PIECE_GROWTH = 4  # A piece's size is in stored bytes, so a compressed one holds more, up to so many times.
_WINDOWS_NOTE = "it is Windows-1252, and load_dataset reads UTF-8: pass it encoding='cp1252'"


def read_blocks(file: DataFile, start: int = 0, stop: int = TO_THE_END) -> Iterator[bytes]:
    """The file's content as UTF-8, without its byte order mark. Only UTF-8 can start part way."""
    dialect = file.dialect
    decoder = codecs.getincrementaldecoder(dialect.encoding)("surrogatepass") if dialect.encoding else None
    skip = 0 if start else len(dialect.bom)
    try:
        for block in stored_blocks(file, start, stop):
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
    head = _first_block(file._replace(dialect=Dialect(compression)))
    bom, encoding = _encoding(head, options)
    if encoding:
        head = next(read_blocks(file._replace(dialect=Dialect(compression, bom, encoding))), b"")
    else:
        head = head[len(bom) :]
    newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    maybe_windows = not (bom or encoding or options.encoding) and (head.isascii() or not _has_utf8(head))
    notes = (f"it is {encoding}, and load_dataset reads UTF-8: pass it encoding=",) if encoding else ()
    return file._replace(dialect=Dialect(compression, bom, encoding, maybe_windows, newline), loader_notes=notes), head


def _first_block(file: DataFile) -> bytes:
    blocks = stored_blocks(file)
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
    if b"\0" not in head:
        return None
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


def is_worth_splitting(file: DataFile) -> bool:
    """For a file whose pieces cost a pass over it. Among many files, the workers are busy without that."""
    is_quick = file.dialect.compression in (None, "gzip", "zstd") and not file.dialect.encoding
    return is_quick and file.is_dominant and not storage.is_remote(file.path)


def line_pieces(file: DataFile, piece_bytes: int) -> list[Piece]:
    is_plain = not (file.dialect.compression or file.dialect.encoding)
    is_split = file.size > piece_bytes if is_plain else is_worth_splitting(file)
    if not is_split:
        return [whole_piece(file)]
    try:
        size, is_exact = content_size(file)
    except FileFault:  # Reading reports it, after the rows that come before it.
        size, is_exact = 0, True
    # A piece past the end costs little. Too few would leave the rest of the file to one worker.
    reach = size if is_exact else size * 3 // 2
    count = round(reach / piece_bytes / min(max(size / max(file.size, 1), 1), _MOST_PIECE_GROWTH))
    return pieces_from(file, [start for start, _ in even_ranges(reach, count)], size)


def whole_piece(file: DataFile) -> Piece:
    return Piece(file, 0, TO_THE_END, file.size)


def pieces_from(file: DataFile, starts: list[int], size: int) -> list[Piece]:
    """`starts` and `size` count the bytes of the content. The last piece runs to the end, wherever that is."""
    shares = [file.size * min(start, size) // max(size, 1) for start in starts] + [file.size]
    bounds = enumerate(pairwise([*starts, TO_THE_END]))
    return [Piece(file, start, stop, shares[at + 1] - shares[at]) for at, (start, stop) in bounds]


def read_lines(piece: Piece) -> Iterator[list[bytes]]:
    """The lines that start within the piece, a block at a time. A CRLF line keeps its CR."""
    return (lines for _, lines in placed_lines(piece))


def placed_lines(piece: Piece) -> Iterator[tuple[int, list[bytes]]]:
    """As `read_lines`, with the place in the content where each run of lines starts."""
    for start, block in line_blocks(piece):
        lines = block.split(piece.file.dialect.newline)[:-1]
        for first in range(0, len(lines), BATCH_ROWS):
            yield start, (run := lines[first : first + BATCH_ROWS])
            start += sum(map(len, run)) + len(run)


def line_blocks(piece: Piece) -> Iterator[tuple[int, bytes]]:
    """The lines that start within the piece, not yet parted, with each block's place. Every line has its end."""
    file, newline = piece.file, piece.file.dialect.newline
    # The line that holds the byte before the piece belongs to the piece before.
    position = piece.start - 1 if piece.start else len(file.dialect.bom)
    skipping = piece.start > 0
    unfinished: list[bytes] = []
    for block in read_blocks(file, position if skipping else 0, piece.stop):
        if skipping:
            found = block.find(newline)
            position += found + 1 if found >= 0 else len(block)
            if position >= piece.stop:
                return
            if found < 0:
                continue
            block, skipping = block[found + 1 :], False
        last = block.find(newline, max(0, piece.stop - 1 - position))
        end = (block.rfind(newline) if last < 0 else last) + 1
        if end:
            yield position - sum(map(len, unfinished)), b"".join([*unfinished, memoryview(block)[:end]])
            unfinished = []
        if last >= 0:
            return
        position += len(block)
        unfinished.append(block[end:])
        if sum(map(len, unfinished)) > MAX_ROW_BYTES:
            raise FileFault(ROW_TOO_LARGE)
    if final := b"".join(unfinished):
        yield position - len(final), final + newline


def write_blocks(dialect: Dialect, blocks: Iterable[bytes], target: str) -> None:
    """The reverse of `read_blocks`. Each block holds whole characters."""
    with storage.open_write(target) as stream, compressor(stream, dialect.compression) as writer:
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

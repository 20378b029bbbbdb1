"""The one layer under all text formats: a file's content, decompressed and as UTF-8, in lines and in pieces.

Every place is counted in that content. A file's size on disk says nothing of where its content ends.
"""

import codecs
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice, pairwise

import pyarrow as pa

from audit.core import storage
from audit.core.errors import FileFault
from audit.formats import encoding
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
from audit.formats.compression import compression_of, compressor, stored_blocks
from audit.formats.cursors import read_on

_MOST_PIECE_GROWTH = 4  # A piece's size is in stored bytes, so a compressed one holds more, up to so many times.
_SAMPLE_BYTES = 4 << 20
_ENCODING_BLOCKS = 32  # how far a file that is quick to read is searched for a byte beyond ASCII
# Told of each stretch of a file that is read as rows: its start and its stop, in any unit that counts from 0, and
# whether the content ends there. A format that does not list its rows must tell, or its files are not taken as read.
stretch_listener: ContextVar[Callable[[DataFile, int, int, bool], None] | None] = ContextVar("stretch", default=None)


def tell_stretch(file: DataFile, start: int, stop: int, is_the_end: bool = False) -> None:
    if listener := stretch_listener.get():
        listener(file, start, stop, is_the_end)


def read_blocks(file: DataFile, start: int = 0, stop: int = TO_THE_END) -> Iterator[bytes]:
    """The content from `start` to its end, without a byte order mark. `stop` is where the next piece will begin."""
    start = start or len(file.dialect.bom)
    is_watched = file.dialect.is_ascii_so_far
    blocks = _blocks(file, start) if _is_seekable(file) else read_on(file, None, partial(_blocks, file), start, stop)
    for block in blocks:
        if is_watched and not block.isascii():
            is_watched = False
            if not encoding.shows_utf8(block) and (name := encoding.detected(_blocks(file))) != encoding.UTF8:
                raise FileFault(
                    f"starts as ASCII, and further on seems to be {name}, not UTF-8. Pass --encoding {name}; "
                    "or --encoding utf-8, if those rows are damaged."
                )
        yield block


def _is_seekable(file: DataFile) -> bool:
    return not (file.dialect.compression or file.dialect.encoding)


def _blocks(file: DataFile, start: int = 0) -> Iterator[bytes]:
    return (block for block, _ in _decoded(file, start) if block)


def _decoded(file: DataFile, start: int = 0) -> Iterator[tuple[bytes, int]]:
    """Each block, with how much of the stored file has been read."""
    name = file.dialect.encoding
    transcode = encoding.to_utf8(name) if name else bytes
    try:
        for block, stored in chain(stored_blocks(file, start), [(b"", file.size)]):
            if name and file.dialect.is_guessed and encoding.has_utf8_line(block, name):
                raise FileFault(
                    f"has lines in {name} and lines in UTF-8, so either would garble the others. Save it in one "
                    "encoding; or pass --encoding utf-8, to have the other lines named and set aside."
                )
            yield transcode(block), stored
    except UnicodeError as error:
        raise FileFault(f"is cut short or is not {name} ({error}). Export it again, or name its --encoding.") from error


def sniff(file: DataFile, options: ReadOptions) -> tuple[DataFile, bytes]:
    """Finds the compression, encoding and line ends. Also returns the first block of content."""
    file = file._replace(dialect=Dialect(compression_of(file)), loader_notes=())
    blocks = _blocks(file)
    head = next(blocks, b"")
    if file.dialect.compression:
        _refuse_a_huge_expansion(file, head)
    name = encoding.declared(head, options.encoding)
    is_guessed = name is None
    if name is None:
        is_quick = is_worth_splitting(file) or (_is_seekable(file) and not storage.is_remote(file.path))
        name = encoding.detected(chain([head], _until_a_fault(blocks)), _ENCODING_BLOCKS if is_quick else 1)
    if name not in (encoding.UTF8, encoding.ASCII_SO_FAR):
        file = file._replace(dialect=file.dialect._replace(encoding=name, is_guessed=is_guessed))
        head = next(_blocks(file), b"")
    bom = codecs.BOM_UTF8 if head.startswith(codecs.BOM_UTF8) else b""
    newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    dialect = file.dialect._replace(bom=bom, newline=newline, is_ascii_so_far=name == encoding.ASCII_SO_FAR)
    return file._replace(dialect=dialect), head[len(bom) :]


def _until_a_fault(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Reading reports the fault, after the rows that come before it."""
    with suppress(FileFault):
        yield from blocks


def _refuse_a_huge_expansion(file: DataFile, head: bytes) -> None:
    """A start so repetitive may expand hugely: find out now, before any row is parsed."""
    if len(head) == BATCH_BYTES and len(zlib.compress(head, 1)) * 50 < len(head):
        for _ in islice(_blocks(file), 2 * MAX_ROW_BYTES // BATCH_BYTES):
            pass


def decode(batch: RawBatch, row: int, raw: bytes) -> str | None:
    """A row's text; or None, with the fault noted in the batch."""
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        name = batch.dialect.encoding
        byte = "a byte" if name else f"byte 0x{raw[error.start]:02x}"
        batch.faults[row] = (
            f"{byte} at offset {error.start} is not {name or 'UTF-8'}; "
            "if the whole file has another encoding, name it with --encoding"
        )
        return None


def is_worth_splitting(file: DataFile) -> bool:
    """For a file whose pieces cost a pass over it. Among many files, the workers are busy without that."""
    is_quick = file.dialect.compression in (None, "gzip", "zstd")
    return is_quick and file.is_dominant and not storage.is_remote(file.path)


def content_size(file: DataFile) -> tuple[int, bool]:
    """The size, and whether it is exact. A large file's is judged from its start, to save a pass over it."""
    if _is_seekable(file):
        return file.size, True
    size = 0
    for block, stored in _decoded(file):
        if (size := size + len(block)) >= _SAMPLE_BYTES:
            return size * file.size // stored, False
    return size, True


def line_pieces(file: DataFile, piece_bytes: int) -> list[Piece]:
    if not (file.size > piece_bytes if _is_seekable(file) else is_worth_splitting(file)):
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


def lines_of(file: DataFile) -> Iterator[bytes]:
    """Every line of a file that `sniff` has seen."""
    return chain.from_iterable(read_lines(whole_piece(file)))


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


def with_ends(block: bytes, newline: bytes) -> list[bytes]:
    """The lines of a block, each with its end."""
    return io.BytesIO(block).readlines() if newline == b"\n" else block.splitlines(keepends=True)


def line_blocks(piece: Piece) -> Iterator[tuple[int, bytes]]:
    """The lines that start within the piece, not yet parted, with each block's place. Every line has its end."""
    file, newline = piece.file, piece.file.dialect.newline
    # The line that holds the byte before the piece belongs to the piece before.
    position = max(piece.start - 1, len(file.dialect.bom))
    skipping = piece.start > 0
    unfinished: list[bytes] = []
    for block in read_blocks(file, position, piece.stop):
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
            start = position - sum(map(len, unfinished))
            yield start, b"".join([*unfinished, memoryview(block)[:end]])
            tell_stretch(file, start, position + end)
            unfinished = []
        if last >= 0:
            return
        position += len(block)
        unfinished.append(block[end:])
        if sum(map(len, unfinished)) > MAX_ROW_BYTES:
            raise FileFault(ROW_TOO_LARGE)
    if final := b"".join(unfinished):
        yield position - len(final), final + newline
    tell_stretch(file, position - len(final), position, is_the_end=True)


def write_blocks(dialect: Dialect, blocks: Iterable[bytes], target: str) -> None:
    """The reverse of `read_blocks`. Each block holds whole characters."""
    with storage.open_write(target) as stream, compressor(stream, dialect.compression) as writer:
        for block in chain([dialect.bom], blocks):
            writer.write(encoding.from_utf8(block, dialect.encoding) if dialect.encoding else block)


def raws_of(batches: Iterable[pa.RecordBatch]) -> Iterator[list[bytes]]:
    return (batch.column(0).to_pylist() for batch in batches if batch.num_rows)


def write_lines(dialect: Dialect, batches: Iterable[pa.RecordBatch], target: str) -> None:
    def blocks() -> Iterator[bytes]:
        yield dialect.prefix
        for raws in raws_of(batches):
            yield dialect.newline.join([*raws, b""])

    write_blocks(dialect, blocks(), target)

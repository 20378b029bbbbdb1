"""JSON files: a row a line, an array, an array under a key, or a run of indented objects. The content tells which."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.arrays import offsets_of
from audit.core.errors import AuditError, FileFault
from audit.formats import streams
from audit.formats.base import BATCH_BYTES, BATCH_ROWS, Batch, Claim, DataFile, Loading, Piece, ReadOptions
from audit.formats.loader_failure import FAILS
from audit.formats.tables.cells import BlockReader
from audit.formats.text.base import TextFormat
from audit.formats.text.json_rows import JsonBatch, date_notes
from audit.formats.text.json_scanner import Scanner

# An object with one of these keys is itself a row, whatever arrays it holds.
_ROW_KEYS = frozenset(
    {"messages", "conversations", "conversation", "prompt", "completion", "chosen", "text", "input_ids", "tools"}
)
_FIRST_LINE_BLOCKS = 66  # how far a second line is looked for
_LOADER_SAMPLE_BYTES = 10 << 20  # load_dataset fixes a file's columns from this much of it.
_LOADER_LINE_BYTES = 1_000_000
_LONG_LINE_NOTE = f"it has a line of more than 1 MB, on which {FAILS} with pyarrow 27: store it as Parquet"


def _is_json_lines(file: DataFile, head: bytes, options: ReadOptions) -> bool:
    lines = [line.rstrip() for line in head.splitlines() if line.strip()][:20]
    if not lines:
        return True
    opening = lines[0].lstrip()[:1]
    if opening == b"[":
        return lines[0].endswith(b"]") and len(lines) > 1
    has_whole_objects = any(line.startswith(b"{") and line.endswith(b"}") for line in lines)
    if opening != b"{":
        if file.format == "json" and not has_whole_objects:
            start = lines[0][:40].decode(errors="replace")
            raise FileFault(f"begins with {start!r}, not with [ or {{. Remove whatever stands around the JSON.")
        return True
    if options.field:
        return False
    is_indented = lines[0].strip() == b"{" or lines[0].endswith(b"[")
    if not is_indented and (file.format == "jsonl" or (len(lines) > 1 and has_whole_objects)):
        return True
    is_one_long_line = len(lines) == 1 and len(head) >= BATCH_BYTES - 4
    return is_one_long_line and any(b"\n{" in block for block in islice(streams.read_blocks(file), _FIRST_LINE_BLOCKS))


def _as_document(file: DataFile, field: str | None) -> DataFile:
    """The file with the place of its rows."""
    scanner = Scanner(file)
    is_array = scanner.peek() == b"["
    key = None if is_array else _find_rows(scanner, field)
    if not is_array and key is None:
        if field:
            raise AuditError(f"{file.name} has no array under the key {field}. Correct --field.")
        scanner = Scanner(file)
        scanner.value()
        variant = "objects" if scanner.peek() else "object"
        return file._replace(dialect=file.dialect._replace(variant=variant, is_one_object=variant == "object"))
    scanner.expect(b"[")
    scanner.peek()
    size = scanner.offset - len(file.dialect.bom)
    prefix = BlockReader(streams.read_blocks(file)).read(size)
    variant = "array" if is_array else "field" if field else "key"
    dialect = file.dialect._replace(variant=variant, prefix=prefix, header=(key or "",))
    notes = () if is_array else (f"its rows lie under a key: pass load_dataset field={key!r}",)
    return file._replace(dialect=dialect, loader_notes=file.loader_notes + notes)


def _find_rows(scanner: Scanner, wanted: str | None) -> str | None:
    scanner.expect(b"{")
    while scanner.peek() == b'"':
        key = scanner.key()
        if wanted is None and key in _ROW_KEYS:
            return None
        if scanner.peek() == b"[" and (key == wanted if wanted else key == "data" or scanner.opens_rows()):
            return key
        scanner.value()
        scanner.accept(b",")
    return None


class _Rows(NamedTuple):
    offset: int  # of the first
    lines: list[int]
    raws: list[bytes]


def _walk(piece: Piece, notes: set[str], skims: bool = False) -> Iterator[_Rows]:
    """The piece's rows; or if it skims, about one a block and the last."""
    file, variant = piece.file, piece.file.dialect.variant
    scanner = Scanner(file, piece.start, piece.stop, piece.position or 1)
    start = scanner.offset
    if variant in ("object", "objects"):
        while scanner.peek():
            yield _Rows(scanner.offset, [scanner.line], [scanner.value()])
        streams.tell_stretch(file, start, scanner.offset, is_the_end=True)
        return
    if not piece.start:
        if variant != "array":
            _find_rows(scanner, file.dialect.header[0])
        scanner.expect(b"[")
    while not scanner.accept(b"]"):
        if scanner.offset >= piece.stop:
            streams.tell_stretch(file, start, scanner.offset)
            return
        if skims:
            scanner.skip_rows()
        else:
            yield _Rows(scanner.offset, *scanner.whole_rows())
        yield _Rows(scanner.offset, [scanner.line], [scanner.value()])
        if not scanner.accept(b","):
            if scanner.peek() != b"]":
                raise scanner.fault("expected a comma or ] after a row")
        elif scanner.peek() == b"]":
            notes.add(f"a comma follows its last row, on which {FAILS}")
    if variant != "array":
        _pass_other_keys(scanner, file)
    if scanner.peek():
        raise scanner.fault("more follows the end of the document")
    streams.tell_stretch(file, start, scanner.offset, is_the_end=True)


def _pass_other_keys(scanner: Scanner, file: DataFile) -> None:
    while scanner.accept(b","):
        key = scanner.key()
        if file.dialect.variant == "key" and scanner.opens_rows():
            raise AuditError(
                f"{file.name} has rows under both {file.dialect.header[0]} and {key}. Choose with --field."
            )
        scanner.value()
    scanner.expect(b"}")


class JsonDocument(TextFormat):
    name = "json"
    claim = Claim(endings=(".json",), signatures=(b"{", b"["))
    loading = Loading(builder="json", goes_by_first_file=True, changes_in=date_notes)

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file, head = streams.sniff(file, options)
        if _is_json_lines(file, head, options):
            return file._replace(format="jsonl")
        return _as_document(file._replace(format=self.name), options.field)

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        """A piece starts at a row, and its `position` is that row's line."""
        lines, size = {0: 1}, 0
        is_large = file.size > piece_bytes or file.dialect.compression
        if is_large and file.dialect.prefix and streams.is_worth_splitting(file):
            with suppress(FileFault):  # The last piece will come to it, too.
                for rows in _walk(streams.whole_piece(file), set(), skims=True):
                    if rows.raws and (size := rows.offset) >= len(lines) * piece_bytes:
                        lines[rows.offset] = rows.lines[0]
        return [piece._replace(position=lines[piece.start]) for piece in streams.pieces_from(file, list(lines), size)]

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        notes: set[str] = set()
        lines: list[int] = []
        raws: list[bytes] = []

        def finish() -> Iterator[Batch]:
            for first in range(0, max(len(raws), 1), BATCH_ROWS):
                batch = JsonBatch(raws[first : first + BATCH_ROWS], piece.file.dialect, bare_strings=True)
                batch.lines = np.array(lines[first : first + BATCH_ROWS], np.int64)
                if piece.file.dialect.prefix:  # A whole array is often on the first line, which then tells nothing.
                    batch.lines[batch.lines == 1] = 0
                batch.loader_notes |= notes
                yield batch

        size = 0
        try:
            for rows in _walk(piece, notes):
                lines += rows.lines
                raws += rows.raws
                if (size := size + sum(map(len, rows.raws))) >= BATCH_BYTES // 2 or len(raws) >= BATCH_ROWS:
                    yield from finish()
                    lines, raws, size = [], [], 0
        except FileFault:
            yield from finish()
            raise
        yield from finish()

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        prefix = file.dialect.prefix
        separator = b"," + (prefix[len(prefix.rstrip()) :] or b" ") if prefix else b"\n"

        def blocks() -> Iterator[bytes]:
            yield prefix
            for count, raws in enumerate(streams.raws_of(batches)):
                yield separator.join([b"", *raws] if count else raws)
            yield _suffix(file)

        streams.write_blocks(file.dialect, blocks(), target)
        return [target]

    def conversion_note(self, file: DataFile) -> str | None:
        if file.dialect.variant not in ("key", "field"):
            return None
        return "Only the rows under one key of the JSON were converted; its other keys are not in the output."

    def title(self, file: DataFile) -> str:
        key = file.dialect.header[0] if file.dialect.header else ""
        return f"JSON, rows under the key {key}" if key else "JSON"


def _suffix(file: DataFile) -> bytes:
    """All that follows the last row, but for a stray comma."""
    if not file.dialect.prefix:
        return b"\n"
    if file.dialect.variant == "array":
        return b"\n]\n" if b"\n" in file.dialect.prefix else b"]\n"
    [last] = deque(_walk(streams.whole_piece(file), set(), skims=True), maxlen=1)
    return re.sub(rb"^\s*,", b"", b"".join(streams.read_blocks(file, last.offset + len(last.raws[0]))))


def _early_lines(position: int, lines: list[bytes]) -> int:
    """How many of the lines at `position` start within the part that load_dataset takes its columns from."""
    room = _LOADER_SAMPLE_BYTES - position
    return 0 if room < 0 else int(np.searchsorted(offsets_of([len(line) + 1 for line in lines]), room, "right"))


class JsonLines(TextFormat):
    name = "jsonl"
    claim = Claim(endings=(".jsonl", ".ndjson", ".jsonlines", ".jl"))
    loading = Loading(builder="json", accepts_empty=True, goes_by_first_file=True, changes_in=date_notes)

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        return JsonDocument().probe(file, options)

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return streams.line_pieces(file, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        lines_read = 0
        for position, lines in streams.placed_lines(piece):
            numbers = np.arange(lines_read + 1, lines_read + len(lines) + 1)
            lines_read += len(lines)
            first_late = numbers[0] + _early_lines(position, lines)
            if not all(lines) or any(map(bytes.isspace, lines)):
                filled = [index for index, line in enumerate(lines) if line.strip()]
                lines, numbers = [lines[index] for index in filled], numbers[filled]
            batch = JsonBatch(lines, piece.file.dialect)
            batch.lines, batch.lines_read = numbers, lines_read
            if self.loading.builder:
                batch.early_rows = int(np.searchsorted(numbers, first_late))
            if self.loading.builder and max(map(len, lines), default=0) > _LOADER_LINE_BYTES:
                batch.loader_notes.add(_LONG_LINE_NOTE)
            yield batch

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        streams.write_lines(file.dialect, batches, target)
        return [target]

    def title(self, file: DataFile) -> str:
        return "JSON Lines"

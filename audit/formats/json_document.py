"""JSON that is not one row a line: an array, an array under a key, or a run of indented objects."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from audit.core.errors import AuditError, FileFault
from audit.formats import streams
from audit.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
    Batch,
    DataFile,
    Format,
    Piece,
    ReadOptions,
)
from audit.formats.json_rows import MAX_DEPTH, JsonBatch, date_notes, skip_space, value_end

# An object with one of these keys is itself a row, whatever arrays it holds.
_ROW_KEYS = frozenset(
    {"messages", "conversations", "conversation", "prompt", "completion", "chosen", "text", "input_ids", "tools"}
)
_FIRST_LINE_BYTES = 64 << 20


class _Scanner:
    """Walks a stream value by value, holding only the value that it is at."""

    def __init__(self, file: DataFile) -> None:
        self._blocks = streams.read_blocks(file)
        self._data = b""
        self._position = 0
        self.line = 1
        self.passed: list[bytes] | None = None  # collects what is consumed, when set

    def _fill(self) -> bool:
        parts = [self._data[self._position :]]
        if len(parts[0]) > MAX_ROW_BYTES:
            raise FileFault(ROW_TOO_LARGE)
        # Doubling keeps the rescans of a long value in proportion to its length.
        wanted = min(len(parts[0]), MAX_ROW_BYTES - len(parts[0]))
        for block in self._blocks:
            parts.append(block)
            if (wanted := wanted - len(block)) < 0:
                break
        self._data, self._position = b"".join(parts), 0
        return any(parts[1:])

    def _take(self, stop: int) -> bytes:
        taken, self._position = self._data[self._position : stop], stop
        self.line += taken.count(b"\n")
        if self.passed is not None:
            self.passed.append(taken)
        return taken

    def peek(self) -> bytes:
        """The next byte that is not a space; empty at the end."""
        while True:
            self._take(skip_space(self._data, self._position))
            if self._position < len(self._data) or not self._fill():
                return self._data[self._position : self._position + 1]

    def accept(self, mark: bytes) -> bool:
        return self.peek() == mark and bool(self._take(self._position + 1))

    def expect(self, mark: bytes) -> None:
        if not self.accept(mark):
            raise self.fault(f"expected {mark.decode()}")

    def fault(self, cause: str) -> FileFault:
        cause = cause if self.peek() else "the file ends early"
        return FileFault(f"is not whole JSON at line {self.line:,}: {cause}. Mend it there, or export it again.")

    def value(self) -> bytes:
        if not self.peek():
            raise self.fault("")
        while True:
            try:
                stop = value_end(self._data, self._position)
            except RecursionError:
                raise self.fault(f"nested more than {MAX_DEPTH:,} levels deep") from None
            if stop == self._position:
                raise self.fault("expected a value")
            if stop is not None and stop < len(self._data):
                return self._take(stop)
            if not self._fill():
                if stop is None:
                    raise self.fault("the value that starts here never ends")
                return self._take(len(self._data))

    def key(self) -> str:
        try:
            key = str(json.loads(self.value().decode(errors="replace")))
        except (ValueError, RecursionError):
            raise self.fault("expected a key") from None
        self.expect(b":")
        return key

    def opens_rows(self) -> bool:
        """Whether an array of objects comes next."""
        if self.peek() != b"[":
            return False
        if len(self._data) - self._position < 4096:
            self._fill()
        first = skip_space(self._data, self._position + 1)
        return self._data[first : first + 1] == b"{"


def _is_json_lines(file: DataFile, head: bytes, options: ReadOptions) -> bool:
    lines = [line.rstrip() for line in head.splitlines() if line.strip()][:20]
    if not lines:
        return True
    opening = lines[0].lstrip()[:1]
    if opening == b"[":
        return lines[0].endswith(b"]") and len(lines) > 1
    if opening == b"{":
        return not options.field and _objects_are_lines(file, head, lines)
    if file.format == "json" and not any(map(_is_whole_object, lines)):
        start = lines[0][:40].decode(errors="replace")
        raise FileFault(f"begins with {start!r}, not with [ or {{. Remove whatever stands around the JSON.")
    return True


def _is_whole_object(line: bytes) -> bool:
    return line.startswith(b"{") and line.endswith(b"}")


def _objects_are_lines(file: DataFile, head: bytes, lines: list[bytes]) -> bool:
    indented = lines[0].strip() == b"{" or lines[0].endswith(b"[")
    if not indented and (file.format == "jsonl" or (len(lines) > 1 and any(map(_is_whole_object, lines)))):
        return True
    return len(lines) == 1 and len(head) >= BATCH_BYTES - 4 and _has_second_line(file)


def _as_document(file: DataFile, field: str | None) -> DataFile:
    """The file with the place of its rows."""
    scanner = _Scanner(file)
    scanner.passed = []
    is_array = scanner.peek() == b"["
    key = None if is_array else _find_rows(scanner, field)
    if not is_array and key is None:
        if field:
            raise AuditError(f"{file.name} has no array under the key {field}. Correct --field.")
        variant = "objects" if _holds_several_values(file) else "object"
        return replace(file, dialect=replace(file.dialect, variant=variant, is_one_object=variant == "object"))
    scanner.expect(b"[")
    scanner.peek()
    variant = "array" if is_array else "field" if field else "key"
    dialect = replace(file.dialect, variant=variant, prefix=b"".join(scanner.passed), header=(key or "",))
    notes = () if is_array else (f"its rows lie under a key: pass load_dataset field={key!r}",)
    return replace(file, dialect=dialect, loader_notes=file.loader_notes + notes)


def _has_second_line(file: DataFile) -> bool:
    for count, block in enumerate(streams.read_blocks(file)):
        if b"\n{" in block:
            return True
        if count * BATCH_BYTES > _FIRST_LINE_BYTES:
            break
    return False


def _holds_several_values(file: DataFile) -> bool:
    scanner = _Scanner(file)
    scanner.value()
    return bool(scanner.peek())


def _find_rows(scanner: _Scanner, wanted: str | None) -> str | None:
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


def _walk(file: DataFile, notes: set[str]) -> Generator[tuple[int, bytes], None, bytes]:
    """Yields each row's line and bytes; returns all that follows the last row."""
    scanner, variant = _Scanner(file), file.dialect.variant
    if variant in ("object", "objects"):
        while scanner.peek():
            yield scanner.line, scanner.value()
        return b"\n"
    if variant != "array":
        _find_rows(scanner, file.dialect.header[0])
    scanner.expect(b"[")
    while scanner.peek() != b"]":
        yield scanner.line, scanner.value()
        scanner.passed = []
        if scanner.accept(b","):
            if scanner.peek() == b"]":
                notes.add("a comma follows its last row, which load_dataset refuses")
        elif scanner.peek() != b"]":
            raise scanner.fault("expected a comma or ] after a row")
        if scanner.peek() != b"]":
            scanner.passed = None
    scanner.passed = [part for part in scanner.passed or () if part != b","]
    scanner.expect(b"]")
    if variant != "array":
        _pass_other_keys(scanner, file)
    if scanner.peek():
        raise scanner.fault("more follows the end of the document")
    return b"".join(scanner.passed)


def _pass_other_keys(scanner: _Scanner, file: DataFile) -> None:
    while scanner.accept(b","):
        key = scanner.key()
        if file.dialect.variant == "key" and scanner.opens_rows():
            raise AuditError(
                f"{file.name} has rows under both {file.dialect.header[0]} and {key}. Choose with --field."
            )
        scanner.value()
    scanner.expect(b"}")


class JsonDocument(Format):
    name = "json"
    endings = (".json",)
    signatures = (b"{", b"[")
    loads_by_first_file = True

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file, head = streams.sniff(file, options)
        if _is_json_lines(file, head, options):
            return replace(file, format="jsonl")
        return _as_document(replace(file, format=self.name), options.field)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        notes: set[str] = set()
        rows: list[tuple[int, bytes]] = []

        def finish() -> Batch:
            batch = JsonBatch([raw for _, raw in rows], piece.file.dialect, bare_strings=True)
            batch.lines = np.array([line for line, _ in rows], np.int64)
            batch.loader_notes |= notes
            return batch

        size = 0
        try:
            for row in _walk(piece.file, notes):
                rows.append(row)
                if (size := size + len(row[1])) >= BATCH_BYTES or len(rows) == BATCH_ROWS:
                    yield finish()
                    rows, size = [], 0
        except FileFault:
            yield finish()
            raise
        yield finish()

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

    def loader_notes(self, sample: Batch) -> list[str]:
        return date_notes(sample)

    def conversion_note(self, file: DataFile) -> str | None:
        if file.dialect.variant not in ("key", "field"):
            return None
        return "Only the rows under one key of the JSON were converted; its other keys are not in the output."

    def describe(self, file: DataFile) -> str:
        key = file.dialect.header[0] if file.dialect.header else ""
        return f"JSON, rows under the key {key}" if key else "JSON"


def _suffix(file: DataFile) -> bytes:
    if file.dialect.variant == "array":
        return b"\n]\n" if b"\n" in file.dialect.prefix else b"]\n"
    rows = _walk(file, set())
    try:
        while True:
            next(rows)
    except StopIteration as end:
        return bytes(end.value)

"""Finds the records in the lines of a CSV or TSV file, and the places where a piece can start."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES, ROW_TOO_LARGE, DataFile, Dialect, Piece

_MOST_MATCHED_CELLS = 500  # A wider pattern would take long to compile.


class Record(NamedTuple):
    line: int
    raw: bytes
    cells: list[str]  # unless `is_utf8`, decoded as Latin-1, so one character is one byte
    bare: bool = False  # its quote marks are ordinary characters
    fault: str | None = None
    is_utf8: bool = False


def records_in(
    lines: Iterable[bytes], delimiter: str, newline: bytes, width: int = 0, all_bare: bool = False
) -> Iterator[Record]:
    """After a record with bad quoting, reading starts again at that record's second line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    source, mark = iter(lines), delimiter.encode()
    pending: deque[bytes] = deque()
    taken: list[bytes] = []

    def next_line() -> bytes | None:
        return pending.popleft() if pending else next(source, None)

    def feed() -> Iterator[str]:
        line: bytes | None = taken[0]
        size = 0
        while line is not None:
            if (size := size + len(line)) > MAX_ROW_BYTES:
                raise FileFault(ROW_TOO_LARGE)
            yield (line + newline).decode("latin-1")
            if (line := next_line()) is not None:
                taken.append(line)

    number = 1
    while (first := next_line()) is not None:
        taken[:] = [first]
        plain = first.removesuffix(b"\r").decode("latin-1").split(delimiter)
        record = Record(number, first, plain, all_bare)
        if b'"' in first and not all_bare:
            try:
                cells = next(csv.reader(feed(), delimiter=delimiter, strict=True))
                record = Record(number, newline.join(taken), cells)
            except csv.Error as error:
                record = record._replace(fault=f"a quote mark is out of place or never closed ({error})")
            # Many TSV files do not quote at all. Lines that each have every column are rows of their own.
            own_rows = len(taken) > 1 < width and all(line.count(mark) == width - 1 for line in taken)
            if delimiter == "\t" and (record.fault or own_rows or len(record.cells) < width == len(plain)):
                record = Record(number, first, plain, bare=True)
            if record.fault or record.bare:
                pending.extendleft(reversed(taken[1:]))
                del taken[1:]
        number += len(taken)
        if record.raw.strip(b" \r"):
            yield record


class RecordReader:
    """Gives what `records_in` gives. A pattern takes each sound record whole, which is several times as fast."""

    def __init__(self, blocks: Iterator[bytes], dialect: Dialect, skipped_lines: int) -> None:
        self._blocks, self._dialect = blocks, dialect
        self._newline = dialect.newline.decode()
        self._text, self._at = "", 0  # A byte that is not UTF-8 is held as a lone surrogate.
        self.lines_read = 0
        self._pass(skipped_lines)

    def __iter__(self) -> Iterator[Record]:
        while self._at < len(self._text) or self._read_more():
            yield from self._sound_records()
            # The record here may only have been cut short by the end of the block.
            if len(self._text) - self._at > BATCH_BYTES or not self._read_more():
                yield from self._one_record()

    def _read_more(self) -> bool:
        block = next(self._blocks, None)
        if block is not None:
            self._text, self._at = self._text[self._at :] + block.decode(errors="surrogateescape"), 0
        return block is not None

    def _sound_records(self) -> Iterator[Record]:
        dialect, text, newline = self._dialect, self._text, self._newline
        is_bare, width = dialect.variant == "bare", len(dialect.header)
        if not 0 < width <= _MOST_MATCHED_CELLS:
            return
        match = _record_pattern(dialect.delimiter, newline, width, is_bare).match
        while found := match(text, self._at):
            whole, cells, lines = found[0], list(found.groups()), 1
            if not is_bare and '"' in whole:
                cells = [_unquoted(cell) if cell[:1] == '"' else cell for cell in cells]
                lines = whole.count(newline)
                # In TSV, a line with every column may be a row of its own.
                if lines > 1 and dialect.delimiter == "\t" and whole.count("\t", 0, whole.find(newline)) == width - 1:
                    return
            try:
                raw = whole.encode()[:-1]
            except UnicodeEncodeError:
                return
            line, self._at = self.lines_read + 1, found.end()
            self.lines_read += lines
            if raw.strip(b" \r"):
                yield Record(line, raw, cells, is_bare, None, True)

    def _one_record(self) -> Iterator[Record]:
        dialect, before = self._dialect, self.lines_read
        settings = dialect.delimiter, dialect.newline, len(dialect.header), dialect.variant == "bare"
        record = next(records_in(self._lines_ahead(), *settings), None)
        self._pass(record.line + record.raw.count(dialect.newline) if record else None)
        if record:
            yield record._replace(line=before + record.line)

    def _lines_ahead(self) -> Iterator[bytes]:
        ahead = 0
        while self._at + ahead < len(self._text) or self._read_more():
            start = self._at + ahead
            line = self._text[start : self._text.index(self._newline, start)]
            yield line.encode(errors="surrogateescape")
            ahead += len(line) + 1

    def _pass(self, lines: int | None) -> None:
        """None passes them all."""
        sizes = [len(line.decode(errors="surrogateescape")) + 1 for line in islice(self._lines_ahead(), lines)]
        self._at, self.lines_read = self._at + sum(sizes), self.lines_read + len(sizes)


def _unquoted(cell: str) -> str:
    inner = cell[1:-1]
    return inner.replace('""', '"') if '"' in inner else inner  # One character is far quicker to search for.


@lru_cache(maxsize=16)
def _record_pattern(delimiter: str, newline: str, width: int, is_bare: bool) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    plain = rf"[^{mark}\r\n]*+"
    cell = f"({plain})" if is_bare else f'("[^"]*+(?:""[^"]*+)*+"|(?!"){plain})'
    return re.compile(mark.join([cell] * width) + ("\r?\n" if newline == "\n" else newline))


def record_pieces(file: DataFile, piece_bytes: int) -> list[Piece]:
    """Pieces that start at a record. A line may lie within a quoted cell, which only a later quote mark shows."""
    starts: list[int] = [0]
    doubtful: list[int] = []
    position, newline = len(file.dialect.bom), file.dialect.newline
    wanted = position + len(file.dialect.prefix) + piece_bytes
    with suppress(FileFault):  # The last piece will come to it, too.
        for position, block in streams.line_blocks(streams.whole_piece(file)):
            if position >= wanted:
                doubtful.append(position)
                wanted += piece_bytes
            if doubtful and (quote := block.find(b'"')) >= 0:
                lines = block.split(newline, block.count(newline, 0, quote) + BATCH_ROWS)[:-1]
                line = _first_sure_line(lines, file.dialect)
                if line is not None:
                    starts += [position + sum(map(len, lines[:line])) + line] if line else doubtful
                doubtful = []
        starts += doubtful
    return streams.pieces_from(file, starts, position)


class _OutOfLines(Exception):
    pass


def _then_raise(lines: list[bytes]) -> Iterator[bytes]:
    """The end of these lines is not the end of the file, and must not be read as such."""
    yield from lines
    raise _OutOfLines


def _first_sure_line(lines: list[bytes], dialect: Dialect) -> int | None:
    """The first of `lines` that starts a record, whether or not they begin within a quoted cell."""
    settings = dialect.delimiter, dialect.newline, len(dialect.header), dialect.variant == "bare"
    outside = (record.line - 1 for record in records_in(_then_raise(lines), *settings))
    within = records_in(chain([b'"'], _then_raise(lines)), *settings)
    try:
        opened = next(within)
        if opened.fault or opened.bare:
            return 0
        one, other = next(outside), next(within).line - 2
        while one != other:
            one, other = (next(outside), other) if one < other else (one, next(within).line - 2)
    except _OutOfLines:
        return None
    return one

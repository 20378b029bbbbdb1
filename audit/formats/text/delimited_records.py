"""Finds the records in the lines of a CSV or TSV file, and the places where a piece can start."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain, islice, repeat
from typing import NamedTuple

from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import BATCH_BYTES, BATCH_ROWS, MAX_ROW_BYTES, ROW_TOO_LARGE, DataFile, Dialect, Piece

_MOST_MATCHED_CELLS = 500  # A wider pattern would take long to compile.


class Record(NamedTuple):
    line: int
    raw: bytes
    cells: list[str]  # decoded as Latin-1, so one character is one byte
    bare: bool = False  # its quote marks are ordinary characters
    fault: str | None = None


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


class Records:
    """Records as columns. Only those that no pattern matched cost an object each, and their cells are None here."""

    def __init__(self, width: int) -> None:
        self.lines: list[int] = []
        self.raws: list[bytes] = []
        self.columns: list[list[str | None]] = [[] for _ in range(width)]
        self.irregular: dict[int, Record] = {}
        self.size = 0  # about their bytes

    def add(self, record: Record) -> None:
        self.irregular[len(self.raws)] = record
        self.extend([record.line], [record.raw], [[None]] * len(self.columns))

    def extend(self, lines: Iterable[int], raws: list[bytes], columns: Iterable[Sequence[str | None]]) -> None:
        self.lines += lines
        self.raws += raws
        for column, cells in zip(self.columns, columns, strict=True):
            column += cells
        self.size += sum(map(len, raws))


class RecordReader:
    """Finds what `records_in` finds. A pattern takes each run of sound records, which is several times as fast."""

    def __init__(self, blocks: Iterator[bytes], dialect: Dialect, skipped_lines: int) -> None:
        self._blocks, self._dialect = blocks, dialect
        self._newline = dialect.newline.decode()
        self._text, self._at = "", 0  # A byte that is not UTF-8 is held as a lone surrogate.
        self._is_utf8 = True
        self.lines_read = 0
        self._pass(skipped_lines)

    def has_more(self) -> bool:
        return self._at < len(self._text) or self._read_more()

    def next_batch(self) -> Records:
        records = Records(len(self._dialect.header))
        while len(records.raws) < BATCH_ROWS and records.size < BATCH_BYTES and self.has_more():
            if self._add_sound_records(records):
                continue
            # The record here may only have been cut short by the end of the block.
            if len(self._text) - self._at > BATCH_BYTES or not self._read_more():
                self._add_one_record(records)
        return records

    def _read_more(self) -> bool:
        block = next(self._blocks, None)
        if block is None:
            return False
        try:
            text = block.decode()
        except UnicodeDecodeError:
            text, self._is_utf8 = block.decode(errors="surrogateescape"), False
        self._text, self._at = self._text[self._at :] + text, 0
        return True

    def _add_sound_records(self, records: Records) -> bool:
        dialect, newline = self._dialect, self._newline
        is_bare, width = dialect.variant == "bare", len(dialect.header)
        if not 0 < width <= _MOST_MATCHED_CELLS:
            return False
        pattern = _record_pattern(dialect.delimiter, newline, width, is_bare, self._is_utf8)
        matches = islice(pattern.finditer(self._text, self._at), BATCH_ROWS - len(records.raws))
        found = list(map(re.Match.groups, matches))
        if found[-1][0] is None:
            found.pop()
        if not found:
            return False
        wholes, *columns = zip(*found, strict=True)
        *lines, after = accumulate(map(str.count, wholes, repeat(newline)), initial=self.lines_read + 1)
        cells = columns if is_bare else map(_unquoted, columns)
        records.extend(lines, [whole.encode()[:-1] for whole in wholes], cells)
        self._at, self.lines_read = self._at + sum(map(len, wholes)), after - 1
        return True

    def _add_one_record(self, records: Records) -> None:
        dialect, before = self._dialect, self.lines_read
        settings = dialect.delimiter, dialect.newline, len(dialect.header), dialect.variant == "bare"
        record = next(records_in(self._lines_ahead(), *settings), None)
        self._pass(record.line + record.raw.count(dialect.newline) if record else None)
        if record:
            records.add(record._replace(line=before + record.line))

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


def _unquoted(cells: Sequence[str]) -> list[str]:
    return [cell[1:-1].replace('""', '"') if cell and cell[0] == '"' else cell for cell in cells]


@lru_cache(maxsize=16)
def _record_pattern(delimiter: str, newline: str, width: int, is_bare: bool, is_utf8: bool) -> re.Pattern[str]:
    """Its groups are a sound record and each of its cells. Failing that, it takes all the rest, with no groups."""
    mark = re.escape(delimiter)
    never = "" if is_utf8 else r"\udc80-\udcff"
    plain = rf"[^{mark}\r\n{never}]*+"
    # In TSV, a second line may be a row of its own.
    within_quotes = f'[^"{never}{newline}]*+' if delimiter == "\t" else f'[^"{never}]*+'
    cell = f"({plain})" if is_bare else f'("{within_quotes}(?:""{within_quotes})*+"|(?!"){plain})'
    end = "\r?\n" if newline == "\n" else newline
    return re.compile(rf"(?![ \r]*{newline})({mark.join([cell] * width)}{end})|(?s:.+)")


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

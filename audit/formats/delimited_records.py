"""Finds the records in the lines of a CSV or TSV file, and the places where a piece can start."""

from __future__ import annotations

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import Literal, NamedTuple

from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import MAX_ROW_BYTES, ROW_TOO_LARGE, DataFile, Dialect, Piece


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
    """Gives what `records_in` gives. One reader takes each run of sound records, which is several times as fast."""

    def __init__(self, runs: Iterator[list[bytes]], dialect: Dialect, skipped: int) -> None:
        self._runs, self._dialect = runs, dialect
        self._lines: list[bytes] = []
        self._texts: list[str] = []  # The same decoded, if they are UTF-8.
        self._at = skipped
        self.lines_before = 0  # those that `_lines` no longer holds

    def __iter__(self) -> Iterator[Record]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
        while self._forget_and_fill():
            stop = len(self._lines)
            while self._at < stop:
                yield from self._sound_records()
                yield from self._one_record()

    def _forget_and_fill(self) -> bool:
        while self._at >= len(self._lines) and self._read_more():
            pass
        done = min(self._at, len(self._lines))
        self._lines, self._at, self.lines_before = self._lines[done:], 0, self.lines_before + done
        self._texts = _as_texts(self._lines, self._dialect)
        return bool(self._lines)

    def _read_more(self) -> bool:
        run = next(self._runs, [])
        self._lines += run
        return bool(run)

    def _sound_records(self) -> list[Record]:
        lines, start, first = self._lines, self._at, self.lines_before + 1
        delimiter, newline, width = self._dialect.delimiter, self._dialect.newline, len(self._dialect.header)
        quoting: Literal[0, 3] = csv.QUOTE_NONE if (is_bare := self._dialect.variant == "bare") else csv.QUOTE_MINIMAL
        reader = csv.reader(islice(self._texts, start, None), delimiter=delimiter, quoting=quoting, strict=True)
        records = []
        with suppress(csv.Error):
            for cells in reader:
                stop = self._at + reader.line_num
                raw = newline.join(lines[start:stop])
                # In TSV, a line with every column may be a row of its own.
                is_doubtful = delimiter == "\t" and stop - start > 1 and lines[start].count(b"\t") == width - 1
                if len(cells) != width or is_doubtful or not raw.strip(b" \r"):
                    break
                records.append(Record(first + start, raw, cells, is_bare, None, True))
                start = stop
        self._at = start
        return records

    def _one_record(self) -> Iterator[Record]:
        dialect, start = self._dialect, self._at
        settings = dialect.delimiter, dialect.newline, len(dialect.header), dialect.variant == "bare"
        record = next(records_in(self._lines_from(start), *settings), None)
        if record is None:
            self._at = len(self._lines)
            return
        self._at = start + record.line + record.raw.count(dialect.newline)
        yield record._replace(line=self.lines_before + start + record.line)

    def _lines_from(self, index: int) -> Iterator[bytes]:
        while index < len(self._lines) or self._read_more():
            yield self._lines[index]
            index += 1


def _as_texts(lines: list[bytes], dialect: Dialect) -> list[str]:
    """Each line with its end; or none, where Python's reader would not agree with `records_in`."""
    end = dialect.newline.decode()
    try:
        texts = [line.decode() + end for line in lines]
    except UnicodeDecodeError:
        return []
    return [] if any(map(bytes.endswith, lines, repeat(b"\r\r"))) else texts


def record_pieces(file: DataFile, piece_bytes: int) -> list[Piece]:
    """Pieces that start at a record. A line may lie within a quoted cell, which only a later quote mark shows."""
    starts: list[int] = [0]
    doubtful: list[int] = []
    position = len(file.dialect.bom)
    wanted = position + len(file.dialect.prefix) + piece_bytes
    with suppress(FileFault):  # The last piece will come to it, too.
        for position, lines in streams.placed_lines(streams.whole_piece(file)):
            if position >= wanted:
                doubtful.append(position)
                wanted += piece_bytes
            if doubtful and any(b'"' in line for line in lines):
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

"""Finds the records in the lines of a CSV or TSV file, and the places where a piece can start."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, repeat, tee
from typing import NamedTuple

from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import BATCH_ROWS, MAX_ROW_BYTES, ROW_TOO_LARGE, DataFile, Dialect, Piece

BARE = "bare"  # the variant of a file whose quote marks are all ordinary characters


class Record(NamedTuple):
    line: int
    raw: bytes  # with its line end
    cells: list[str]  # A byte that is not UTF-8 is held as a lone surrogate.
    is_bare: bool  # its quote marks are ordinary characters
    fault: str | None


def records_in(lines: Iterable[bytes], dialect: Dialect, number: int = 1) -> Iterator[Record]:
    """Blank ones too. `number` is the first line's.

    After a record with bad quoting, reading starts again at that record's second line.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    is_bare, width = dialect.variant == BARE, len(dialect.header)
    may_be_bare = dialect.delimiter == "\t" and not is_bare
    behind = iter(lines)
    while True:
        behind, ahead = tee(behind)
        texts = map(bytes.decode, ahead, repeat("utf-8"), repeat("surrogateescape"))
        reader = csv.reader(texts, delimiter=dialect.delimiter, quotechar=None if is_bare else '"', strict=True)
        before, fault = number - 1, None
        try:
            for cells in reader:
                count = before + reader.line_num + 1 - number
                if may_be_bare and (count > 1 or len(cells) < width):
                    behind, taken = tee(behind)
                    if _are_bare_rows(list(islice(taken, count)), cells, width):
                        break
                raw = next(behind) if count == 1 else b"".join(islice(behind, count))
                yield tuple.__new__(Record, (number, raw, cells, is_bare, None))  # Record() is a Python call.
                number += count
            else:
                return
        except csv.Error as error:
            if "field limit" in str(error):
                raise FileFault(ROW_TOO_LARGE) from None
            fault = f"a quote mark is out of place or never closed ({error})"
        line = next(behind)
        cells = line[:-1].removesuffix(b"\r").decode(errors="surrogateescape").split(dialect.delimiter)
        is_text = dialect.delimiter == "\t" or b'"' not in line  # The other error is a CR within a cell.
        yield Record(number, line, cells, is_text and (is_bare or b'"' in line), None if is_text else fault)
        number += 1


def _are_bare_rows(lines: list[bytes], cells: list[str], width: int) -> bool:
    """Many TSV files do not quote at all. Lines that each have every column are rows of their own."""
    are_whole = [line.count(b"\t") == width - 1 for line in lines]
    return width > 1 and are_whole[0] and (len(cells) < width or all(are_whole))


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
                lines = streams.with_ends(block, newline)[: block.count(newline, 0, quote) + BATCH_ROWS]
                line = _first_sure_line(lines, file.dialect)
                if line is not None:
                    starts += [position + sum(map(len, lines[:line]))] if line else doubtful
                doubtful = []
        starts += doubtful
    return streams.pieces_from(file, starts, position)


def _then_raise(lines: list[bytes]) -> Iterator[bytes]:
    """The end of these lines is not the end of the file, and must not be read as such."""
    yield from lines
    raise EOFError


def _first_sure_line(lines: list[bytes], dialect: Dialect) -> int | None:
    """The first of `lines` that starts a record, whether or not they begin within a quoted cell."""
    outside = (record.line - 1 for record in records_in(_then_raise(lines), dialect))
    within = records_in(chain([b'"' + dialect.newline], _then_raise(lines)), dialect)
    try:
        opened = next(within)
        if opened.fault or opened.is_bare:
            return 0
        one, other = next(outside), next(within).line - 2
        while one != other:
            one, other = (next(outside), other) if one < other else (one, next(within).line - 2)
    except EOFError:
        return None
    return one

"""CSV and TSV. Every cell is text: `null` is a word, and `007` keeps its zeros."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, filterfalse, islice
from typing import Any

import numpy as np

from audit.core.errors import AuditError, FileFault
from audit.core.quoting import counted
from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Loading,
    Piece,
    RawBatch,
    ReadOptions,
)
from audit.formats.encoding import is_utf8
from audit.formats.loader_failure import BARE_QUOTES, FAILS
from audit.formats.tables.cells import in_batches
from audit.formats.text.base import TextFormat
from audit.formats.text.delimited_records import BARE, Record, record_pieces, records_in

_DELIMITERS = ",\t;|"
_MOST_TITLE_ROWS = 10
_LONE_HEADERS = frozenset({"text", "sentence", "content", "prompt"})
# What pandas, and so load_dataset, reads as a missing value.
_NULL_WORDS = frozenset({"null", "NULL", "N/A", "n/a", "NA", "#N/A", "None", "NaN", "nan", "<NA>"})
_LONGEST_NULL_WORD = max(map(len, _NULL_WORDS))
_PADDED_NUMBER = re.compile(r"0\d+")


def _never_quotes(lines: list[bytes], dialect: Dialect) -> bool:
    """Whether a TSV file has quote marks that open no cell, and no cell that needed its quotes."""
    records = list(records_in(lines, dialect))
    quoted = (record for record in records if not record.is_bare)
    needs_quotes = any(b'""' in own.raw or re.search("[\t\n\r]", "".join(own.cells)) for own in quoted)
    return any(record.is_bare for record in records) and not needs_quotes


def _overflows(lines: list[bytes], delimiter: str) -> bool:
    """Whether a record has more cells than the first two, at which pandas raises."""
    widths = [len(own.cells) for own in records_in(lines, Dialect(delimiter=delimiter)) if own.raw.strip()]
    return max(widths, default=0) > max(widths[:2], default=0)


def _filled_width(cells: Sequence[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _title_rows(records: list[Record]) -> int:
    """How many records stand above the first that is as wide as the table."""
    if records[0].raw.strip().lower().decode("latin-1") in _LONE_HEADERS:
        return 0
    usual = Counter(len(record.cells) for record in records).most_common(1)[0][0]
    widest = max(_filled_width(record.cells) for record in records)
    for index, record in enumerate(records[:_MOST_TITLE_ROWS]):
        filled = _filled_width(record.cells)
        if filled > 1 and (len(record.cells) >= usual or filled >= widest) and not record.raw.startswith(b"# "):
            return index
    return 0


def _find_header(lines: list[bytes], delimiter: str) -> tuple[float, Record | None]:
    """The header under this delimiter, and the share of the rows below it that have as many cells."""
    filled = (own for own in records_in(lines, Dialect(delimiter=delimiter)) if _filled_width(own.cells))
    records = list(islice(filled, 200))
    if not records:
        return 0.0, None
    index = _title_rows(records)
    header, body = records[index], records[index + 1 :]
    width = _filled_width(header.cells)
    fitting = sum(_filled_width(record.cells) <= len(header.cells) and len(record.cells) >= width for record in body)
    share = fitting / len(body) if body else 1.0
    if width < 2 or (index and (share < 0.8 or not body or max(map(len, header.cells)) > 80)):
        return 0.0, records[0]
    # A header on the first line beats one that needs a title above it.
    return 1 + share - 0.5 * bool(index), header


class _DelimitedBatch(RawBatch):
    risky_starts = "=+-@"  # A spreadsheet runs such a cell as a formula.

    def __init__(self, records: list[Record], dialect: Dialect) -> None:
        filled = [record for record in records if len(record.cells) > 1 or record.raw.strip(b" \r\n")]
        lines, raws, cells, are_bare, faults = zip(*filled, strict=True) if filled else ((), (), (), (), ())
        super().__init__(list(raws), dialect)
        self._records, self.lines = filled, np.array(lines, np.int64)
        self.lines_read = records[-1].line + records[-1].raw.count(dialect.newline) - 1
        is_decodable = all(map(is_utf8, filterfalse(bytes.isascii, raws)))
        if any(faults) or set(map(len, cells)) != {len(dialect.header)} or not is_decodable:
            cells = tuple(self._checked_cells(row) for row in range(self.size))
        self._columns = dict(zip(dialect.header, zip(*cells, strict=True), strict=False))
        del self.parsed  # A scan reads columns. Rows are made only when they are asked for.
        if b'"' in b"".join(compress(raws, are_bare)):
            self.loader_notes.add(BARE_QUOTES)
        for name, column in self._columns.items():
            texts = list(filter(None, column))
            # Hashing long cells is slow. A batch that is full of rows has few.
            short = texts if self.size == BATCH_ROWS else [cell for cell in texts if len(cell) <= _LONGEST_NULL_WORD]
            if words := sorted(_NULL_WORDS.intersection(short)):
                self.loader_notes.add(f"load_dataset turns the word {words[0]} in column {name} into None")
            if all(map(str.isdigit, texts)) and any(map(_PADDED_NUMBER.fullmatch, texts)):
                self.loader_notes.add(f"load_dataset drops the leading zeros in column {name}")

    @cached_property
    def parsed(self) -> list[Row]:  # type: ignore[override]
        rows = enumerate(self._records)
        return [{} if row in self.faults else dict(zip(self._columns, own.cells, strict=False)) for row, own in rows]

    def values(self, column: str, rows: Sequence[int] | None = None) -> list[Any]:
        cells = self._columns.get(column) or [None] * self.size
        return list(cells) if rows is None else [cells[row] for row in rows]

    def column_names(self) -> list[str]:
        return list(self._columns) if self.size > len(self.faults) else []

    def _checked_cells(self, row: int) -> Sequence[str | None]:
        record, width = self._records[row], len(self.dialect.header)
        if record.fault:
            self.faults[row] = record.fault
        elif not _filled_width(record.cells) <= width <= len(record.cells):
            self.faults[row] = f"the row has {counted(len(record.cells), 'cell')} and the header has {width}"
        else:
            streams.decode(self, row, record.raw)
        return [None] * width if row in self.faults else record.cells[:width]

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        _, raw, old_cells, is_bare, _ = self._records[row]
        delimiter = self.dialect.delimiter.encode()
        stored, position = [], 0
        for cell in old_cells:
            quoted = not is_bare and raw.startswith(b'"', position)
            size = len(cell.encode()) + (cell.count('"') + 2 if quoted else 0)
            stored.append(raw[position : position + size])
            position += size + 1
        results = []
        for patch in patches:
            cells = list(stored)
            for column, value in patch.items():
                index = self.dialect.header.index(column)
                data = str(value).encode()
                # Inside a cell that has none around it, a quote mark is text to every reader.
                needs_quotes = data.strip()[:1] in b'"' or any(mark in data for mark in (delimiter, b"\n", b"\r"))
                if not is_bare and (needs_quotes or stored[index].startswith(b'"')):
                    data = b'"' + data.replace(b'"', b'""') + b'"'
                cells[index] = data
            results.append(delimiter.join(cells) + raw[position - 1 :])
        return results


class Csv(TextFormat):
    name = "csv"
    claim = Claim(endings=(".csv",))
    usual_delimiter = ","
    capacity = Capacity(holds_lists=False, holds_only_text=True)
    loading = Loading(builder="csv", goes_by_first_file=True)

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file, head = streams.sniff(file, options)
        newline = file.dialect.newline
        lines = streams.with_ends(head + newline, newline)
        usual = self.usual_delimiter
        candidates = usual + _DELIMITERS.replace(usual, "")
        declared = re.match(rb"sep=([\t -~])[\r\n]", head)
        candidates = declared[1].decode() if declared else candidates
        candidates = _named_delimiter(options.delimiter) if options.delimiter else candidates
        table = [newline, *lines[1:]] if declared else lines
        found = {delimiter: _find_header(table, delimiter) for delimiter in candidates}
        delimiter = max(found, key=lambda candidate: found[candidate][0])
        header = found[delimiter][1]
        if header is None:
            return file
        if header.fault:
            raise FileFault(f"has no readable header: on line {header.line}, {header.fault}. Mend that line.")

        whole_lines = lines[:-1] if len(head) > BATCH_BYTES // 2 else lines
        above = lines[: header.line - 1]
        notes = list(file.loader_notes)
        is_titled = any(line.strip() for line in above)
        raises = (delimiter != usual or is_titled) and _overflows(whole_lines, usual)
        remedy = f", so {FAILS}: pass it" if raises else ": pass load_dataset"
        if delimiter != usual:
            notes.append(f"its cells are separated by {delimiter!r}{remedy} sep={delimiter!r}")
        if is_titled:
            notes.append(f"its header is on line {header.line}{remedy} skiprows={len(above)}")
        prefix = b"".join([*above, header.raw])
        dialect = file.dialect._replace(delimiter=delimiter, header=_names(header.cells), prefix=prefix)
        if delimiter == "\t" and b'"' not in header.raw and _never_quotes(whole_lines[header.line - 1 :], dialect):
            dialect = dialect._replace(variant=BARE)
        return file._replace(dialect=dialect, loader_notes=tuple(notes))

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        is_large = file.size > piece_bytes or file.dialect.compression
        if is_large and streams.is_worth_splitting(file):
            return record_pieces(file, piece_bytes)
        return [streams.whole_piece(file)]

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        dialect = piece.file.dialect
        lines = chain.from_iterable(streams.with_ends(own, dialect.newline) for _, own in streams.line_blocks(piece))
        above = 0 if piece.start else len(streams.with_ends(dialect.prefix, dialect.newline))
        records = records_in(islice(lines, above, None), dialect, above + 1)
        for own in in_batches(records, lambda record: len(record.raw)):
            yield _DelimitedBatch(own, dialect)

    def conversion_note(self, file: DataFile) -> str:
        return "CSV cells are text, so every converted column is text, numbers too."

    def header_hint(self, file: DataFile) -> str:
        line = file.dialect.prefix.count(file.dialect.newline)
        return f"Line {line} was read as the header. If it is a title, remove it."

    def title(self, file: DataFile) -> str:
        return f"{self.name.upper()}, separated by {file.dialect.delimiter!r}"


class Tsv(Csv):
    name = "tsv"
    claim = Claim(endings=(".tsv",))
    usual_delimiter = "\t"
    loading = Csv.loading._replace(builder="tsv")


def _named_delimiter(given: str) -> str:
    delimiter = given.replace("\\t", "\t")
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise AuditError(f"--delimiter takes one ASCII character, not {given!r}.")
    return delimiter


def _names(cells: list[str]) -> tuple[str, ...]:
    """Unnamed and repeated columns get the names that pandas gives them."""
    names: list[str] = []
    for index, cell in enumerate(cells[: _filled_width(cells)]):
        name = cell.encode(errors="surrogateescape").decode(errors="replace")
        name = base = name or f"Unnamed: {index}"
        repeats = 0
        while name in names:
            name = f"{base}.{(repeats := repeats + 1)}"
        names.append(name)
    return tuple(names)

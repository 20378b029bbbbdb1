"""What every format provides: files split into pieces, pieces read as batches, batches written back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, Mask, Ragged, binary_array
from audit.core.errors import FileFault
from audit.core.records import Edits, Row

BATCH_BYTES = 1 << 20
BATCH_ROWS = 4096
MAX_ROW_BYTES = 256 << 20
TINY_BYTES = 32 << 10
TO_THE_END = 2**62
WHOLE = "whole "  # after LATE, before the name of a type whose values could all be integers
LATE = "late "  # before the name of a type that was seen only after a loader has settled on its own
ROW_TOO_LARGE = (
    f"holds a row of more than {MAX_ROW_BYTES >> 20} MiB, the most that is read. "
    "Check the file's format, or split that row."
)


class ReadOptions(NamedTuple):
    sample_by: str = "line"
    field: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    dtype: str | None = None
    eos_id: int | None = None
    model_eos_id: Callable[[], int] | None = None  # asked only when needed, since it may load a tokenizer


# A dataset may have 100,000 files. As tuples, these are several times quicker to copy, compare and pickle.
class Dialect(NamedTuple):
    """How one file is written, as found by looking at its start."""

    compression: str | None = None
    bom: bytes = b""  # as UTF-8
    encoding: str | None = None  # set when the whole stream must be transcoded to UTF-8
    is_guessed: bool = False  # nothing declares that encoding
    is_ascii_so_far: bool = False  # its start did not show its encoding, so reading must watch for another
    newline: bytes = b"\n"
    prefix: bytes = b""  # all that precedes the first row
    variant: str = ""
    header: tuple[str, ...] = ()
    delimiter: str = ","
    dtype: str = ""
    eos_id: int | None = None  # ends every document of a stream of ids
    opening_id: int | None = None  # or starts every one
    signed_ids: bool = False  # a negative id is fed as its absolute value, without loss
    is_one_object: bool = False  # the whole file is one row, and so may not be data at all


class DataFile(NamedTuple):
    path: str
    name: str  # relative to the dataset
    size: int
    stamp: str | None
    format: str
    split: str = "train"
    dialect: Dialect = Dialect()
    loader_notes: tuple[str, ...] = ()  # how datasets.load_dataset would fail on it, or change it
    sides: tuple[DataFile, ...] = ()  # where it stands for several files that are its columns, line for line
    listed_rows: int | None = None  # where its own index counts them, to check the reading against
    is_dominant: bool = False  # so much of the dataset that, as one piece, it would leave workers idle

    @property
    def is_tiny(self) -> bool:
        return self.size <= TINY_BYTES


class Piece(NamedTuple):
    """A part of a file that can be read alone. `start` and `stop` count bytes or rows, as the format likes."""

    file: DataFile
    start: int
    stop: int
    weight: int  # its share of the bytes to read, for progress
    groups: tuple[int, int] = (0, 0)  # the row groups or record batches that it lies in
    position: int = 0  # what else the format needs to begin there, such as a line's number

    @property
    def read_from_the_top(self) -> object:
        """Names the groups that must be decoded from their first row to reach it. None if it can be sought."""
        return (self.file.path, self.groups) if any(self.groups) else None


class Batch(ABC):
    """Some consecutive rows of a piece, with the unreadable ones in their places."""

    risky_starts: str = ""  # characters that a cut should not leave at the start of a cell
    aligned_columns: Sequence[str] = ()  # each says the same as the others, so none is true of a part of another

    def __init__(self, size: int) -> None:
        self.size = size
        self.faults: dict[int, str] = {}
        self.lines: Ints | None = None  # from 1, within the piece; 0 where the line tells nothing
        self.lines_read = 0  # in the piece so far
        self.loader_notes: set[str] = set()

    @abstractmethod
    def values(self, column: str, rows: Sequence[int] | None = None) -> list[Any]:
        """A column's values; None where a row has none. A dotted name reaches into nested columns."""

    @abstractmethod
    def column_names(self) -> list[str]:
        """The top-level columns in this batch. A typed format holds only those that `read` was asked for."""

    @abstractmethod
    def records(self, rows: Sequence[int] | None = None) -> list[Row]:
        """Those rows whole, or every row, with the values exactly as stored."""

    def rewrite(self, edits: Edits) -> pa.RecordBatch:
        """The rows with `edits` applied, in the form that the format's `write` takes."""
        raise NotImplementedError

    def select(self, rows: Sequence[int]) -> pa.RecordBatch:
        """Those rows, untouched, in the form that the format's `write` takes."""
        keep = set(rows)
        return self.rewrite({row: [] for row in range(self.size) if row not in keep})

    def set_aside(self, rows: Sequence[int]) -> pa.RecordBatch:
        """As `select`, for rows that the output will lack. It comes before `rewrite`."""
        return self.select(rows)

    def column_types(self) -> set[tuple[str, str]]:
        """Each column with each type of value in it, for formats that have no schema."""
        return set()

    def may_hold_text(self, column: str) -> bool:
        """False only where the column's type shows that it has none."""
        return True

    def tidy(self, text: str) -> str:
        """`text` as it would read back from this format."""
        return text

    def why_not_written(self, row: int, patches: list[Row]) -> str | None:
        """Why this format cannot hold the row with these changes, each of which makes a row."""
        return None

    def rows(self, columns: Sequence[str], rows: Sequence[int] | None = None) -> list[Row]:
        cells = zip(*(self.values(column, rows) for column in columns), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in cells]

    def id_lists(self, column: str) -> Ragged:
        return ragged_from_lists(column, self.values(column))

    def filled(self, column: str) -> Mask:
        """The rows that have something in the column."""
        return np.array([bool(value) for value in self.values(column)], bool)


def ragged_from_lists(column: str, values: Sequence[Any]) -> Ragged:
    rows, faults = [], {}
    nothing = np.zeros(0, np.int64)
    for index, value in enumerate(values):
        ids = nothing
        if value is not None and (not isinstance(value, list) or value):
            try:
                ids = np.array(value) if isinstance(value, list) else nothing
            except ValueError:
                ids = nothing
            if ids is nothing or ids.ndim != 1 or ids.dtype.kind not in "ib":
                faults[index] = f"{column} is not a flat list of whole numbers"
                ids = nothing
        rows.append(ids)
    return Ragged.of(rows, faults)


def pick(row: Any, column: str) -> Any:
    if not isinstance(row, dict):
        return None
    if column in row:
        return row[column]
    head, dot, rest = column.partition(".")
    return pick(row.get(head), rest) if dot else None


def patched(row: Row, patch: Row) -> Row:
    result = dict(row)
    for column, value in patch.items():
        head, dot, rest = column.partition(".")
        if column in row or not dot:
            result[column] = value
        else:
            result[head] = patched(result[head], {rest: value})
    return result


class RowBatch(Batch):
    """Rows that are Python dicts."""

    def __init__(self, rows: list[Row]) -> None:
        super().__init__(len(rows))
        self.parsed = rows

    def values(self, column: str, rows: Sequence[int] | None = None) -> list[Any]:
        chosen = self.parsed if rows is None else [self.parsed[row] for row in rows]
        if "." in column:
            return [pick(row, column) for row in chosen]
        return [row.get(column) for row in chosen]

    def column_names(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.parsed)))

    def records(self, rows: Sequence[int] | None = None) -> list[Row]:
        return self.parsed if rows is None else [self.parsed[row] for row in rows]


class RawBatch(RowBatch):
    """Parsed rows beside their bytes, so that an untouched row is written back exactly."""

    def __init__(self, raws: list[bytes], dialect: Dialect) -> None:
        super().__init__([])
        self.size = len(raws)
        self.raws = raws
        self.dialect = dialect

    @abstractmethod
    def edited(self, row: int, patches: list[Row]) -> list[bytes]: ...

    def rewrite(self, edits: Edits) -> pa.RecordBatch:
        raws: list[bytes] = []
        done = 0
        for row in sorted(edits):
            raws += self.raws[done:row]
            raws += self.edited(row, edits[row]) if edits[row] else []
            done = row + 1
        return raw_batch(raws + self.raws[done:])


def raw_batch(raws: Sequence[bytes]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([binary_array(raws)], ["raw"])


class Claim(NamedTuple):
    """Which files have a format, for whoever sorts a dataset's files."""

    endings: tuple[str, ...] = ()  # in lower case, with the dot
    signatures: tuple[bytes, ...] = ()  # first bytes, for a named file whose ending says nothing
    is_prose: bool = False  # whether such a file may be mere notes, where tables lie beside it
    is_auxiliary: bool = False  # whether such a file holds no examples of its own, where any other data lies beside it


class Capacity(NamedTuple):
    """What a format can hold, for a fix that writes it."""

    holds_lists: bool = True  # whether it can store any columns of ids
    rewrites_labels: bool = True  # whether a fix can give a row another label
    is_arrow: bool = False  # whether its batches are typed Arrow columns, and not each row's bytes
    holds_only_text: bool = False  # whether a number in it is read as text
    written_variant: str = ""  # of a file that is converted to this format


class Loading(NamedTuple):
    """How `datasets.load_dataset` fares with a format."""

    builder: str | None = None  # that reads it, where that has another name than the format
    accepts_empty: bool = False  # whether it passes over a file with no rows
    goes_by_first_file: bool = False  # whether it fails on a column that the first file lacks
    changes_in: Callable[[Any], list[str]] | None = None  # how it would change a batch of the first rows


class Format(ABC):
    """One kind of file, and how it is read, split and written."""

    name: str
    claim = Claim()
    capacity = Capacity()
    loading = Loading()

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        """Fills in the file's dialect. It may also find that the file has another format."""
        return file

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return [Piece(file, 0, TO_THE_END, file.size)]

    @abstractmethod
    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        """Batches with at least `columns`, or with every column for None. Raises FileFault."""

    @abstractmethod
    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        """Writes rewritten batches in the manner of `file`, and returns the paths of the data files made."""

    def sample(self, piece: Piece) -> Batch | None:
        """The first rows, to detect columns from."""
        return next((batch for batch in self.read(piece, None) if batch.size > len(batch.faults)), None)

    def conversion_note(self, file: DataFile) -> str | None:
        """What is lost when this file is converted to another format."""
        return None

    def header_hint(self, file: DataFile) -> str | None:
        """What to check in the file when its columns suggest no shape."""
        return None

    @abstractmethod
    def describe(self, file: DataFile) -> str:
        """The format in words, for the report."""


class Disguised(Format):
    """A format whose files may be named like those of another."""

    hides_in: tuple[str, ...]  # the names of those formats

    @abstractmethod
    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        """Whether a file that is named like one of `hides_in` has this format."""


class Indexed(Format):
    """A format whose data files have an index beside them."""

    @abstractmethod
    def indexed_by(self, name: str, path: str) -> list[str]:
        """The names of the data files that this file is the index of. Empty for any other. Raises FileFault."""

    def indexes(self, path: str) -> list[str]:
        """The index files that belong to the data file at `path` alone."""
        return []

    def finish(self, names: list[str], source: str, folder: str) -> None:
        """Writes an index of several files, when all of `names` from `source` are in `folder`."""
        return

    def file_called(self, path: str) -> str | None:
        """The data file that a trainer means by `path`, where that is not the file's own name."""
        return None

    def original_of(self, name: str) -> str | None:
        """The file that this one is a mere copy of, if both are there."""
        return None


def even_ranges(total: int, count: int) -> list[tuple[int, int]]:
    count = max(1, min(count, total))
    return [(total * index // count, total * (index + 1) // count) for index in range(count)]


def byte_pieces(file: DataFile, piece_bytes: int) -> list[Piece]:
    ranges = even_ranges(file.size, round(file.size / piece_bytes))
    return [Piece(file, start, stop, stop - start) for start, stop in ranges]


def row_pieces(file: DataFile, rows: int, piece_bytes: int) -> list[Piece]:
    """For a file in which any row can be sought."""
    file = file._replace(listed_rows=rows)
    ranges = even_ranges(rows, file.size // piece_bytes) if rows else []
    return [Piece(file, start, stop, file.size * (stop - start) // rows) for start, stop in ranges]


def corrupt(what: str, error: object) -> FileFault:
    cause = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
    return FileFault(f"is corrupt or cut short, and not whole {what} ({cause}). Download or export it again.")

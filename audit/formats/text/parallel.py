"""Text files that are, line for line, the columns of one table: `train.en` and `train.de`, or texts and labels."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, zip_longest

import numpy as np
import pyarrow as pa

from audit.core.errors import FileFault, Refusal
from audit.core.quoting import counted, listed, shell_command
from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import (
    BATCH_BYTES,
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Format,
    Loading,
    Piece,
    RawBatch,
    ReadOptions,
)
from audit.formats.tables.cells import in_batches
from audit.formats.text.plain_text import PlainText

LABEL_COLUMN = "label"


def table_of(sides: Sequence[DataFile], columns: Sequence[str]) -> DataFile:
    """One data file that stands for them all. It goes by the name of the first."""
    size, dialect = sum(side.size for side in sides), Dialect(header=tuple(columns))
    return sides[0]._replace(format=ParallelText.name, size=size, dialect=dialect, sides=tuple(sides))


def side_paths(file: DataFile, path: str) -> list[str]:
    """Where each side lies, when the first is at `path`."""
    if path == file.sides[0].path:
        return [side.path for side in file.sides]
    return [path.removesuffix(file.sides[0].name) + side.name for side in file.sides]


@contextmanager
def _faults_of(side: DataFile, file: DataFile) -> Iterator[None]:
    """A fault is reported under the first side's name, so it must say when it is another's."""
    try:
        yield
    except FileFault as fault:
        if side.path == file.path:
            raise
        raise FileFault(f"goes with {side.name}, which {fault}") from fault


def _lines(side: DataFile, file: DataFile) -> Iterator[bytes]:
    with _faults_of(side, file):
        for line in streams.lines_of(side):
            if b"\n" in line:
                raise FileFault("ends some lines with CR and some with LF. Save it with one kind of line end.")
            yield line


def _joined_lines(file: DataFile) -> Iterator[bytes]:
    """The sides' lines for each row, with LF between them. A side may end in blank lines that the others lack."""
    for lines in zip_longest(*(_lines(side, file) for side in file.sides)):
        if None not in lines:
            yield b"\n".join(lines)
        elif any(line and line.strip() for line in lines):
            raise _out_of_step(file)


def _out_of_step(file: DataFile) -> FileFault:
    counts = {side.name: sum(1 for _ in _lines(side, file)) for side in file.sides}
    first = counts[file.sides[0].name]
    other = max(counts, key=lambda name: abs(counts[name] - first))
    return FileFault(
        f"has {counted(first, 'line')} and {other} has {counts[other]:,}, though they are named as a pair, so no line "
        "can be matched to its partner. Restore the missing lines; or if they are no pair, rename one."
    )


class _ParallelBatch(RawBatch):
    def __init__(self, raws: list[bytes], file: DataFile, lines_before: int) -> None:
        super().__init__(raws, file.dialect)
        self._sides = dict(zip(file.dialect.header, file.sides, strict=True))
        self.aligned_columns = [column for column in self._sides if column != LABEL_COLUMN]
        self.lines_read = lines_before + len(raws)
        self.lines = np.arange(lines_before, self.lines_read, dtype=np.int64) + 1
        self.parsed = [self._cells(row, raw) for row, raw in enumerate(raws)]

    def _cells(self, row: int, raw: bytes) -> Row:
        try:
            cells = dict(zip(self._sides, map(self.tidy, raw.decode().split("\n")), strict=True))
        except UnicodeDecodeError as error:
            *before, start = raw[: error.start].split(b"\n")
            side = list(self._sides.values())[len(before)]
            self.faults[row] = (
                f"in {side.name}, the byte at offset {len(start)} is not {side.dialect.encoding or 'UTF-8'}; "
                "if the whole file has another encoding, name it with --encoding"
            )
            return {}
        if LABEL_COLUMN in cells:
            cells[LABEL_COLUMN] = cells[LABEL_COLUMN].strip()
        return cells

    def tidy(self, text: str) -> str:
        return "" if text.isspace() else text.rstrip("\r")

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        raws = []
        for patch in patches:
            lines = dict(zip(self._sides, self.raws[row].split(b"\n"), strict=True))
            for column, value in patch.items():
                if "\n" in str(value):
                    raise Refusal(f"{self._sides[column].name} cannot hold a line break. Pass --format jsonl.")
                lines[column] = str(value).encode() + (b"\r" if lines[column].endswith(b"\r") else b"")
            raws.append(b"\n".join(lines.values()))
        return raws


class ParallelText(Format):
    """It is one piece, since a piece that starts part way in one side would not know its place in the others."""

    name = "parallel-text"
    claim = Claim(is_prose=True)
    capacity = Capacity(holds_lists=False)
    loading = Loading(builder="text")

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        if len(set(file.dialect.header)) < len(file.sides):
            names = listed(side.name for side in file.sides)
            raise FileFault(f"has two files for one column, among {names}. Leave one out with --exclude.")
        sides = []
        for side in file.sides:
            with _faults_of(side, file):
                sides.append(PlainText().probe(side, options))
        # Saved work must not outlive a change to any side, or to how it is read.
        stamps = [(side.name, side.stamp, side.dialect) for side in sides]
        stamp = ascii(stamps) if all(side.stamp for side in sides) else None
        notes = tuple(f"as for {side.name}, {note}" for side in sides for note in side.loader_notes)
        return file._replace(sides=tuple(sides), stamp=stamp, loader_notes=notes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        lines_before = 0
        for raws in in_batches(_joined_lines(piece.file), len):
            yield _ParallelBatch(raws, piece.file, lines_before)
            lines_before += len(raws)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        paths = side_paths(file, target)
        with ExitStack() as stack:  # The rows pass only once, and the sides are written one after another.
            spools = [stack.enter_context(tempfile.TemporaryFile(prefix="audit-")) for _ in file.sides]
            for raw in chain.from_iterable(streams.raws_of(batches)):
                for spool, line in zip(spools, raw.split(b"\n"), strict=True):
                    spool.write(line + b"\n")
            for side, spool, path in zip(file.sides, spools, paths, strict=True):
                spool.seek(0)
                runs = iter(partial(spool.readlines, BATCH_BYTES), [])
                blocks = (b"".join(lines).replace(b"\n", side.dialect.newline) for lines in runs)
                streams.write_blocks(side.dialect, blocks, path)
        return paths

    def header_hint(self, file: DataFile) -> str:
        source, target = file.dialect.header[:2]
        flags = shell_command(["--column", f"source={source}", "--column", f"target={target}"])
        return f"Each of these files is a column. For a source and its target, add {flags}"

    def describe(self, file: DataFile) -> str:
        return f"parallel text, with the columns {listed(file.dialect.header)}"

"""Text and Markdown, with a line, a paragraph or the whole file as the example."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from audit.core.errors import FileFault
from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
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
from audit.formats.tables.cells import BlockReader, check_row_size
from audit.formats.text.base import TextFormat

_SPACE = " \t\r\n\x0b\x0c"


def _without_blank_lines(text: str) -> str:
    """`text` from the start of its first line that is not blank to the end of its last."""
    first, last = len(text) - len(text.lstrip(_SPACE)), len(text.rstrip(_SPACE))
    end = text.find("\n", last)
    return text[text.rfind("\n", 0, first) + 1 : end if end >= 0 else None] if last else ""


class _TextBatch(RawBatch):
    """A row's bytes include the blank lines around it, so the file's layout survives a rewrite."""

    def __init__(self, raws: list[bytes], lines: list[int], dialect: Dialect, lines_read: int) -> None:
        super().__init__(raws, dialect)
        self.lines, self.lines_read = np.array(lines, np.int64), lines_read
        self._whole = dialect.variant == "file"
        for row, raw in enumerate(raws):
            text = (streams.decode(self, row, raw) or "").replace(self._newline(raw), "\n")
            self.parsed.append({"text": self.tidy(text)})

        if dialect.variant == "line" and any(raw.count(dialect.newline) > 1 for raw in raws):
            self.loader_notes.add("it has blank lines, which load_dataset turns into empty examples")

    def _newline(self, raw: bytes) -> str:
        return "\r\n" if b"\r\n" in raw else self.dialect.newline.decode()

    def tidy(self, text: str) -> str:
        return text if self._whole else _without_blank_lines(text)

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        raw = self.raws[row]
        newline = self._newline(raw)
        texts = [patch["text"] for patch in patches]
        if not self._whole:
            before, _, after = raw.decode().replace(newline, "\n").partition(self.parsed[row]["text"])
            gap = "\n\n" if self.dialect.variant == "paragraph" else "\n"
            texts = [before + gap.join(texts) + after]
        return [text.replace("\n", newline).encode() for text in texts]


class PlainText(TextFormat):
    name = "text"
    claim = Claim(endings=(".txt", ".text", ".md", ".markdown"), is_prose=True)
    capacity = Capacity(holds_lists=False)
    loading = Loading(builder="text")

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file, head = streams.sniff(file, options)
        if b"\0" in head[:4096]:
            raise FileFault("holds NUL bytes, so it is not text. Check its format, or name its --encoding.")
        notes = file.loader_notes
        if file.dialect.bom and not file.dialect.encoding:
            notes += ("load_dataset keeps its byte order mark in the first row: pass it encoding='utf-8-sig'",)
        return file._replace(dialect=file.dialect._replace(variant=options.sample_by), loader_notes=notes)

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return streams.line_pieces(file, piece_bytes) if file.dialect.variant == "line" else [streams.whole_piece(file)]

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        dialect = piece.file.dialect
        if dialect.variant == "file":
            content = BlockReader(streams.read_blocks(piece.file)).read(MAX_ROW_BYTES + 1)
            check_row_size(len(content))
            yield _TextBatch([content], [1], dialect, 0)
            streams.tell_stretch(piece.file, len(dialect.bom), len(dialect.bom) + len(content), is_the_end=True)
            return
        raws: list[bytes] = []
        starts: list[int] = []
        current: list[bytes] = []
        started = after_blank = False
        number = size = 0
        for number, line in enumerate(chain.from_iterable(streams.read_lines(piece)), 1):
            blank = not line.strip()
            if not blank and started and (after_blank or dialect.variant == "line"):
                raws.append(dialect.newline.join([*current, b""]))
                current, started = [], False
                if size >= BATCH_BYTES or len(raws) == BATCH_ROWS:
                    yield _TextBatch(raws, starts, dialect, number - 1)
                    raws, starts, size = [], [], 0
            if not blank and not started:
                starts.append(number)
                started = True
            current.append(line)
            after_blank = blank
            if (size := size + len(line) + 1) > MAX_ROW_BYTES + BATCH_BYTES:
                raise FileFault(ROW_TOO_LARGE)
        if started:
            raws.append(dialect.newline.join([*current, b""]))
        yield _TextBatch(raws, starts, dialect, number)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        if file.dialect.variant != "file":
            return super().write(file, batches, target)
        texts = list(chain.from_iterable(streams.raws_of(batches)))
        ending = re.search(r"(\.[^./]+)?(\.(gz|gzip|zst|zstd|bz2|xz))?$", target)
        stem, suffix = (target[: ending.start()], ending[0]) if ending else (target, "")
        paths = [f"{stem}.part-{n:06}{suffix}" for n in range(len(texts))] if len(texts) > 1 else [target]
        for path, text in zip(paths, texts, strict=True):
            streams.write_blocks(file.dialect, [text], path)
        return paths

    def title(self, file: DataFile) -> str:
        return f"text, one {file.dialect.variant} an example"

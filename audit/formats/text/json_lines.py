"""JSON Lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from audit.core.arrays import offsets_of
from audit.formats import streams
from audit.formats.base import Batch, Claim, DataFile, Loading, Piece, ReadOptions
from audit.formats.text.base import TextFormat
from audit.formats.text.json_document import JsonDocument
from audit.formats.text.json_rows import JsonBatch, date_notes

_LOADER_SAMPLE_BYTES = 10 << 20  # load_dataset fixes a file's columns from this much of it.
_LOADER_LINE_BYTES = 1_000_000
_LONG_LINE_NOTE = "it has a line of more than 1 MB, on which load_dataset fails with pyarrow 27: store it as Parquet"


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

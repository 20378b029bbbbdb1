"""JSON Lines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from audit.formats import streams
from audit.formats.base import Batch, DataFile, Format, Piece, ReadOptions
from audit.formats.json_document import JsonDocument
from audit.formats.json_rows import JsonBatch, date_notes


class JsonLines(Format):
    name = "jsonl"
    endings: tuple[str, ...] = (".jsonl", ".ndjson", ".jsonlines", ".jl")
    loader: str | None = "json"
    loads_when_empty = True
    loads_by_first_file = True

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        return JsonDocument().probe(file, options)

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return streams.line_pieces(file, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        lines_read = 0
        for lines in streams.read_lines(piece):
            numbers = np.arange(lines_read + 1, lines_read + len(lines) + 1)
            lines_read += len(lines)
            if not all(lines) or any(map(bytes.isspace, lines)):
                filled = [index for index, line in enumerate(lines) if line.strip()]
                lines, numbers = [lines[index] for index in filled], numbers[filled]
            batch = JsonBatch(lines, piece.file.dialect)
            batch.lines, batch.lines_read = numbers, lines_read
            yield batch

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        streams.write_lines(file.dialect, batches, target)
        return [target]

    def loader_notes(self, sample: Batch) -> list[str]:
        return date_notes(sample)

    def describe(self, file: DataFile) -> str:
        return "JSON Lines"

"""A text file whose labels are in a file beside it, line for line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from audit.core import storage
from audit.formats import streams
from audit.formats.base import (
    Batch,
    Capacity,
    DataFile,
    Format,
    Loading,
    Piece,
    RawBatch,
    ReadOptions,
)
from audit.formats.text.plain_text import PlainText


class LabelledText(PlainText):
    """Only the text is written here. A fix keeps the labels in step as it does any sibling."""

    name = "labelled-text"
    claim = PlainText.claim._replace(endings=())
    capacity = Capacity(holds_lists=False, rewrites_labels=False)
    loading = Loading(builder="text")

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file = super().probe(file, options)
        if options.sample_by != "line" or file.labels_path is None:
            return file._replace(format=PlainText.name, labels_path=None)
        # Saved work must not outlive a change to either file.
        stamp = storage.stat(file.labels_path).stamp
        return file._replace(stamp=file.stamp and stamp and f"{file.stamp} {stamp}")

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        """A piece that starts part way would not know its line."""
        return Format.split(self, file, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        labels = enumerate(_lines(piece.file.labels_path or ""), 1)
        for batch in super().read(piece, columns):
            assert isinstance(batch, RawBatch) and batch.lines is not None
            for row, line in zip(batch.parsed, batch.lines.tolist(), strict=True):
                row["label"] = next((label for number, label in labels if number == line), None)
            yield batch

    def describe(self, file: DataFile) -> str:
        return f"text, one line an example, with the labels in {storage.basename(file.labels_path or '')}"


def _lines(path: str) -> Iterator[str]:
    file, _ = streams.sniff(DataFile(path, path, storage.stat(path).size, None, PlainText.name), ReadOptions())
    lines = chain.from_iterable(streams.read_lines(Piece(file, 0, file.size, 0)))
    return (line.decode(errors="replace").strip() for line in lines)

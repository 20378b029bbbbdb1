"""What the text formats share. They read through `streams`, which shows how much of a file was read."""

from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from audit.formats import streams
from audit.formats.base import DataFile, Format, ReadOptions


class TextFormat(Format):
    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        return streams.sniff(file, options)[0]

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        """For rows whose bytes include their line ends."""
        blocks = map(b"".join, streams.raws_of(batches))
        streams.write_blocks(file.dialect, chain([file.dialect.prefix], blocks), target)
        return [target]

    def title(self, file: DataFile) -> str:
        """The format in words, whatever the encoding."""
        return self.name

    def describe(self, file: DataFile) -> str:
        return f"{self.title(file)}, in {file.dialect.encoding}" if file.dialect.encoding else self.title(file)

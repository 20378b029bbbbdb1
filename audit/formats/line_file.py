"""Reads any file as lines, to see how many it has and what they are like."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from audit.core import storage
from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import DataFile, ReadOptions

_SAMPLE_LINES = 200
_LARGEST_JSON_BYTES = 256 << 20
_ONE_VALUE = re.compile(rb"\S{0,40}")
_TWO_NUMBERS = re.compile(rb"\d[-:, \t]+\d")
_TABLE = re.compile(r".*\.[ct]sv(\.\w+)?", re.IGNORECASE)


class LineCounts(NamedTuple):
    all: int = 0
    filled: int = 0
    last_filled: int = 0  # The blank lines after it may be empty entries, or none.


class LineFile:
    def __init__(self, path: str, name: str) -> None:
        self.path, self.name = path, name

    @cached_property
    def text(self) -> DataFile | None:
        """The file with its encoding and line ending, or None if it is not text."""
        try:
            stored = DataFile(self.path, self.name, storage.stat(self.path).size, None, "")
            # Lines are only counted and copied, so no encoding need be guessed unless its line ends are wide.
            file, head = streams.sniff(stored, ReadOptions(encoding="utf-8"))
            if b"\0" in head[:4096]:
                file, head = streams.sniff(stored, ReadOptions())
        except (FileFault, OSError):
            return None
        return None if b"\0" in head[:4096] else file

    def lines(self) -> Iterator[bytes]:
        if self.text:
            yield from streams.lines_of(self.text)

    @cached_property
    def sample(self) -> list[bytes]:
        try:
            return [line.strip() for line in islice(self.lines(), _SAMPLE_LINES)]
        except FileFault:
            return []

    @cached_property
    def counts(self) -> LineCounts:
        """All zero for a file that cannot be read to its end."""
        number = filled = last_filled = 0
        try:
            for number, line in enumerate(self.lines(), 1):
                if line.strip():
                    filled, last_filled = filled + 1, number
        except FileFault:
            return LineCounts()
        return LineCounts(number, filled, last_filled)

    def goes_on_past(self, count: int) -> bool:
        """Without reading it all, since a file that merely lies beside the data may be huge."""
        try:
            return any(line.strip() for line in islice(self.lines(), count, count + _SAMPLE_LINES))
        except FileFault:
            return False

    def is_as_long_as(self, other: LineFile) -> bool:
        return 0 < max(self.counts.last_filled, other.counts.last_filled) <= min(self.counts.all, other.counts.all)

    def header_for(self, rows: int) -> int | None:
        """How many lines come before the first entry, if it has an entry for each of so many rows."""
        if not self.counts.filled:
            return None
        first, *rest = self.sample or [b""]
        may_have_one = _TABLE.fullmatch(self.name) or (first.isalpha() and all(line[-1:].isdigit() for line in rest))
        headers = (0, 1) if may_have_one else (0,)
        return next((size for size in headers if self.counts.last_filled <= size + rows <= self.counts.all), None)

    @cached_property
    def array_length(self) -> int | None:
        """The length of the array that a NumPy or JSON file holds."""
        try:
            start = storage.read_bytes(self.path, 16)
            if start.startswith(np.lib.format.MAGIC_PREFIX):
                shape = re.search(rb"'shape': \((\d+)", storage.read_bytes(self.path, 4096))
                return int(shape[1]) if shape else None
            if start.lstrip().startswith(b"[") and storage.stat(self.path).size <= _LARGEST_JSON_BYTES:
                return len(json.loads(storage.read_bytes(self.path)))
        except (OSError, ValueError, RecursionError):
            pass
        return None

    @property
    def holds_labels(self) -> bool:
        """Whether each line is one short value, or one of a few names: something that says nothing of positions."""
        lines = self.sample
        if not lines or any(map(_TWO_NUMBERS.search, lines)):
            return False
        are_few_names = len(set(lines)) * 2 <= len(lines) and max(len(line.split()) for line in lines) <= 3
        return are_few_names or all(map(_ONE_VALUE.fullmatch, lines))

    def runs_parallel_to(self, other: LineFile) -> bool:
        """Whether long lines stand beside long lines, as a translation's or a row of tags do."""
        size = min(len(self.sample), len(other.sample))
        if size < 2 or self.sample[:size] == other.sample[:size]:
            return False
        mine, theirs = (np.array([len(line.split()) for line in file.sample[:size]]) for file in (self, other))
        if mine.std() == 0 or theirs.std() == 0:
            return False
        return bool((mine == theirs).all() or (size >= 8 and np.corrcoef(mine, theirs)[0, 1] > 0.7))

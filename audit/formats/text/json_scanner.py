"""Finds the values in a stream of JSON without parsing them."""

import json

import numpy as np

from audit.core.arrays import Ints
from audit.core.errors import FileFault
from audit.formats import streams
from audit.formats.base import MAX_ROW_BYTES, TO_THE_END, DataFile
from audit.formats.tables.cells import check_row_size
from audit.formats.text.json_rows import MAX_DEPTH, skip_space, value_end

_QUOTE, _BACKSLASH, _NEWLINE, _OPEN, _CLOSE = b'"\\\n{}'
_NONE = np.zeros(0, np.int64)


def _container_spans(data: bytes) -> tuple[Ints, Ints]:
    """Where the outermost objects and arrays start and end, up to the first thing that is out of place."""
    codes = np.frombuffer(data, np.uint8)
    folded = codes | 0x20  # A square bracket and its curly one differ in this bit alone.
    marks = np.flatnonzero((codes == _QUOTE) | (folded == _OPEN) | (folded == _CLOSE))
    is_quote = codes[marks] == _QUOTE
    escaped = np.zeros(len(marks), bool)
    behind = np.flatnonzero(is_quote & (codes[marks - 1] == _BACKSLASH) & (marks > 0))
    escaped[behind] = True
    # After an even number of backslashes, a quote mark is not escaped.
    for mark in behind[codes[marks[behind] - 2] == _BACKSLASH].tolist():
        start = end = int(marks[mark])
        while data[start - 1] == _BACKSLASH:
            start -= 1
        escaped[mark] = (end - start) % 2
    outside = np.cumsum(is_quote & ~escaped) % 2 == 0
    steps = np.where(folded[marks] == _OPEN, 1, -1) * (outside & ~is_quote)
    depths = np.cumsum(steps)
    sound = np.logical_and.accumulate((depths >= 0) & (depths <= MAX_DEPTH) & ~(escaped & outside))
    ends = marks[sound & (steps < 0) & (depths == 0)] + 1
    return marks[(steps > 0) & (depths == 1)][: len(ends)], ends


class Scanner:
    """Walks a stream value by value, holding only the value that it is at."""

    def __init__(self, file: DataFile, start: int = 0, stop: int = TO_THE_END, line: int = 1) -> None:
        self._blocks = streams.read_blocks(file, start, stop)
        self._data = b""
        self._position = 0
        self._is_fresh = False  # whether `whole_rows` has yet to look at the data
        self._stop = stop
        self.offset = start or len(file.dialect.bom)
        self.line = line

    def _fill(self) -> bool:
        parts = [self._data[self._position :]]
        check_row_size(len(parts[0]))
        # Doubling keeps the rescans of a long value in proportion to its length.
        wanted = min(len(parts[0]), MAX_ROW_BYTES - len(parts[0]))
        for block in self._blocks:
            parts.append(block)
            if (wanted := wanted - len(block)) < 0:
                break
        self._data, self._position = b"".join(parts), 0
        self._is_fresh = True
        return any(parts[1:])

    def _take(self, stop: int) -> bytes:
        taken, self._position = self._data[self._position : stop], stop
        self.offset += len(taken)
        self.line += taken.count(b"\n")
        return taken

    def peek(self) -> bytes:
        """The next byte that is not a space; empty at the end."""
        while True:
            self._take(skip_space(self._data, self._position))
            if self._position < len(self._data) or not self._fill():
                return self._data[self._position : self._position + 1]

    def accept(self, mark: bytes) -> bool:
        return self.peek() == mark and bool(self._take(self._position + 1))

    def expect(self, mark: bytes) -> None:
        if not self.accept(mark):
            raise self.fault(f"expected {mark.decode()}")

    def fault(self, cause: str) -> FileFault:
        cause = cause if self.peek() else "the file ends early"
        return FileFault(f"is not whole JSON at line {self.line:,}: {cause}. Mend it there, or export it again.")

    def value(self) -> bytes:
        if not self.peek():
            raise self.fault("")
        while True:
            try:
                stop = value_end(self._data, self._position)
            except RecursionError:
                raise self.fault(f"nested more than {MAX_DEPTH:,} levels deep") from None
            if stop == self._position:
                raise self.fault("expected a value")
            if stop is not None and stop < len(self._data):
                return self._take(stop)
            if not self._fill():
                if stop is None:
                    raise self.fault("the value that starts here never ends")
                return self._take(len(self._data))

    def _rows_ahead(self) -> tuple[bytes, Ints, Ints]:
        """The data from here on, and where its whole rows start and end. Each block is searched only once."""
        is_fresh, self._is_fresh = self._is_fresh, False
        is_at_a_row = is_fresh and self._data[self._position : self._position + 1] == b"{"
        data = self._data[self._position : self._position + self._stop - self.offset] if is_at_a_row else b""
        starts, ends = _container_spans(data) if data else (_NONE, _NONE)
        return data, starts, ends

    def skip_rows(self) -> None:
        """Passes what `whole_rows` would give, without looking between the rows."""
        _, starts, _ = self._rows_ahead()
        if len(starts):
            self._take(self._position + int(starts[-1]))

    def whole_rows(self) -> tuple[list[int], list[bytes]]:
        """The lines and bytes of the next rows of an array, all at once. It leaves the last row, and any doubt."""
        data, *sides = self._rows_ahead()
        starts, ends = (side.tolist() for side in sides)
        gaps = [data[end:start] for end, start in zip(ends, starts[1:], strict=False)]
        odd = {gap for gap in set(gaps) if gap.strip(b" \t\r\n") != b","}
        count = next(index for index, gap in enumerate(gaps) if gap in odd) if odd else len(gaps)
        if not count:
            return [], []
        newlines = np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE)
        lines = (self.line + np.searchsorted(newlines, starts[:count])).tolist()
        self._take(self._position + starts[count])
        return lines, [data[start:end] for start, end in zip(starts[:count], ends, strict=False)]

    def key(self) -> str:
        try:
            key = str(json.loads(self.value().decode(errors="replace")))
        except (ValueError, RecursionError):
            raise self.fault("expected a key") from None
        self.expect(b":")
        return key

    def opens_rows(self) -> bool:
        """Whether an array of objects comes next."""
        if self.peek() != b"[":
            return False
        if len(self._data) - self._position < 4096:
            self._fill()
        first = skip_space(self._data, self._position + 1)
        return self._data[first : first + 1] == b"{"

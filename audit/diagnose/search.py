"""One pass over a log of any size, in bounded memory.

Patterns run in Polars, on many lines at a time. Its regular expressions take linear time whatever a log holds.
"""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from audit.core.quoting import printable, shortened
from audit.formats import encoding

_BATCH_CHARACTERS = 4_000_000
_BATCH_LINES = 50_000
_LINE_END_CHARACTERS = 500_000
_CONTEXT_LINES = 600
_CONTEXT_WIDTH = 1_000
_UNSEEN = r"\x1b\[[0-9;]*[A-Za-z]|\ufeff"  # colours, and byte order marks
_GROUP_NAME = re.compile(r"\(\?P<\w+>")
# Notebooks and rich print the code around each frame, which did not run. Only the line with an arrow did.
NEARBY_CODE = r"^(?:\[rank[0-9]+\]:)?(?:[ │]+[0-9]+ +│| +[0-9]+    )"
_QUOTED_CODE = NEARBY_CODE + r"|^(?:\[rank[0-9]+\]:)?[ │❱>0-9-]+(?:raise|assert) "


@dataclass(frozen=True)
class Hit:
    line: int
    evidence: str
    groups: Mapping[str, str]
    context: pl.Series  # the lines that lead up to this one, and itself

    def context_lines(self) -> list[str]:
        return self.context.str.slice(-_CONTEXT_WIDTH).to_list()


def log_lines(stream: io.BufferedReader) -> Iterable[str]:
    """Of an endless line, such as a progress bar that redraws itself, only the two ends are kept."""
    name = encoding.declared(stream.peek(), None)  # PowerShell redirects output as UTF-16.
    text = io.TextIOWrapper(stream, name or encoding.UTF8, "replace", newline="\n")
    while line := text.readline(_LINE_END_CHARACTERS):
        if len(line) == _LINE_END_CHARACTERS and not line.endswith("\n"):
            line += _end_of_line(text)
        yield line


def _end_of_line(text: io.TextIOWrapper) -> str:
    previous = last = ""
    while not last.endswith("\n") and (piece := text.readline(_LINE_END_CHARACTERS)):
        previous, last = last, piece
    return previous + last


def batches(lines: Iterable[str]) -> Iterator[pl.Series]:
    """The lines, without colours and line ends."""
    batch: list[str] = []
    size = 0
    for line in lines:
        batch.append(line)
        size += len(line)
        if size > _BATCH_CHARACTERS or len(batch) == _BATCH_LINES:
            yield _plain(batch)
            batch, size = [], 0
    if batch:
        yield _plain(batch)


def _plain(batch: list[str]) -> pl.Series:
    return pl.Series(batch, dtype=pl.String).str.replace_all(_UNSEEN, "").str.strip_chars_end()


def hit_at(lines: pl.Series, index: int, number: int, pattern: str) -> Hit:
    line = lines.slice(index, 1)
    groups = line.str.extract_groups(pattern).item() if _GROUP_NAME.search(pattern) else {}
    rest = line.str.extract(f"(?s:{pattern}).*", 0).item()
    # What stands before a carriage return was overwritten on the user's screen.
    lead = line.item().removesuffix(rest).rpartition("\r")[2][-80:]
    evidence = printable(shortened((lead + rest).strip(), 240))
    first = max(0, index - _CONTEXT_LINES)
    named = {name: value for name, value in groups.items() if value is not None}
    return Hit(number, evidence, named, lines.slice(first, index + 1 - first))


class Search:
    """Keeps the first few hits of each pattern. A pattern that has its share is no longer looked for."""

    def __init__(self, wanted: Mapping[str, int]) -> None:
        self.hits: dict[str, list[Hit]] = {pattern: [] for pattern in wanted}
        self.lines_read = 0
        self._wanted = wanted
        self._recent = pl.Series(dtype=pl.String)

    def read(self, batch: pl.Series) -> None:
        missing = {pattern: self._wanted[pattern] - len(hits) for pattern, hits in self.hits.items()}
        patterns = [pattern for pattern, count in missing.items() if count]
        lines = pl.concat([self._recent, batch])
        places = _candidates(batch, patterns)
        candidates = batch.gather(places)
        for pattern in patterns if len(places) else ():
            for place in places.filter(candidates.str.contains(pattern)).head(missing[pattern]):
                number = self.lines_read + place + 1
                self.hits[pattern].append(hit_at(lines, len(self._recent) + place, number, pattern))
        self.lines_read += len(batch)
        # A copy, so that a run of very long lines is not held in memory.
        self._recent = pl.Series(lines.tail(_CONTEXT_LINES).str.slice(-_CONTEXT_WIDTH).to_list(), dtype=pl.String)

    def first(self, patterns: Iterable[str]) -> Hit | None:
        """The earliest hit of any of the patterns."""
        return min((hit for pattern in patterns for hit in self.hits[pattern]), key=lambda hit: hit.line, default=None)


def _candidates(batch: pl.Series, patterns: list[str]) -> pl.Series:
    anything = "|".join(f"(?:{_GROUP_NAME.sub('(?:', pattern)})" for pattern in patterns)
    places = batch.str.contains(anything).arg_true()
    return places.filter(~batch.gather(places).str.contains(_QUOTED_CODE))

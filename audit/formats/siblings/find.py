"""Finds the siblings of the data files that a fix changes."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

from audit.core import storage
from audit.formats.base import DataFile
from audit.formats.discovery.not_data import may_hold_examples, why_skipped
from audit.formats.discovery.source import Source
from audit.formats.line_file import LineFile
from audit.formats.registry import format_of
from audit.formats.siblings import names

# A file that is measured too; one that `fix` carries over; one that --exclude names; one that was never named.
Standing: TypeAlias = Literal["data", "carried", "excluded", "outside"]

_MOST_SIDES = 12  # More data files than this with equally many rows are shards.


class Sibling(NamedTuple):
    file: LineFile
    standing: Standing
    header_lines: int | None  # None where its values are not lines that can be matched to rows
    unequal_length: int | None = None  # its number of entries, where that should be the number of rows and is not

    @property
    def can_be_rewritten(self) -> bool:
        return self.header_lines is not None

    @property
    def outlives_a_cut(self) -> bool:
        """A label is as true of a part as of the whole. Tags or a translation are not."""
        return self.file.holds_labels or self.file.array_length is not None


class SiblingFinder:
    """`rows` has the number of rows of each measured file."""

    def __init__(self, source: Source, rows: dict[str, int]) -> None:
        self._source, self._rows = source, rows
        self._data = {file.name: file for file in source.files if file.name in rows and file.name not in source.fetched}
        self._measured: defaultdict[tuple[int, frozenset[str]], list[str]] = defaultdict(list)
        self._families: defaultdict[frozenset[str], list[str]] = defaultdict(list)
        for name in self._data:
            self._measured[rows[name], names.part(name)].append(name)
            self._families[names.family(name)].append(name)
        self._others: defaultdict[frozenset[str], list[tuple[LineFile, Standing]]] = defaultdict(list)
        for name, standing in self._other_files():
            self._others[names.part(name)].append((self._line_file(name), standing))

    def _line_file(self, name: str) -> LineFile:
        return LineFile(storage.join(self._source.root, name), name)

    def _other_files(self) -> Iterator[tuple[str, Standing]]:
        source = self._source
        known = {*self._data, *(note.file for note in source.skipped)}
        known.update(side.name for file in source.files for side in file.sides)
        for name in (note.file for note in source.skipped):
            if may_hold_examples(name) and not why_skipped(name):
                yield name, "carried" if name in source.side_files else "excluded"
        # Only a folder that was named whole has shown all its files.
        for folder in {os.path.dirname(name) for name in self._data} if not storage.is_remote(source.root) else ():
            for entry in os.scandir(storage.join(source.root, folder)):
                name = os.path.join(folder, entry.name)
                if name not in known and entry.is_file() and may_hold_examples(name) and not why_skipped(name):
                    yield name, "outside"

    def _measured_alike(self, name: str, parts: set[frozenset[str]]) -> list[str]:
        alike = (other for part in parts for other in self._measured[self._rows[name], part] if other != name)
        first = list(islice(alike, _MOST_SIDES + 1))
        return first if len(first) <= _MOST_SIDES else []

    def siblings_of(self, name: str) -> Iterator[Sibling]:
        if name in self._source.fetched:
            return
        file, own, rows = self._data[name], self._line_file(name), self._rows[name]
        parts = {names.part(name), frozenset[str]()}
        for other in self._near_data(file, self._measured_alike(name, parts)):
            if _belong_together(file, own, other, rows):
                yield Sibling(other, "data", None)
        for other in self._near_data(file, self._families[names.family(name)]):
            entries = self._rows[other.name]
            if entries != rows and _must_be_as_long(file, own, other, rows, entries):
                yield Sibling(other, "data", None, entries)
        for other, standing in (pair for part in parts for pair in self._others[part]):
            is_in_reach = standing != "outside" or names.is_named_after(other.name, name)
            if is_in_reach and names.are_near(name, other.name):
                yield from filter(None, [_unmeasured_sibling(file, own, other, standing, rows)])

    def _near_data(self, file: DataFile, others: list[str]) -> Iterator[LineFile]:
        """Two sets of parallel files are each complete in themselves."""
        for other in others:
            if names.are_near(file.name, other) and not (file.sides and self._data[other].sides):
                yield self._line_file(other)


def lists_classes(file: LineFile, rows: int) -> bool:
    """Whether it names each class once, where a file of labels would have one for each of so many rows."""
    if not names.words(file.name) & names.CLASS_WORDS:
        return False
    if file.array_length is not None:
        return 2 * file.array_length <= rows
    entries = list(filter(None, file.sample))
    are_names = file.holds_labels and not all(line[-1:].isdigit() for line in entries)
    return 0 < len(entries) == len(set(entries)) and (are_names or 2 * file.counts.filled <= rows)


def _belong_together(file: DataFile, own: LineFile, other: LineFile, rows: int) -> bool:
    is_prose = format_of(file).claim.is_prose
    if names.are_named_as_a_pair(own.name, other.name):
        return is_prose or bool(names.words(other.name) & names.LABEL_WORDS)
    if rows < 3:
        return False
    return (other.holds_labels and not own.holds_labels) or (is_prose and other.runs_parallel_to(own))


def _are_a_pair_by_name_alone(file: DataFile, own: LineFile, other: LineFile, rows: int) -> bool:
    is_namesake = names.family(own.name) == names.family(other.name) and names.are_named_as_a_pair(own.name, other.name)
    return is_namesake and _belong_together(file, own, other, rows)


def _must_be_as_long(file: DataFile, own: LineFile, other: LineFile, rows: int, entries: int) -> bool:
    if not _are_a_pair_by_name_alone(file, own, other, rows) or lists_classes(other, rows):
        return False
    if (names.words(own.name) ^ names.words(other.name)) & names.PAIR_WORDS:
        return True
    # Texts in two languages need not be translations.
    return 10 * abs(rows - entries) <= max(rows, entries) or other.runs_parallel_to(own)


def _unmeasured_sibling(
    file: DataFile, own: LineFile, other: LineFile, standing: Standing, rows: int
) -> Sibling | None:
    # A file that is carried along unread needs only the right length. Others may be there by chance.
    if not (standing == "carried" and rows > 2) and not _belong_together(file, own, other, rows):
        return None
    is_a_pair = _are_a_pair_by_name_alone(file, own, other, rows)
    if other.array_length is not None:
        entries, is_as_long = other.array_length, other.array_length == rows
    elif not is_a_pair and other.goes_on_past(2 * rows + 1):
        return None
    elif (header := other.header_for(rows)) is not None:
        return Sibling(other, standing, header)
    elif other.text:
        # Blank lines are no rows, and so leave no trace that the sibling could follow.
        entries, is_as_long = other.counts.all, format_of(file).claim.is_prose and other.is_as_long_as(own)
    else:  # Its entries cannot be counted.
        entries, is_as_long = rows, is_a_pair
    if is_as_long:
        return Sibling(other, standing, None)
    return Sibling(other, standing, None, entries) if _must_be_as_long(file, own, other, rows, entries) else None

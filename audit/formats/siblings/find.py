"""Finds the siblings of the data files that a fix changes."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Literal, NamedTuple, TypeAlias

from audit.core import storage
from audit.formats.base import DataFile
from audit.formats.discovery.not_data import may_hold_examples, why_skipped
from audit.formats.discovery.source import Source
from audit.formats.registry import format_of
from audit.formats.siblings.labels import with_labels
from audit.formats.siblings.lines import LineFile

# A file that is measured too; one that `fix` carries over; one that --exclude names; one that was never named.
Standing: TypeAlias = Literal["data", "carried", "excluded", "outside"]

LABELS_REASON = "labels for another file's lines"
_LABEL_WORDS = frozenset(
    {"label", "labels", "tag", "tags", "class", "classes", "score", "scores", "target", "targets", "y"}
)
_PAIR_WORDS = _LABEL_WORDS | {"src", "source", "tgt", "trg", "ref", "answers", "out"}
_LANGUAGE = re.compile("en|de|fr|es|it|pt|nl|ru|cs|pl|ro|fi|tr|ar|hi|zh|ja|ko|vi")
# Files that differ in these are different shards or splits.
_PART_WORD = re.compile(r"\d+|train|training|test|testing|dev|val|valid|validation|eval")
_MOST_SIDES = 12  # More data files than this with equally many rows are shards.


class Sibling(NamedTuple):
    file: LineFile
    standing: Standing
    header_lines: int | None  # None where its values are not lines that can be matched to rows

    @property
    def can_be_rewritten(self) -> bool:
        return self.header_lines is not None

    @property
    def outlives_a_cut(self) -> bool:
        """A label is as true of a part as of the whole. Tags or a translation are not."""
        return self.file.holds_labels or self.file.array_length is not None


def _words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+|\d+", name.lower()))


def _part(name: str) -> frozenset[str]:
    return frozenset(filter(_PART_WORD.fullmatch, _words(name)))


def set_apart_label_files(source: Source) -> None:
    """A file of class names or numbers beside a text is no text to train on."""
    labels = [
        file
        for file in source.files
        if format_of(file).claim.is_prose
        and _words(file.name) & _LABEL_WORDS
        and LineFile(file.path, file.name).holds_labels
    ]
    if 0 < len(labels) < len(source.files):
        by_part: defaultdict[frozenset[str], list[DataFile]] = defaultdict(list)
        for file in labels:
            by_part[_part(file.name)].append(file)
            source.skip(file.name, LABELS_REASON, copied=True)
        names = {file.name for file in labels}
        texts = [file for file in source.files if file.name not in names]
        source.files[:] = [with_labels(file, by_part[_part(file.name)], _are_near) for file in texts]


class SiblingFinder:
    """`rows` has the number of rows of each measured file."""

    def __init__(self, source: Source, rows: dict[str, int]) -> None:
        self._source, self._rows = source, rows
        self._data = {file.name: file for file in source.files if file.name in rows}
        self._measured: defaultdict[tuple[int, frozenset[str]], list[str]] = defaultdict(list)
        for name in self._data:
            self._measured[rows[name], _part(name)].append(name)
        self._others: defaultdict[frozenset[str], list[tuple[LineFile, Standing]]] = defaultdict(list)
        for name, standing in self._other_files():
            self._others[_part(name)].append((self._line_file(name), standing))

    def _line_file(self, name: str) -> LineFile:
        return LineFile(storage.join(self._source.root, name), name)

    def _other_files(self) -> Iterator[tuple[str, Standing]]:
        source = self._source
        known = {*self._data, *(note.file for note in source.skipped)}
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
        file, own, rows = self._data[name], self._line_file(name), self._rows[name]
        parts = {_part(name), frozenset[str]()}
        for other in map(self._line_file, self._measured_alike(name, parts)):
            if _are_near(name, other.name) and _belong_together(file, own, other, rows):
                yield Sibling(other, "data", None)
        for other, standing in (pair for part in parts for pair in self._others[part]):
            if not _are_near(name, other.name) or (standing == "outside" and not _is_named_after(other.name, name)):
                continue
            # A file that is carried along unread needs only the right length. Others may be there by chance.
            is_likely = (standing == "carried" and rows > 2) or _belong_together(file, own, other, rows)
            if is_likely and (sibling := _of_the_same_length(file, own, other, standing, rows)):
                yield sibling


def _are_near(first: str, second: str) -> bool:
    """In one folder, or under one name in two."""
    stems = {storage.basename(name).partition(".")[0] for name in (first, second)}
    return os.path.dirname(first) == os.path.dirname(second) or len(stems) == 1


def _is_named_after(other: str, name: str) -> bool:
    stem = storage.basename(name).partition(".")[0]
    return storage.basename(other).startswith(stem) or _are_named_as_a_pair(other, name)


def _are_named_as_a_pair(first: str, second: str) -> bool:
    differing = _words(first) ^ _words(second)
    return bool(differing & _PAIR_WORDS) or len(list(filter(_LANGUAGE.fullmatch, differing))) == 2


def _belong_together(file: DataFile, own: LineFile, other: LineFile, rows: int) -> bool:
    is_prose = format_of(file).claim.is_prose
    if _are_named_as_a_pair(own.name, other.name):
        return is_prose or bool(_words(other.name) & _LABEL_WORDS)
    if rows < 3:
        return False
    return (other.holds_labels and not own.holds_labels) or (is_prose and other.runs_parallel_to(own))


def _has_a_header(other: LineFile) -> bool:
    first, *rest = other.sample
    is_a_table = re.search(r"\.[ct]sv(\.\w+)?$", other.name.lower()) is not None
    return is_a_table or (first.isalpha() and all(line[-1:].isdigit() for line in rest))


def _of_the_same_length(
    file: DataFile, own: LineFile, other: LineFile, standing: Standing, rows: int
) -> Sibling | None:
    if other.array_length is not None:
        return Sibling(other, standing, None) if other.array_length == rows else None
    lines = other.count_lines(2 * rows + 1)
    if lines == rows:
        return Sibling(other, standing, 0)
    if lines == rows + 1 and _has_a_header(other):
        return Sibling(other, standing, 1)
    # Blank lines are no rows, and so leave no trace that the sibling could follow.
    counts_blank_lines = format_of(file).claim.is_prose and lines > rows and lines == own.count_lines(lines)
    return Sibling(other, standing, None) if counts_blank_lines else None

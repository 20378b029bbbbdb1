"""A measured piece with its place in the dataset, and its saved measurements as the rules see them."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, sparse_string_array
from audit.core.measurements import Columns
from audit.core.records import Flag
from audit.measure.labels import beyond_the_head
from audit.pipeline.saved_rows import saved_in_a_bundle, saved_rows
from audit.plan.context import PlannedPiece
from audit.rules.base import DATASET_RULES


class Matches(NamedTuple):
    """What the rules about the whole dataset found in a piece: each a row, and the other row that it names."""

    rows: Ints  # within the piece
    rules: Ints  # places in DATASET_RULES
    other_files: Ints  # places in `file_names`
    other_rows: Ints
    file_names: list[str]


class LocatedPiece(NamedTuple):
    planned: PlannedPiece
    saved: str  # the path of its saved measurements
    rows: int
    first_row: int
    first_line: int
    matches: Matches | None = None
    offset: int | None = None  # of its first row, where `saved` holds a bundle
    head: frozenset[str] = frozenset()  # where there are more class names than the head has rows: those that fit

    @property
    def read_from_the_top(self) -> object:
        return self.planned.piece.read_from_the_top

    def measurements(self) -> Iterator[tuple[Columns, pa.Array]]:
        """The saved columns and details, a table at a time, with what only the whole dataset showed."""
        if self.offset is None:
            tables = saved_rows(self.saved)
        else:
            tables = saved_in_a_bundle(self.saved, self.offset, self.offset + self.rows)
        first = 0
        for columns, details, label_names in tables:
            if self.head:
                details = _add_excess_classes(self.head, label_names, columns, details)
            if self.matches:
                details = _add_matches(self.matches, first, columns, details)
            first += len(details)
            yield columns, details


def as_saved(pieces: Iterable[LocatedPiece]) -> list[LocatedPiece]:
    """The same rows with each bundle as one piece, for reading measurements alone."""
    groups = (list(own) for _, own in groupby(pieces, attrgetter("saved")))
    return [own[0]._replace(rows=sum(piece.rows for piece in own), matches=None, offset=None) for own in groups]


def _said(details: pa.Array) -> dict[int, str]:
    if details.null_count == len(details):
        return {}
    return {row: text for row, text in enumerate(details.to_pylist()) if text}


def _add_excess_classes(head: frozenset[str], label_names: pa.Array, columns: Columns, details: pa.Array) -> pa.Array:
    names = _said(label_names)
    fault_of = {own: beyond_the_head(own, head) for own in set(names.values())}
    faults = {row: fault for row, own in names.items() if (fault := fault_of[own])}
    columns["flags"] = columns["flags"].copy()
    columns["flags"][list(faults)] |= Flag.BAD_LABEL
    return sparse_string_array(faults | _said(details), len(details))


def _add_matches(matches: Matches, first: int, columns: Columns, details: pa.Array) -> pa.Array:
    size, said = len(details), _said(details)
    inside = (matches.rows >= first) & (matches.rows < first + size)
    for number, rule in enumerate(DATASET_RULES):
        own = inside & (matches.rules == number)
        rows = matches.rows[own] - first
        columns[rule.name] = np.zeros(size, np.int64)
        columns[rule.name][rows] = 1
        others = zip(matches.other_files[own].tolist(), matches.other_rows[own].tolist(), strict=True)
        for row, (file, other) in zip(rows.tolist(), others, strict=True):
            words = f"{rule.relation} {matches.file_names[file]}:{other}"
            said[row] = f"{said[row]}; {words}" if row in said else words
    return sparse_string_array(said, size)

"""Groups the saved examples by their ids, and gives each piece what the rules about the whole dataset found in it.

The examples are dealt into buckets by their keys. Where there are several, each waits on disk, so memory is bounded.
Copies all fall into one bucket, so a bucket that outgrows its share is read a block at a time.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.core.arrays import Ints, Mask, offsets_of
from audit.pipeline.located import LocatedPiece, Matches, as_saved
from audit.pipeline.measure import saved_keys
from audit.rules.base import DATASET_RULES, SameIds

ROWS_A_BUCKET = 4_000_000
_EXAMPLE = np.dtype([("key", np.int64), ("row", np.int64), ("label", np.int64)])  # `row` counts through all pieces
_MATCH = np.dtype([("row", np.int64), ("other", np.int64), ("rule", np.int8)])


class DatasetFindings:
    def __init__(self, pieces: list[LocatedPiece], scratch: str) -> None:
        self._pieces, self._scratch = pieces, scratch
        self._starts = offsets_of([piece.rows for piece in pieces])
        self._first_rows = np.array([piece.first_row for piece in pieces], np.int64)
        splits = [piece.planned.piece.file.split for piece in pieces]
        numbers = {name: number for number, name in enumerate(dict.fromkeys(splits))}
        self._splits = np.array([numbers[name] for name in splits])
        self._is_training = np.array([name.lower().startswith("train") for name in splits])
        self._buckets = -(-int(self._starts[-1]) // ROWS_A_BUCKET)
        self._found = [self._keep(number, matches) for number, matches in enumerate(self._all_matches())]

    def located(self) -> Iterator[LocatedPiece]:
        """Each piece with its matches, which are read only as they are needed."""
        counts = sum((found.counts for found in self._found), np.zeros(len(self._pieces), np.int64)).tolist()
        for index, piece in enumerate(self._pieces):
            if not counts[index]:
                yield piece
                continue
            own = np.concatenate([found.of_piece(index) for found in self._found])
            others = self._piece_of(own["other"])
            holders, files = np.unique(others, return_inverse=True)
            names = [self._pieces[holder].planned.piece.file.name for holder in holders.tolist()]
            other_rows = own["other"] - self._starts[others] + self._first_rows[others]
            yield piece._replace(
                matches=Matches(own["row"] - self._starts[index], own["rule"], files, other_rows, names)
            )

    def _piece_of(self, rows: Ints) -> Ints:
        return np.searchsorted(self._starts, rows, "right") - 1

    def _examples(self) -> Iterator[NDArray[Any]]:
        start = 0
        for piece in as_saved(self._pieces):
            for keys, labels in saved_keys(piece.saved):
                examples = np.zeros(len(keys), _EXAMPLE)
                examples["key"], examples["label"] = keys, labels
                examples["row"] = np.arange(start, start := start + len(keys))
                yield examples[keys != 0]

    def _all_matches(self) -> Iterator[NDArray[Any]]:
        if self._buckets == 1:
            yield self._matches(np.concatenate(list(self._examples())))
            return
        for path in self._deal():
            if os.path.getsize(path) <= _block_rows() * _EXAMPLE.itemsize:
                yield self._matches(np.fromfile(path, _EXAMPLE))
            else:
                yield from self._matches_by_block(path)
            os.remove(path)

    def _deal(self) -> list[str]:
        paths = [os.path.join(self._scratch, f"bucket-{number}") for number in range(self._buckets)]
        for examples in self._examples():
            numbers = (examples["key"] % self._buckets).astype(np.uint16)
            dealt = np.split(examples[np.argsort(numbers, kind="stable")], np.bincount(numbers).cumsum()[:-1])
            for path, own in zip(paths, dealt, strict=False):
                with open(path, "ab") as stream:
                    own.tofile(stream)
        return list(filter(os.path.exists, paths))

    def _matches_by_block(self, path: str) -> Iterator[NDArray[Any]]:
        """Each block is judged together with the few examples of the whole bucket that a rule can name."""
        named = np.zeros(0, _EXAMPLE)
        for block in _blocks(path):
            named = np.concatenate([named, block])
            shares, same = self._same_ids(named)
            named = np.delete(named, shares[~_can_be_named(same)])
        for block in _blocks(path):
            first, last = block["row"][[0, -1]]
            matches = self._matches(np.concatenate([named[named["row"] < first], block, named[named["row"] > last]]))
            yield matches[(matches["row"] >= first) & (matches["row"] <= last)]

    def _same_ids(self, examples: NDArray[Any]) -> tuple[Ints, SameIds]:
        """The places of the examples that share their ids with another, and those examples as the rules see them."""
        keys = np.sort(examples["key"])
        repeated = keys[1:][keys[1:] == keys[:-1]]
        repeated = np.delete(repeated, np.flatnonzero(repeated[1:] == repeated[:-1]))  # np.unique imports numpy.ma.
        group = np.searchsorted(repeated, examples["key"])
        shares = np.flatnonzero(np.append(repeated, 0)[group] == examples["key"])  # No example has the key 0.
        pieces = self._piece_of(examples["row"][shares])
        return shares, SameIds(
            group[shares], self._splits[pieces], self._is_training[pieces], examples["label"][shares]
        )

    def _matches(self, examples: NDArray[Any]) -> NDArray[Any]:
        shares, same = self._same_ids(examples)
        if not len(shares):
            return np.zeros(0, _MATCH)
        rows = examples["row"][shares]
        found = []
        for number, rule in enumerate(DATASET_RULES):
            others = rule.find(same)
            matches = np.zeros(np.count_nonzero(others >= 0), _MATCH)
            matches["row"], matches["other"], matches["rule"] = rows[others >= 0], rows[others[others >= 0]], number
            found.append(matches)
        return np.concatenate(found)

    def _keep(self, number: int, matches: NDArray[Any]) -> _Kept:
        path = os.path.join(self._scratch, f"matches-{number}") if self._buckets > 1 else None
        return _Kept(matches[np.argsort(matches["row"], kind="stable")], self._starts, path)


def _block_rows() -> int:
    """A little more than a bucket's share, which chance alone can exceed."""
    return ROWS_A_BUCKET + ROWS_A_BUCKET // 8


def _blocks(path: str) -> Iterator[NDArray[Any]]:
    with open(path, "rb") as stream:
        while len(block := np.fromfile(stream, _EXAMPLE, _block_rows())):
            yield block


def _can_be_named(same: SameIds) -> Mask:
    """Among those with the same ids: the first of each split, the first with a label, and the first with another."""
    places = np.arange(len(same.group))
    if not len(places):
        return np.zeros(0, bool)
    has_label = same.label != 0
    first_label = same.first_where(has_label)
    other_label = same.first_where(has_label & (same.label != same.label[first_label]))
    first_of_split = same.first_where(np.ones(len(places), bool), also_sharing=same.split)
    chosen: Mask = (places == first_of_split) | (places == first_label) | (places == other_label)
    return chosen


class _Kept:
    """One block's matches in the order of their rows: in memory, or at `path`."""

    def __init__(self, matches: NDArray[Any], piece_starts: Ints, path: str | None) -> None:
        self._edges = np.searchsorted(matches["row"], piece_starts)
        self._path, self._held = path, matches if path is None else matches[:0].copy()
        if path:
            matches.tofile(path)

    @property
    def counts(self) -> Ints:
        """For each piece."""
        return np.diff(self._edges)

    def of_piece(self, index: int) -> NDArray[Any]:
        start, stop = self._edges[index : index + 2].tolist()
        if self._path is None or start == stop:
            return self._held[start:stop]
        return np.fromfile(self._path, _MATCH, stop - start, offset=start * _MATCH.itemsize)


@contextmanager
def dataset_findings(pieces: list[LocatedPiece]) -> Iterator[DatasetFindings]:
    with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
        yield DatasetFindings(pieces, scratch)

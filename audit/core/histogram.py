"""Exact, mergeable counts of lengths."""

from __future__ import annotations

import numpy as np

from audit.core.arrays import Ints


class Histogram:
    def __init__(self, values: Ints | None = None, counts: Ints | None = None) -> None:
        nothing = np.zeros(0, np.int64)
        self._parts = [(nothing if values is None else values, nothing if counts is None else counts)]

    @classmethod
    def of(cls, values: Ints) -> Histogram:
        if len(values) and values.min() >= 0 and values.max() < 16 * len(values):
            counts = np.bincount(values)
            return cls(np.flatnonzero(counts), counts[counts > 0])
        ordered = np.sort(values)
        starts = np.flatnonzero(np.diff(ordered, prepend=ordered[:1] - 1))
        return cls(ordered[starts], np.diff(starts, append=len(ordered)))

    @classmethod
    def weighted(cls, values: Ints, weights: Ints) -> Histogram:
        """Each value, which is not negative, counts as often as its weight says."""
        if len(values) and values.max() < 16 * len(values):
            sums = np.bincount(values, weights).astype(np.int64)
            return cls(np.flatnonzero(sums), sums[sums > 0])
        histogram = cls()
        histogram.add(cls(values[weights > 0], weights[weights > 0]))
        return histogram

    def as_lists(self) -> list[list[int]]:
        """For JSON. `from_lists` reads it back."""
        return [side.tolist() for side in self.arrays()]

    @classmethod
    def from_lists(cls, sides: list[list[int]]) -> Histogram:
        return cls(*(np.array(side, np.int64) for side in sides))

    def add(self, other: Histogram) -> None:
        self._parts += other._parts
        if len(self._parts) > 64:
            self.arrays()

    def arrays(self) -> tuple[Ints, Ints]:
        """The distinct values in order, and how often each occurs."""
        if len(self._parts) > 1:
            values, counts = (np.concatenate(side) for side in zip(*self._parts, strict=True))
            order = np.argsort(values, kind="stable")
            values, counts = values[order], counts[order]
            starts = np.flatnonzero(np.diff(values, prepend=values[:1] - 1))
            self._parts = [(values[starts], np.add.reduceat(counts, starts) if len(starts) else counts)]
        return self._parts[0]

    @property
    def count(self) -> int:
        return int(self.arrays()[1].sum())

    @property
    def total(self) -> int:
        values, counts = self.arrays()
        return int((values * counts).sum())

    def above(self, limit: int | None) -> int:
        values, counts = self.arrays()
        return 0 if limit is None else int(counts[values > limit].sum())

    def covering(self, percents: tuple[float, ...]) -> list[int]:
        """For each percentage, the smallest value that at least so many are within."""
        values, counts = self.arrays()
        needed = [max(1, -(-round(percent * 10) * int(counts.sum()) // 1000)) for percent in percents]
        return [int(value) for value in values[np.searchsorted(counts.cumsum(), needed)]]

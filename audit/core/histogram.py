"""Exact, mergeable counts of lengths."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from audit.core.arrays import Ints, run_starts


class Histogram:
    def __init__(self, values: Ints | Sequence[int] = (), counts: Ints | Sequence[int] = ()) -> None:
        self._parts = [(np.asarray(values, np.int64), np.asarray(counts, np.int64))]

    @classmethod
    def of(cls, values: Ints) -> Histogram:
        return cls(*np.unique(values, return_counts=True))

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
        """The values and their counts, for JSON and plain Python. The constructor takes them back."""
        return [side.tolist() for side in self.arrays()]

    def add(self, other: Histogram) -> None:
        self._parts += other._parts
        if len(self._parts) > 64:
            self.arrays()

    def arrays(self) -> tuple[Ints, Ints]:
        """The distinct values in order, and how often each occurs."""
        if len(self._parts) > 1:
            values, counts = map(np.concatenate, zip(*self._parts, strict=True))
            order = np.argsort(values, kind="stable")
            values, counts = values[order], counts[order]
            starts = run_starts(values)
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
        needed = [max(1, -(-round(percent * 10) * self.count // 1000)) for percent in percents]
        return [int(values[place]) for place in np.searchsorted(counts.cumsum(), needed)]

"""Exact, mergeable counts of lengths."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, islice

import numpy as np

from audit.core.arrays import Ints, run_starts

_FEWEST_FOR_ARRAYS = 50


class Histogram:
    def __init__(self, values: Ints | Sequence[int] = (), counts: Ints | Sequence[int] = ()) -> None:
        """Lists are kept as they are until arrays are needed, since a tiny file's are far quicker to handle so."""
        self._parts = [(values, counts)]

    @classmethod
    def of(cls, values: Ints) -> Histogram:
        if len(values) and values.min() >= 0 and values.max() < 16 * len(values):
            counts = np.bincount(values)
            return cls(np.flatnonzero(counts), counts[counts > 0])
        ordered = np.sort(values)
        starts = run_starts(ordered)
        return cls(ordered[starts], np.diff(starts, append=len(ordered)))

    @classmethod
    def of_each(cls, values: Ints, sizes: Ints) -> list[Histogram]:
        """One for each run of `values`."""
        if len(values) >= _FEWEST_FOR_ARRAYS * len(sizes):
            return list(map(cls.of, np.split(values, sizes.cumsum()[:-1])))
        remaining = iter(values.tolist())
        tallies = (sorted(Counter(islice(remaining, size)).items()) for size in sizes.tolist())
        return [cls(*zip(*tally, strict=True)) for tally in tallies]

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
        sides = self._parts[0] if len(self._parts) == 1 else self.arrays()
        return [side.tolist() if isinstance(side, np.ndarray) else list(side) for side in sides]

    def add(self, other: Histogram) -> None:
        self._parts += other._parts
        if len(self._parts) > 64:
            self.arrays()

    def arrays(self) -> tuple[Ints, Ints]:
        """The distinct values in order, and how often each occurs."""
        if len(self._parts) > 1:
            sides = zip(*self._parts, strict=True)
            values, counts = (np.concatenate(side, dtype=np.int64, casting="unsafe") for side in sides)
            order = np.argsort(values, kind="stable")
            values, counts = values[order], counts[order]
            starts = run_starts(values)
            self._parts = [(values[starts], np.add.reduceat(counts, starts) if len(starts) else counts)]
        distinct, times = self._parts[0]
        return np.asarray(distinct, np.int64), np.asarray(times, np.int64)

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
        values, counts = self.as_lists()
        if len(values) == 1:  # As in each of many files of one row.
            return values * len(percents)
        within = list(accumulate(counts))
        needed = (max(1, -(-round(percent * 10) * within[-1] // 1000)) for percent in percents)
        return [values[bisect_left(within, count)] for count in needed]

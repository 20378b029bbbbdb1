"""Lays out histograms as bars, for the page and the terminal."""

from __future__ import annotations

import math
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

from audit.report.schema.common import Distribution, StoredHistogram


class Bar(NamedTuple):
    low: int  # holds the lengths above `low`, up to and with `high`
    high: int
    examples: int
    height: float  # in percent
    over: bool


class Axis(NamedTuple):
    low: int
    high: int
    log: bool

    @classmethod
    def covering(cls, lengths: Distribution, limit: int | None) -> Axis:
        """A limit far beyond the longest example is left off, or it would squeeze the bars to nothing."""
        high = max(lengths["max"], limit if limit and limit <= 64 * lengths["max"] else 0, 1)
        log = high > 10 * max(lengths["percentiles"]["50"], 4)
        shortest = next(filter(None, lengths["histogram"]["lengths"]), 1)  # Empty rows join the first bar.
        return cls(max(1, min(shortest, limit or high) - 1) if log else 0, math.ceil(high * 1.02), log)

    def position(self, value: float) -> float:
        """In percent."""
        if self.log:
            return 100 * math.log(max(value, self.low) / self.low) / math.log(self.high / self.low)
        return 100 * max(value, 0) / self.high

    def edges(self, bars: int, limit: int | None) -> list[int]:
        """About `bars` steps, one of which ends exactly at the limit."""
        anchor = limit if limit and self.low < limit < self.high else self.high
        steps = range(-2 * bars, 2 * bars)
        if self.log:
            ratio = (self.high / self.low) ** (1 / bars)
            inner = {round(anchor * ratio**step) for step in steps}
        else:
            inner = {anchor + step * math.ceil(self.high / bars) for step in steps}
        return [self.low, *sorted(edge for edge in inner if self.low < edge < self.high), self.high]

    def ticks(self) -> list[tuple[float, str]]:
        if self.log:
            base = 2 ** max(1, math.ceil(math.log2(self.high / self.low) / 7))
            values = [base**power for power in range(64) if self.low <= base**power <= self.high]
        else:
            unit = 10 ** math.floor(math.log10(max(self.high / 5, 1)))
            step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 6 >= self.high)
            values = list(range(0, self.high + 1, step))
        return [(self.position(value), f"{value:,}") for value in values if self.position(value) < 90]


def has_log_heights(counts: list[int]) -> bool:
    """Whether the smallest bar would otherwise vanish."""
    return any(counts) and max(counts) > 200 * min(filter(None, counts))


def heights(counts: list[int]) -> list[float]:
    """Percentages of the tallest bar."""
    sizes = list(map(math.log1p if has_log_heights(counts) else float, counts))
    tallest = max(sizes, default=0) or 1
    return [100 * size / tallest for size in sizes]


def bars(histogram: StoredHistogram, axis: Axis, limit: int | None, about: int) -> list[Bar]:
    if not histogram["lengths"]:
        return []
    edges = axis.edges(about, limit)
    running = [0, *accumulate(histogram["counts"])]
    within = [0, *(running[bisect_right(histogram["lengths"], edge)] for edge in edges[1:])]
    counts = [after - before for before, after in pairwise(within)]
    are_over = [limit is not None and low >= limit for low in edges]
    edges[0] = min(edges[0], histogram["lengths"][0] - 1)  # The first bar takes the rows that lie before the axis.
    return list(map(Bar, edges, edges[1:], counts, heights(counts), are_over))

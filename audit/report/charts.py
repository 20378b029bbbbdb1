"""Lays out histograms as bars, for the page and the terminal."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from audit.report.schema.common import Distribution, StoredHistogram


@dataclass(frozen=True)
class Bar:
    low: int  # holds the lengths above `low`, up to and with `high`
    high: int
    count: int
    left: float  # this and the next two in percent
    width: float
    height: float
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
        return 100 * value / self.high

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


class Chart(NamedTuple):
    axis: Axis
    bars: list[Bar]
    limit: int | None
    log_counts: bool

    @property
    def tallest(self) -> int:
        return max((bar.count for bar in self.bars), default=0)


def heights(counts: list[int]) -> tuple[list[float], bool]:
    """Percentages of the tallest bar, on a log scale if the smallest would otherwise vanish."""
    tallest = max(counts, default=0) or 1
    log = tallest > 200 * min(filter(None, counts), default=tallest)
    return [100 * (math.log1p(count) / math.log1p(tallest) if log else count / tallest) for count in counts], log


def chart(histogram: StoredHistogram, axis: Axis, limit: int | None, bars: int) -> Chart:
    edges = axis.edges(bars, limit)
    running = [0, *accumulate(histogram["counts"])]
    within = [0, *(running[bisect_right(histogram["lengths"], edge)] for edge in edges[1:])]
    counts = [after - before for before, after in pairwise(within)]
    tall, log_counts = heights(counts)
    shown = [
        Bar(
            low if index else min(low, histogram["lengths"][0] - 1),
            high,
            count,
            axis.position(low),
            axis.position(high) - axis.position(low),
            height,
            limit is not None and low >= limit,
        )
        for index, ((low, high), count, height) in enumerate(zip(pairwise(edges), counts, tall, strict=True))
        if histogram["lengths"]
    ]
    return Chart(axis, shown, limit, log_counts)

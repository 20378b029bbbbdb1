"""Histograms as they are stored in report.json."""

from operator import mul

import numpy as np

from audit.core.arrays import run_starts
from audit.core.histogram import Histogram
from audit.report.schema.common import Distribution, LengthFigures, StoredHistogram

NOT_TAKEN = "not taken"  # stands for the split of a row that the trainer leaves out
_PERCENTS = (50, 90, 95, 99, 99.9)
_PERCENT_NAMES = tuple(map(str, _PERCENTS))
_MOST_EXACT = 12_000
_EXACT_TO = 8192
_STEP = 1.004


def round_limits(most: int) -> list[int]:
    """Where the page's slider stops: at each power of two, and three steps between."""
    steps = {quarters << power >> 2 for power in range(most.bit_length()) for quarters in (4, 5, 6, 7)}
    return sorted(step for step in steps if step <= most)


def figures(histogram: Histogram) -> LengthFigures | None:
    values, counts = histogram.as_lists()
    if not values:
        return None
    percentiles = dict(zip(_PERCENT_NAMES, histogram.covering(_PERCENTS), strict=True))
    mean = round(sum(map(mul, values, counts)) / sum(counts), 1)
    return {"min": values[0], "max": values[-1], "mean": mean, "percentiles": percentiles}


def stored(histogram: Histogram, limit: int | None) -> StoredHistogram:
    """Every distinct length, unless there are too many: then the long ones are rounded up by under 0.4%."""
    values, counts = histogram.arrays()
    if len(values) <= _MOST_EXACT:
        return {"lengths": values.tolist(), "counts": counts.tolist()}
    steps = _EXACT_TO * _STEP ** np.arange(np.log(values[-1] / _EXACT_TO) / np.log(_STEP))
    limits = [*round_limits(int(values[-1])), limit or 0, values[-1]]
    grid = np.sort(np.concatenate([np.arange(_EXACT_TO), steps.astype(np.int64), limits]))
    rounded = grid[np.searchsorted(grid, values)]
    starts = run_starts(rounded)
    return {
        "lengths": rounded[starts].tolist(),
        "counts": np.add.reduceat(counts, starts).tolist(),
        "tokens": np.add.reduceat(values * counts, starts).tolist(),
        "exact_to": _EXACT_TO,
    }


def distribution(histogram: Histogram, limit: int | None) -> Distribution | None:
    summary = figures(histogram)
    return {**summary, "histogram": stored(histogram, limit)} if summary else None


def coarse(histogram: Histogram, limit: int | None) -> StoredHistogram:
    """In eighths of an octave, for the small charts of splits and files. No step straddles the limit."""
    values, counts = histogram.arrays()
    rounded = np.ceil(2 ** (np.ceil(np.log2(np.maximum(values, 1)) * 8) / 8)).astype(np.int64)
    rounded = np.minimum(np.where(values <= (limit or 0), np.minimum(rounded, limit or 0), rounded), values[-1:])
    lengths, merged = Histogram.weighted(rounded, counts).as_lists()
    return {"lengths": lengths, "counts": merged}

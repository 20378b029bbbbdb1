"""How a trainer batches and packs examples of given lengths. templates/budget.js does the same for the page."""

from __future__ import annotations

import random
from bisect import bisect_left, insort
from collections.abc import Sequence

import numpy as np

from audit.core.arrays import Ints
from audit.core.histogram import Histogram

PACKED_TOGETHER = 1000  # TRL packs each run of so many rows by itself.
_MOST_SORTED_BATCHES = 50  # transformers sorts by length within so many batches.
_SIMULATED_ROWS = 40_000
_MOST_EPOCHS = 200


def best_fit_sequences(lengths: Sequence[int], limit: int) -> int:
    """Longest first, each example goes into the fullest sequence that has room for it."""
    rooms: list[int] = []
    for length in sorted((min(length, limit) for length in lengths if length), reverse=True):
        place = bisect_left(rooms, length)
        room = rooms.pop(place) if place < len(rooms) else limit
        insort(rooms, room - length)
    return len(rooms)


def packed_sequences(runs: Sequence[Sequence[int]], examples: int, tokens_fed: int, limit: int) -> int:
    """Exact if `runs` holds every example. Otherwise the rest are taken to leave as much room unused as these."""
    sampled = sum(map(len, runs))
    unused = sum(best_fit_sequences(run, limit) * limit - sum(min(length, limit) for length in run) for run in runs)
    return round((tokens_fed + unused * examples / max(sampled, 1)) / limit)


def padding_share(lengths: Histogram, limit: int, batch_size: int, grouped: bool) -> float:
    """The share of positions that are padding, when each batch is padded to its longest example."""
    rows = np.minimum(_typical_rows(lengths), limit)
    epochs = min(max(_SIMULATED_ROWS // len(rows), 1), _MOST_EPOCHS)
    order = rows[_shuffles(epochs, len(rows))]
    if grouped:
        span = batch_size * min(max(len(rows) // (4 * batch_size), 1), _MOST_SORTED_BATCHES)
        for start in range(0, len(rows), span):
            order[:, start : start + span] = -np.sort(-order[:, start : start + span], axis=1)
    starts = np.arange(0, len(rows), batch_size)
    positions = int((np.maximum.reduceat(order, starts, axis=1) * np.diff(starts, append=len(rows))).sum())
    return round(1 - int(order.sum()) / positions, 4) if positions else 0.0


def _shuffles(count: int, size: int) -> Ints:
    """Seeded orders of `size` places. Importing numpy.random would take longer than all of the budget."""
    keys = np.frombuffer(random.Random(0).randbytes(4 * count * size), "<u4")
    return np.argsort(keys.reshape(count, size), axis=1, kind="stable")


def _typical_rows(lengths: Histogram) -> Ints:
    """Every row's length, or for a large dataset evenly spaced quantiles."""
    values, counts = lengths.arrays()
    size = min(lengths.count, _SIMULATED_ROWS)
    ranks = (np.arange(size) + 0.5) * lengths.count / size
    return values[np.searchsorted(counts.cumsum(), ranks)]

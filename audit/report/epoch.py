"""What an epoch costs at any limit and batch size, for report.json and for the page alike."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from audit.core.arrays import Ints, offsets_of
from audit.core.packing import PACKED_TOGETHER, best_fit_rooms
from audit.report.schema.common import StoredHistogram
from audit.report.schema.scan import BudgetBasis, EpochCost

_MOST_RUNS = 16
_MOST_SORTED_BATCHES = 50  # transformers sorts by length within so many batches.
_SIMULATED_ROWS = 40_000
_MOST_EPOCHS = 200


def sampled_runs(rows: int) -> list[range]:
    """Evenly spaced runs of neighbouring rows, since how well rows pack depends on their order."""
    count = math.ceil(rows / PACKED_TOGETHER)
    taken = min(count, _MOST_RUNS)
    starts = ((2 * run + 1) * count // (2 * taken) * PACKED_TOGETHER for run in range(taken))
    return [range(start, start + PACKED_TOGETHER) for start in starts]


class _RunningSums:
    """Of the rows and tokens in a histogram of lengths, so that each limit costs one look-up."""

    def __init__(self, values: Ints, counts: Ints, tokens: Ints | None = None) -> None:
        self._values = values
        self._rows, self._tokens = offsets_of(counts), offsets_of(values * counts if tokens is None else tokens)
        self.count, self.total = int(self._rows[-1]), int(self._tokens[-1])

    @classmethod
    def stored(cls, histogram: StoredHistogram) -> _RunningSums:
        tokens = np.array(histogram["tokens"]) if "tokens" in histogram else None
        return cls(np.array(histogram["lengths"], np.int64), np.array(histogram["counts"], np.int64), tokens)

    def within(self, limit: int | None) -> int:
        """How many tokens are left when each row is cut at the limit."""
        if limit is None:
            return self.total
        fitting = self._values.searchsorted(limit, "right")
        return int(self._tokens[fitting]) + limit * (self.count - int(self._rows[fitting]))

    def shuffled_epochs(self) -> Ints:
        """A row for each epoch: every example, or evenly spaced quantiles, each as its length's place in the histogram.

        Places sort as lengths do, and are quicker to count. Importing numpy.random would take longer than all this.
        """
        size = min(self.count, _SIMULATED_ROWS)
        epochs = min(_SIMULATED_ROWS // size, _MOST_EPOCHS)
        places = self._rows[1:].searchsorted((np.arange(size) + 0.5) * self.count / size).astype(np.int32)
        keys = np.frombuffer(random.Random(0).randbytes(4 * epochs * size), "<u4")
        return places[np.argsort(keys.reshape(epochs, size), axis=1, kind="stable")]

    def padded(self, epochs: Ints, batch_size: int) -> _RunningSums:
        """Each row padded to the longest of its batch. Cutting before or after is the same, so it serves any limit."""
        starts = np.arange(0, epochs.shape[1], batch_size)
        longest, sizes = np.maximum.reduceat(epochs, starts, axis=1), np.diff(starts, append=epochs.shape[1])
        counts = np.bincount(longest.ravel(), np.tile(sizes, len(epochs)), len(self._values))
        return _RunningSums(self._values, counts.astype(np.int64))


class Epoch:
    """`resliced` is for a trainer that concatenates and re-slices. Any other cuts each example at the limit."""

    def __init__(self, basis: BudgetBasis, resliced: bool) -> None:
        self._resliced = resliced
        self._lengths = _RunningSums.stored(basis["lengths"])
        self._targets = _RunningSums.stored(basis["targets"]) if basis["targets"] else None
        self._starts = _RunningSums.stored(basis["supervised_starts"])
        self._stops = _RunningSums.stored(basis["supervised_stops"])
        self._runs = [np.sort(np.array(run, np.int64)) for run in basis["runs"]]
        self.sampled = sum(map(len, self._runs))
        self._all_tokens = self._lengths.total
        self._tokens_kept: int | None = None

    @classmethod
    def at_own_limit(cls, basis: BudgetBasis, resliced: bool) -> Epoch:
        """For the scan's limit alone, at which it is known what the trainer drops."""
        epoch = cls(basis.get("as_kept") or basis, resliced)
        epoch._all_tokens, epoch._tokens_kept = _RunningSums.stored(basis["lengths"]).total, basis.get("tokens_kept")
        return epoch

    def supervised(self, limit: int, target_limit: int | None) -> int | None:
        if self._targets:
            return self._targets.within(target_limit)
        cut_at = None if self._resliced else limit
        return self._stops.within(cut_at) - self._starts.within(cut_at) if self._stops.count else None

    def packed_sequences(self, limit: int, every: int = 1) -> int:
        """Exact if the runs hold all examples and `every` is 1. The rest are taken to leave as much room unused."""
        if self._resliced:
            return math.ceil(self._lengths.total / limit)
        # An empty row takes no room, and one that fills a sequence leaves none.
        unused = sum(_unused_room(run[slice(*run.searchsorted([1, limit]))], limit, every) for run in self._runs)
        return round((self._lengths.within(limit) + unused * self._lengths.count / max(self.sampled, 1)) / limit)

    def costs(
        self, packed: Mapping[int, int], batch_sizes: Sequence[int], target_limit: int | None
    ) -> Iterator[EpochCost]:
        """One for each limit and batch size. `packed` has the limits, each with its number of packed sequences."""
        epochs, pad = self._lengths.shuffled_epochs(), self._lengths.padded
        unpadded = pad(epochs, 1)
        padded = {size: (pad(epochs, size), pad(_grouped(epochs, size), size)) for size in batch_sizes}
        for limit, sequences in packed.items():
            fed, tokens = self._lengths.within(None if self._resliced else limit), unpadded.within(limit)
            supervised = self.supervised(limit, target_limit)
            if self._tokens_kept is not None:
                supervised = supervised and round(supervised * self._tokens_kept / fed)
                fed = self._tokens_kept
            for size in batch_sizes:
                shuffled, grouped = (own.within(limit) for own in padded[size])
                yield {
                    "max_length": limit,
                    "batch_size": size,
                    "examples": self._lengths.count,
                    "tokens_fed": fed,
                    "tokens_supervised": supervised,
                    "tokens_lost": max(self._all_tokens - fed, 0),
                    "padding_share": round(1 - tokens / shuffled, 4) if tokens else 0.0,
                    "grouped_padding_share": round(1 - tokens / grouped, 4) if tokens else 0.0,
                    "packed_sequences": sequences,
                    "steps": math.ceil(self._lengths.count / size),
                    "packed_steps": math.ceil(sequences / size),
                }


def _unused_room(run: Ints, limit: int, every: int) -> int:
    """When a sorted run is packed: longest first, each example into the fullest sequence that has room for it.

    Packing takes a Python step for each example, so where an estimate will do, only one in `every` is packed.
    """
    packed = run[::-1][min(every, len(run)) // 2 :: every].tolist()
    if not packed:
        return 0
    rooms = best_fit_rooms(packed, limit)
    # The emptiest sequence is only where the run ended, so its room does not grow with the run.
    wasted = sum(rooms[:-1]) * len(run) // len(packed)
    return wasted + -(int(run.sum()) + wasted) % limit


def _grouped(epochs: Ints, batch_size: int) -> Ints:
    """The same epochs, in the order that transformers gives them when it groups by length."""
    size = epochs.shape[1]
    span = batch_size * min(max(size // (4 * batch_size), 1), _MOST_SORTED_BATCHES)
    # The shortest rows fill the last span, and sort to its end.
    spans = np.pad(epochs, ((0, 0), (0, -size % span))).reshape(len(epochs), -1, span)
    return np.sort(spans)[:, :, ::-1].reshape(len(epochs), -1)[:, :size]

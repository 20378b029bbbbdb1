"""What an epoch will cost at the chosen limit and batch size, and which limit to choose."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from audit.core.histogram import Histogram
from audit.core.records import Bounds
from audit.pipeline.measure_all import MeasuredDataset
from audit.plan.plan import Plan
from audit.report import statistics
from audit.report.epoch import Epoch
from audit.report.schema.scan import Budget, BudgetBasis, RecommendedLimit
from audit.scanning.summary.tally import Tally

USUAL_BATCH_SIZE = 8  # that of transformers' Trainer
_PERCENT_TO_HOLD = 99
_SMALLEST_RECOMMENDED = 16


def budget(plan: Plan, dataset: MeasuredDataset, tally: Tally) -> Budget | None:
    split = tally.costed_split
    costed = tally.splits[split] if split else tally.total
    lengths, targets = costed.histograms["length"], costed.histograms["target_length"]
    bounds, settings = plan.context.bounds, plan.settings
    if not lengths.total:
        return None
    limit = bounds.max_length or int(lengths.arrays()[0][-1])
    basis: BudgetBasis = {
        "lengths": statistics.stored(lengths, limit),
        "targets": statistics.stored(targets, bounds.max_target_length) if targets.count else None,
        "supervised_starts": statistics.stored(_sum_for(dataset.run_starts, split), limit),
        "supervised_stops": statistics.stored(_sum_for(dataset.run_stops, split), limit),
        "runs": list(costed.runs.values()),
    }
    epoch = Epoch(basis, bounds.packed)
    [cost] = epoch.costs({limit: epoch.packed_sequences(limit)}, [_batch_size(plan)], bounds.max_target_length)
    recommended = None if bounds.packed else _recommended(lengths, bounds, settings.reserve)
    return {"split": split, **cost, "resliced": bounds.packed, "recommended": recommended, "basis": basis}


def _batch_size(plan: Plan) -> int:
    config = plan.reading.config
    return plan.settings.batch_size or (config.batch_size() if config else None) or USUAL_BATCH_SIZE


def _sum_for(by_split: Mapping[str, Histogram], split: str | None) -> Histogram:
    total = Histogram()
    for name, histogram in by_split.items():
        if split in (None, name):
            total.add(histogram)
    return total


def _recommended(lengths: Histogram, bounds: Bounds, reserve: int) -> RecommendedLimit:
    """The smallest power of two that holds nearly every example, or else the most that the model allows."""
    needed = max(lengths.covering((_PERCENT_TO_HOLD,))[0] + reserve, _SMALLEST_RECOMMENDED)
    wanted = (1 << (needed - 1).bit_length()) - reserve
    limit = min(wanted, bounds.crash_length or wanted, bounds.trained_length or wanted)
    values, counts = lengths.arrays()
    return {
        "max_length": limit + reserve,
        "examples_cut": lengths.above(limit),
        "tokens_lost": int(np.maximum(values - limit, 0) @ counts),
        "is_the_models_most": limit < wanted,
    }

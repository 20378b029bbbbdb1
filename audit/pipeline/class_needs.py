"""The least limit at which each class keeps a row. From it a scan foresees a fix that would lose a whole class."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints, run_starts
from audit.core.measurements import Columns
from audit.core.records import Bounds
from audit.repair.costs import needs_a_cut

MOST_CLASSES = 10_000  # With more distinct labels than this, they are not classes.
_LIMIT_BITS = 28
NO_LIMIT_HELPS = (1 << _LIMIT_BITS) - 1


class Need(NamedTuple):
    rows: int
    limit: int


@dataclass
class ClassNeeds:
    by_key: dict[int, Need] = field(default_factory=dict)

    @classmethod
    def of(cls, columns: Columns, errors: Ints, bounds: Bounds) -> ClassNeeds:
        if "class_key" not in columns:
            return cls()
        lengths, keys = np.minimum(columns["length"], NO_LIMIT_HELPS), columns["class_key"]
        limits = np.where(needs_a_cut(columns, errors, bounds), lengths, NO_LIMIT_HELPS)
        limits = np.where(errors == 0, np.minimum(lengths, bounds.max_length or NO_LIMIT_HELPS), limits)
        # One number holds both, so one sort puts each class's least limit first.
        both = np.sort((keys << _LIMIT_BITS | limits)[keys != 0])
        starts = run_starts(both >> _LIMIT_BITS)[: MOST_CLASSES + 1]
        firsts = zip(both[starts].tolist(), np.diff(starts, append=len(both)).tolist(), strict=True)
        return cls({first >> _LIMIT_BITS: Need(rows, first & NO_LIMIT_HELPS) for first, rows in firsts})

    def add(self, other: ClassNeeds) -> None:
        for key, need in other.by_key.items() if len(self.by_key) <= MOST_CLASSES else ():
            own = self.by_key.get(key, Need(0, NO_LIMIT_HELPS))
            self.by_key[key] = Need(own.rows + need.rows, min(own.limit, need.limit))

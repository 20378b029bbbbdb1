"""Counts the rows of a file that the trainer cannot read at all."""

from __future__ import annotations

import numpy as np

from audit.core.arrays import Ragged
from audit.core.measurements import Measurements
from audit.core.records import Flag
from audit.formats.base import Batch
from audit.measure.base import Measurer


class RefusedMeasurer(Measurer):
    def _measure(self, batch: Batch) -> Measurements:
        measurements = Measurements.of(Ragged.of([np.zeros(0, np.int64)] * batch.size))
        measurements.flag(np.arange(batch.size), Flag.REJECTED)
        return measurements

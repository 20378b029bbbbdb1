"""Signs that lie in the course of the loss, and not in any one line."""

from __future__ import annotations

import math
import re

import polars as pl

from audit.diagnose.search import Hit, hit_at

_NUMBER = r"""['"]: '?(-?[0-9]+\.?[0-9]*(?:e[+-]?[0-9]+)?|nan)"""
_LOSS = r"""['"]loss""" + _NUMBER
_GRADIENT = re.compile("grad_norm" + _NUMBER)
# A sound preference run logs ln 2 for its first two or three steps.
_STUCK_RECORDS = 5
_ZERO_RECORDS = 3


class Losses:
    """The first and the last few of Trainer's `{'loss': ...}` records."""

    def __init__(self) -> None:
        self._first: Hit | None = None
        self._last: list[Hit] = []

    def read(self, batch: pl.Series, lines_before: int) -> None:
        places = batch.str.contains(_LOSS).arg_true()
        if self._first is None and len(places):
            self._first = hit_at(batch, places[0], lines_before + places[0] + 1, _LOSS)
        latest = [hit_at(batch, place, lines_before + place + 1, _LOSS) for place in places.tail(_STUCK_RECORDS)]
        self._last = (self._last + latest)[-_STUCK_RECORDS:]

    @property
    def began_sound(self) -> bool:
        return self._first is not None and _loss(self._first) > 0

    def signs(self) -> dict[str, Hit]:
        if len(self._last) == _STUCK_RECORDS and all(abs(_loss(hit) - math.log(2)) < 1e-4 for hit in self._last):
            return {"loss stuck at 0.6931": self._last[0]}
        last = self._last[-_ZERO_RECORDS:]
        if len(last) == _ZERO_RECORDS and all(map(self._is_dead, last)):
            return {"zero loss": last[0]}
        return {}

    def _is_dead(self, hit: Hit) -> bool:
        """A loss of 0 is normal in GRPO, and for a model that has learnt its data and still has a gradient."""
        record = hit.context[-1]
        if _loss(hit) != 0 or "reward" in record:
            return False
        gradient = _GRADIENT.search(record)
        return not float(gradient[1]) > 0 if gradient else not self.began_sound


def _loss(hit: Hit) -> float:
    match = re.search(_LOSS, hit.context[-1])
    return float(match[1]) if match else math.nan

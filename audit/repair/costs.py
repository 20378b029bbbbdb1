"""What each strategy would keep at any limit, from lengths alone: exact for drop, a range for the other two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints, Mask
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag, Layout
from audit.repair.both_ends import MOST_NEEDED
from audit.rules.base import judge
from audit.shapes.registry import shape_of

CUTTING = ("truncate", "chunk")


class Figures(NamedTuple):
    examples: int = 0
    rows: int = 0
    tokens: int = 0
    answers_lost: int = 0

    def plus(self, other: Figures) -> Figures:
        return Figures(*(own + more for own, more in zip(self, other, strict=True)))


class _Leeway(NamedTuple):
    """How far real cuts stray from what lengths suggest. Measured on public data, with a margin."""

    context: int  # tokens beside an answer that its prompt and markers may need
    least_fill: float  # of the limit, in a row that was cut
    least_chunked: float  # of a row's tokens, in all its chunks
    most_chunked: float


_PLAIN = _Leeway(context=8, least_fill=0.85, least_chunked=0.98, most_chunked=1.02)
_SEVERAL_PARTS = _Leeway(context=48, least_fill=0.6, least_chunked=0.4, most_chunked=1.45)
_TURNS = _Leeway(context=96, least_fill=0.25, least_chunked=0.4, most_chunked=1.5)
_MOST_FRAMING_TOKENS = 3  # in each chunk


def answers_in(columns: Columns) -> Ints:
    """How many answers each row has to lose. An encoder-decoder's target is one."""
    answers: Ints = (columns["flags"] & Flag.UNMEASURED == 0) * columns.get("answers", int("target_length" in columns))
    return answers


def _is_sound(columns: Columns, errors: Ints, bounds: Bounds) -> Mask:
    """Whether a row would have no error under a limit that is high enough."""
    if errors.any():
        errors = errors & judge(columns, replace(bounds, max_length=None, max_target_length=None))
    sound: Mask = (errors == 0) & (columns["flags"] & (Flag.SAME_SIDES | Flag.UNMEASURED) == 0)
    if "target_length" in columns and bounds.max_target_length:
        sound &= columns["target_length"] <= bounds.max_target_length
    return sound


def needs_a_cut(columns: Columns, errors: Ints, bounds: Bounds) -> Mask:
    return np.asarray(_is_sound(columns, errors, bounds) & (errors != 0))


def cost_counts(columns: Columns, errors: Ints, bounds: Bounds) -> dict[str, int]:
    """Totals at the run's own limit: of the rows that are `clean`, and of those that need a `cut`."""
    lengths, answers = columns["length"] * (columns["flags"] & Flag.UNMEASURED == 0), answers_in(columns)
    counts = {"answers": int(answers.sum())}
    for name, rows in (("clean", errors == 0), ("cut", needs_a_cut(columns, errors, bounds))):
        counts[f"{name}.rows"] = int(np.count_nonzero(rows))
        counts[f"{name}.tokens"] = int(lengths[rows].sum())
        counts[f"{name}.answers"] = int(answers[rows].sum())
    return counts


def cost_histograms(columns: Columns, errors: Ints, bounds: Bounds, layout: Layout) -> dict[str, Histogram]:
    """Rows, tokens and answers by the limit from which a row `fits`, `surely` outlives a cut, and `maybe` does."""
    sound = _is_sound(columns, errors, bounds)
    lengths, answers = columns["length"][sound], answers_in(columns)[sound]
    surely = maybe = np.zeros_like(lengths)
    if "longest_answer" in columns and shape_of(layout).tokenizes:
        # A lone answer runs to the end of its row, on the longer side of a pair too.
        size = np.where(answers == 1, lengths - columns["answer_start"][sound], columns["longest_answer"][sound])
        surely, maybe = size, size * (answers == 1)
    elif "answer_start" in columns:
        surely = columns["answer_start"][sound]
    if "media_end" in columns:  # Every image stays, and perhaps all that comes before the last.
        surely, maybe = surely + columns["media_end"][sound], maybe + columns["media_tokens"][sound]
    elif layout.media_setup:  # A transcript is never cut.
        surely = maybe = lengths
    # A list of tools is never cut, and may fill the limit alone.
    context = lengths if "tools" in layout.columns else _leeway(layout).context
    context = context + MOST_NEEDED * shape_of(layout).has_prompt
    histograms = {"fits.answers": Histogram.weighted(lengths, answers)}
    for name, limits in (("fits", lengths), ("surely", np.minimum(surely + context, lengths)), ("maybe", maybe)):
        histograms[f"{name}.rows"] = Histogram.of(limits)
        histograms[f"{name}.tokens"] = Histogram.weighted(limits, lengths)
    return histograms


def is_plain(layout: Layout) -> bool:
    """Whether an example is one stretch of text or ids, any part of which may go."""
    return not layout.conversational and len(layout.columns.keys() - {"label", "attention_mask"}) == 1


def _leeway(layout: Layout) -> _Leeway:
    return _PLAIN if is_plain(layout) else _TURNS if layout.conversational else _SEVERAL_PARTS


class Forecast:
    """Reads the sums of `cost_histograms` over a whole dataset."""

    def __init__(self, histograms: Mapping[str, Histogram], answers: int, layouts: Sequence[Layout]) -> None:
        self._histograms, self._answers = histograms, answers
        self._leeway = max(_leeway(layout) for layout in layouts)
        self._chunks = {shape_of(layout).can_chunk(layout) for layout in layouts}

    def _up_to(self, name: str, limit: int) -> int:
        return self._histograms[name].count - self._histograms[name].above(limit)

    def dropping(self, limit: int) -> Figures:
        rows = self._up_to("fits.rows", limit)
        answers_lost = self._answers - self._up_to("fits.answers", limit)
        return Figures(rows, rows, self._up_to("fits.tokens", limit), answers_lost)

    def cutting(self, strategy: str, limit: int) -> tuple[Figures, Figures]:
        """The least and the most that each figure is likely to be."""
        base = self.dropping(limit)
        kinds = self._chunks if strategy == "chunk" else {False}
        lows, highs = zip(*(self._gain(base, limit, chunks) for chunks in kinds), strict=True)
        low, high = Figures(*map(min, zip(*lows, strict=True))), Figures(*map(max, zip(*highs, strict=True)))
        return base.plus(low), base.plus(high)

    def _gain(self, base: Figures, limit: int, chunks: bool) -> tuple[Figures, Figures]:
        """What cutting adds to `base`, at least and at most."""
        leeway = self._leeway
        surely, maybe = (self._up_to(f"{name}.rows", limit) - base.rows for name in ("surely", "maybe"))
        hopeless = self._histograms["maybe.rows"].above(limit)  # Each has one answer.
        most_saved = max(self._histograms["fits.answers"].above(limit) - hopeless, 0)
        least_saved = min(surely, most_saved) if leeway is not _SEVERAL_PARTS else 0
        # Cuts fall between words, which costs a short limit more.
        fill = max(leeway.least_fill - 4 / limit, 0.1)
        low = Figures(surely, surely, int(surely * limit * fill), -most_saved)
        high = Figures(maybe, maybe, maybe * limit, -least_saved)
        if not chunks:
            return low, high
        least, most = (self._up_to(f"{name}.tokens", limit) - base.tokens for name in ("surely", "maybe"))
        least = int(least * leeway.least_chunked)
        most_rows = int(most * leeway.most_chunked / (limit * fill)) + maybe
        most_rows = min(most_rows, most_saved) if leeway is _TURNS and most_saved else most_rows
        most = min(int(most * leeway.most_chunked) + most_rows * _MOST_FRAMING_TOKENS, most_rows * limit)
        low = low._replace(rows=max(surely, least // limit), tokens=min(least, most))
        return low, high._replace(rows=max(most_rows, low.rows), tokens=most)

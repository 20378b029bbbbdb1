"""What each strategy would keep, from lengths alone: exact for drop, an estimate for the other two."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints
from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag, Layout
from audit.rules.registry import bit_of
from audit.rules.rows import answer_cut_off, pair_collapses, too_long
from audit.shapes.registry import shape_of

_TEXT_FILL = 0.96  # Cuts at sentences and paragraphs leave chunks about this full.
_LEAST_CONTEXT = 8  # Tokens beside an answer that its prompt and markers need.
_LEAST_CHAT_CONTEXT = 32


def answers_in(columns: Columns) -> Ints:
    """How many answers each row has to lose. An encoder-decoder's target is one."""
    answers: Ints = (columns["flags"] & Flag.UNMEASURED == 0) * columns.get("answers", int("target_length" in columns))
    return answers


class _Kept(NamedTuple):
    """For each long example, what a strategy keeps of it."""

    rows: Ints
    tokens: Ints
    answers: Ints


def strategy_costs(columns: Columns, errors: Ints, bounds: Bounds, layout: Layout) -> dict[str, int]:
    """Keys are `STRATEGY.FIGURE`, beside `answers`, the number there is to lose."""
    lengths = columns["length"] * (columns["flags"] & Flag.UNMEASURED == 0)
    answers = answers_in(columns)
    of_length = sum(map(bit_of, (too_long, answer_cut_off, pair_collapses)))
    clean = errors == 0
    long = ~clean & (errors & ~of_length == 0) & (columns["flags"] & Flag.SAME_SIDES == 0)
    if "target_length" in columns and bounds.max_target_length:
        long &= columns["target_length"] <= bounds.max_target_length

    estimate = _Estimate({name: values[long] for name, values in columns.items()}, bounds.max_length or 1, layout)
    truncated, nothing = estimate.truncated(), lengths[:0]
    strategies = {
        "truncate": truncated,
        "chunk": estimate.chunked() if shape_of(layout).can_chunk(layout) else truncated,
        "drop": _Kept(nothing, nothing, nothing),
    }
    costs = {"answers": int(answers.sum())}
    for strategy, kept in strategies.items():
        costs[f"{strategy}.examples"] = int(clean.sum() + np.count_nonzero(kept.rows))
        costs[f"{strategy}.rows"] = int(clean.sum() + kept.rows.sum())
        costs[f"{strategy}.tokens"] = int(lengths[clean].sum() + kept.tokens.sum())
        costs[f"{strategy}.answers_lost"] = int(answers[~clean].sum() - kept.answers.sum())
    return costs


class _Estimate:
    """`columns` holds the examples whose only fault is their length."""

    def __init__(self, columns: Columns, limit: int, layout: Layout) -> None:
        self._columns, self._limit, self._shape = columns, limit, shape_of(layout)
        self._sizes, self._answers = columns["length"], answers_in(columns)
        self._too_big = np.zeros(len(self._sizes), np.int64)  # 1 where an answer cannot fit even alone
        if "longest_answer" in columns and self._shape.tokenizes:
            room = limit - (_LEAST_CHAT_CONTEXT if layout.conversational else _LEAST_CONTEXT)
            self._too_big = (columns["longest_answer"] > room) * 1
        self._survives = (self._answers > self._too_big) | (self._answers == 0)
        self._fill = _TEXT_FILL if self._shape.tokenizes else 1.0

    def truncated(self) -> _Kept:
        sizes, answers, limit, survives = self._sizes, self._answers, self._limit, self._survives
        if self._shape.cuts_between_turns:
            kept = np.clip(answers * limit // np.maximum(sizes, 1), 1, np.maximum(answers - self._too_big, 1))
            return _Kept(
                survives, np.minimum(sizes * kept // np.maximum(answers, 1), limit) * survives, kept * survives
            )
        if not self._shape.tokenizes and "answer_end" in self._columns:
            left = self._columns["answer_start"] < limit
            whole = self._columns["answer_end"] <= limit
            return _Kept(left, limit * left, np.where(whole, answers, answers * limit // sizes))
        return _Kept(survives, np.minimum(sizes, limit) * self._fill * survives, answers * survives)

    def chunked(self) -> _Kept:
        lost = self._too_big * self._columns.get("longest_answer", self._sizes)
        tokens = np.maximum(self._sizes - lost, 0) * self._survives
        rows, answers = np.ceil(tokens / (self._limit * self._fill)), self._answers - self._too_big
        return _Kept(np.minimum(rows, answers) if self._shape.cuts_between_turns else rows, tokens, answers)

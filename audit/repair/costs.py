"""What each strategy would keep, from lengths alone: exact for drop, an estimate for the other two."""

from __future__ import annotations

import numpy as np

from audit.core.arrays import Ints
from audit.core.records import Bounds, Flag, Layout
from audit.measure.base import Columns
from audit.rules.registry import bit_of
from audit.rules.rows import answer_cut_off, pair_collapses, too_long

_TEXT_FILL = 0.96  # Cuts at sentences and paragraphs leave chunks about this full.
_LEAST_CONTEXT = 8  # Tokens beside an answer that its prompt and markers need.
_LEAST_CHAT_CONTEXT = 32


def answers_in(columns: Columns) -> Ints:
    """How many answers each row has to lose. An encoder-decoder's target is one."""
    answers: Ints = (columns["flags"] & Flag.UNMEASURED == 0) * columns.get("answers", int("target_length" in columns))
    return answers


def strategy_costs(columns: Columns, errors: Ints, bounds: Bounds, layout: Layout) -> dict[str, int]:
    """Keys are `STRATEGY.FIGURE`, beside `answers`, the number there is to lose."""
    measured = columns["flags"] & Flag.UNMEASURED == 0
    lengths = columns["length"] * measured
    answers = answers_in(columns)
    of_length = sum(map(bit_of, (too_long, answer_cut_off, pair_collapses)))
    clean = errors == 0
    long = ~clean & (errors & ~of_length == 0) & (columns["flags"] & Flag.SAME_SIDES == 0)
    if "target_length" in columns and bounds.max_target_length:
        long &= columns["target_length"] <= bounds.max_target_length

    limit = bounds.max_length or 1
    size, own = lengths[long], answers[long]
    too_big = np.zeros(len(size), np.int64)
    if "longest_answer" in columns and layout.shape != "tokens":
        room = limit - (_LEAST_CHAT_CONTEXT if layout.conversational else _LEAST_CONTEXT)
        too_big = (columns["longest_answer"][long] > room) * 1
    survives = (own > too_big) | (own == 0)
    fill = 1.0 if layout.shape == "tokens" else _TEXT_FILL

    if layout.shape == "chat":
        kept = np.clip(own * limit // np.maximum(size, 1), 1, np.maximum(own - too_big, 1))
        truncated = survives, np.minimum(size * kept // np.maximum(own, 1), limit) * survives, kept * survives
    elif layout.shape == "tokens" and "answer_end" in columns:
        left = columns["answer_start"][long] < limit
        truncated = (left, limit * left, np.where(columns["answer_end"][long] <= limit, own, own * limit // size))
    else:
        truncated = survives, (np.minimum(size, limit) * fill * survives), own * survives
    chunked = truncated
    if layout.can_chunk:
        whole = np.maximum(size - too_big * columns.get("longest_answer", lengths)[long], 0) * survives
        pieces = np.ceil(whole / (limit * fill))
        chunked = (np.minimum(pieces, own - too_big) if layout.shape == "chat" else pieces, whole, own - too_big)

    costs = {"answers": int(answers.sum())}
    for strategy, (rows, tokens, kept) in (("truncate", truncated), ("chunk", chunked), ("drop", (size[:0],) * 3)):
        costs[f"{strategy}.examples"] = int(clean.sum() + np.count_nonzero(rows))
        costs[f"{strategy}.rows"] = int(clean.sum() + rows.sum())
        costs[f"{strategy}.tokens"] = int(lengths[clean].sum() + tokens.sum())
        costs[f"{strategy}.answers_lost"] = int(answers[~clean].sum() - kept.sum())
    return costs

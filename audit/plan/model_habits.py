"""What the model stops on, and which of its tokens it never learned."""

from __future__ import annotations

from dataclasses import replace

from audit.core.records import Bounds
from audit.model.weights import all_zero_rows
from audit.plan.chosen_model import ChosenModel
from audit.tokenizing.spec import TokenizerSpec

# Reading every row of a large table would take longer than a scan. Reserved tokens lie at its ends.
_ROWS_READ_WHOLE = 60_000
_ROWS_AT_EACH_END = 2048


def with_model_habits(bounds: Bounds, model: ChosenModel, tokenizer: TokenizerSpec | None) -> Bounds:
    if model.stand_in:
        return bounds
    facts, special = model.facts, model.facts.special_ids | (tokenizer.special_ids if tokenizer else {})
    # A Trainer adds the tokenizer's EOS to those that generation stops on.
    stop_ids = {*facts.stop_ids, *([special["eos"]] if "eos" in special else [])}
    generates = bounds.causal and not bounds.num_labels
    resized = bounds.embedding_rows != facts.limits.embedding_rows
    # The padding's row is zero by design.
    untrained = [index for index in _zero_rows(model, tokenizer) if index != facts.special_ids.get("pad")]
    return replace(
        bounds,
        stop_ids=tuple(sorted(stop_ids)) if generates else (),
        output_rows=facts.output_rows if generates and not resized else None,
        untrained_ids=(*bounds.untrained_ids, *untrained),
    )


def _zero_rows(model: ChosenModel, tokenizer: TokenizerSpec | None) -> list[int]:
    rows = model.facts.limits.embedding_rows
    if model.files is None or rows is None:
        return []
    ids = (
        {*range(rows)}
        if rows <= _ROWS_READ_WHOLE
        else {*range(_ROWS_AT_EACH_END), *range(rows - _ROWS_AT_EACH_END, rows)}
    )
    return all_zero_rows(model.files, ids.union(tokenizer.control_tokens.values() if tokenizer else ()), rows) or []

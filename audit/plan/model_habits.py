"""What the model stops on, and which of its tokens it never learned."""

from __future__ import annotations

from audit.model.weights import all_zero_rows
from audit.plan.chosen_model import ChosenModel
from audit.tokenizing.spec import TokenizerSpec

# Reading every row of a large table would take longer than a scan. Reserved tokens lie at its ends.
_ROWS_READ_WHOLE = 60_000
_ROWS_AT_EACH_END = 2048


def stop_ids(model: ChosenModel, tokenizer: TokenizerSpec | None) -> tuple[int, ...]:
    """A Trainer adds the tokenizer's EOS to those that generation stops on."""
    special = model.facts.special_ids | (tokenizer.special_ids if tokenizer else {})
    return tuple(sorted({*model.facts.stop_ids, *([special["eos"]] if "eos" in special else [])}))


def untrained_ids(model: ChosenModel, tokenizer: TokenizerSpec | None) -> list[int]:
    """Those whose row is all zero, which the padding's is by design."""
    return [index for index in _zero_rows(model, tokenizer) if index != model.facts.special_ids.get("pad")]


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

"""The limits of a live model: its config's, corrected by the tables that it really has."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from audit.model.files import ModelFiles
from audit.model.limits import ModelFacts, read_facts

_POSITION_TABLES = ("wpe", "position_embeddings")


def live_facts(wrapped: Any) -> ModelFacts:
    """The model's configs are written out, and read as those of any other."""
    model = inner_model(wrapped)
    configs = {"config.json": model.config.to_dict() | {"architectures": [type(model).__name__]}}
    if generation := getattr(model, "generation_config", None):
        configs["generation_config.json"] = generation.to_dict()
    if adapter := getattr(wrapped, "active_peft_config", None):
        configs["adapter_config.json"] = adapter.to_dict()
    with tempfile.TemporaryDirectory(prefix="audit-") as folder:
        for name, config in configs.items():
            Path(folder, name).write_text(json.dumps(config, default=str))
        facts = read_facts(ModelFiles("", (Path(folder),)))
    return _with_positions(_with_token_tables(facts, model), model)


def inner_model(model: Any) -> Any:
    """Without the wrappers of torch.compile, of distributed training and of PEFT."""
    for wrapper in ("_orig_mod", "module"):
        model = model._modules.get(wrapper, model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _rows(table: Any) -> int | None:
    """Sharded weights are empty on most ranks, and a layer that PEFT wraps knows its size only through them."""
    size = getattr(table, "num_embeddings", None) or getattr(table, "out_features", None)
    weight = getattr(table, "weight", None)
    return int(weight.shape[0]) if weight is not None and weight.ndim == 2 and weight.shape[1] > 1 else size


def _with_token_tables(facts: ModelFacts, model: Any) -> ModelFacts:
    rows, written = _rows(model.get_input_embeddings()), _rows(model.get_output_embeddings())
    if rows is None:
        return facts
    explanation = facts.limits.explanation | {"embedding_rows": "the rows of the live model's embedding"}
    return replace(
        facts,
        limits=replace(facts.limits, embedding_rows=rows, explanation=explanation),
        target_embedding_rows=written if facts.encoder_decoder else None,
        output_rows=written if written and written < rows else None,
    )


def _with_positions(facts: ModelFacts, model: Any) -> ModelFacts:
    """A script may have swapped the position table and left the config as it was."""
    sizes = [_rows(module) for name, module in model.named_modules() if name.rpartition(".")[2] in _POSITION_TABLES]
    if len(sizes) != 1 or not (sizes[0] and facts.crash_length and facts.position_rows):
        return facts
    declared = getattr(model.config, "max_position_embeddings", None)
    if declared != facts.position_rows or sizes[0] >= declared:
        return facts  # A larger table may be the family's own offset, and the config's limit is then still safe.
    length = facts.crash_length - (declared - sizes[0])
    explanation = facts.limits.explanation | {"max_length": f"the live position table has {sizes[0]:,} rows"}
    limits = replace(facts.limits, max_length=length, explanation=explanation)
    return replace(facts, limits=limits, crash_length=length, position_rows=sizes[0])


def zero_rows(wrapped: Any) -> tuple[int, ...]:
    """The ids whose embedding is all zero, other than the padding's."""
    table = inner_model(wrapped).get_input_embeddings()
    weight = getattr(table, "weight", None)
    if weight is None or weight.ndim != 2 or weight.is_meta or not weight.is_floating_point():
        return ()
    ids = (~weight.detach().any(dim=1)).nonzero().flatten().tolist()
    return tuple(index for index in ids if index != getattr(table, "padding_idx", None))

# mypy: disable-error-code="import-not-found"
"""Rows to ids where axolotl prepares nothing, and its collator hands each chat to the model's processor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from axolotl.loaders import load_processor
from axolotl.processing_strategies import get_processing_strategy
from axolotl.utils.chat_templates import get_chat_template_from_config
from axolotl.utils.collators.mm_chat import MultiModalChatDataCollator


def collating_encoder(cfg: Any, tokenizer: Any) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """The collator is made here, since the trainer's builder cannot be imported without a GPU's packages."""
    processor = load_processor(cfg, tokenizer)  # It may set image_size.
    first = cfg.datasets[0]  # Its masking holds for every dataset.
    strategy = get_processing_strategy(
        processor,
        get_chat_template_from_config(cfg=cfg, tokenizer=tokenizer) if cfg.chat_template else None,
        cfg.chat_template,
        image_size=cfg.image_size,
        image_resize_algorithm=cfg.image_resize_algorithm,
        train_on_inputs=bool(cfg.train_on_inputs),
        roles_to_train=first.get("roles_to_train"),
        train_on_eos=first.get("train_on_eos"),
        role_boundaries_override=cfg.role_boundaries or None,
        field_messages=list(filter(None, (own.get("field_messages") for own in cfg.datasets))) or None,
        model_type=cfg.model_config_type,
    )
    collate = MultiModalChatDataCollator(tokenizer, strategy)

    def encode(row: dict[str, Any]) -> dict[str, Any]:
        batch = collate([row])
        return {"sequences": [(batch["input_ids"][0].tolist(), batch["labels"][0].tolist())]}

    return encode

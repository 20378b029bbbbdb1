"""`audit.scan_trainer`: a scan of the batches that a live trainer would feed its model."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from audit.core.errors import AuditError
from audit.core.settings import Settings, resolve
from audit.model.limits import ModelFacts
from audit.plan.chosen_model import ChosenModel
from audit.plan.plan import Extras, Plan, make_plan
from audit.plan.python_data import stream_doubts
from audit.tokenizing.tokenizer import live_tokenizer
from audit.trainers.base import read_run
from audit.trainers.live.batches import BatchReader
from audit.trainers.live.collated import LiveTrainer, store
from audit.trainers.live.collating import Collating, random_state_kept, splits_of
from audit.trainers.live.tables import inner_model, live_facts, zero_rows


def plan_for_trainer(trainer: Any, given: Mapping[str, Any], stream_rows: int, scratch: str) -> Plan:
    """The collated rows are stored in `scratch`, which must outlive the run."""
    if not hasattr(trainer, "_get_collator_with_removed_columns") or not hasattr(inner_model(trainer.model), "config"):
        raise AuditError(f"scan_trainer takes a transformers.Trainer with its model, not {type(trainer).__name__}.")
    splits = splits_of(trainer)
    if not splits:
        raise AuditError("The trainer has no train_dataset and no eval_dataset. Pass it one first.")
    # The trainer itself says all that settings could say of the model and the rows.
    asked = resolve(given)[0]
    settings = Settings(
        ignore=asked.ignore,
        excerpts=asked.excerpts,
        workers=asked.workers,
        batch_size=trainer.args.per_device_train_batch_size,
    )
    with tempfile.TemporaryDirectory(prefix="audit-") as configs:
        facts = live_facts(trainer.model, Path(configs))

    filled: dict[str, set[str]] = {}
    cut_short: list[str] = []
    with random_state_kept():
        for split, dataset in splits.items():
            collating = Collating(trainer, split, _reader(trainer, facts), stream_rows)
            filled[f"{split}.parquet"] = store(collating.rows(dataset), f"{scratch}/{split}.parquet")
            cut_short += [split] if collating.is_cut_short else []
    reading = replace(
        read_run(LiveTrainer(filled, zero_rows(trainer.model)), settings),
        doubts=stream_doubts(cut_short, stream_rows),
        notes=("What the trainer cut or left out while it prepared its datasets: scan their source for that.",),
    )
    model = inner_model(trainer.model)
    chosen = ChosenModel(settings, _tokenizer(trainer), model.name_or_path or type(model).__name__, None, facts)
    return make_plan([scratch], settings, extras=Extras(model=chosen, reading=reading, in_memory=True))


def _reader(trainer: Any, facts: ModelFacts) -> BatchReader:
    # A subclass or a loss function may need no labels. The stock trainer takes the model's own loss.
    is_stock = type(trainer).compute_loss.__qualname__ == "Trainer.compute_loss"
    takes_the_models_loss = is_stock and not getattr(trainer, "compute_loss_func", None)
    return BatchReader(
        facts.limits.embedding_rows,
        facts.crash_length,
        facts.encoder_decoder,
        masks_at_random=bool(getattr(trainer.data_collator, "mlm", False)),
        needs_labels=tuple(trainer.label_names) if takes_the_models_loss else (),
    )


def _tokenizer(trainer: Any) -> Any:
    """It names tokens and knows EOS. Stored ids can be measured without one."""
    holders = (getattr(trainer, "processing_class", None), trainer.data_collator)
    for candidate in (getattr(holder, "tokenizer", holder) for holder in holders):
        with suppress(AuditError):
            live_tokenizer(candidate)
            return candidate
    return None

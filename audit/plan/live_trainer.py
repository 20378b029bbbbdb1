"""The plan for a trainer that is an object in this process."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from audit.core.errors import AuditError
from audit.core.settings import Settings, resolve
from audit.plan.chosen_model import ChosenModel
from audit.plan.plan import Plan, make_plan
from audit.plan.python_data import stream_doubts
from audit.tokenizing.tokenizer import live_tokenizer
from audit.trainers.base import read_run
from audit.trainers.live.collated import collate
from audit.trainers.live.prompts import generates, with_room_to_generate
from audit.trainers.live.tables import inner_model, live_facts


def plan_for_trainer(trainer: Any, given: Mapping[str, Any], stream_rows: int, scratch: str) -> Plan:
    """For the batches that it would feed its model. They are stored in `scratch`, which must outlive the run."""
    if not hasattr(trainer, "_get_collator_with_removed_columns") or not hasattr(inner_model(trainer.model), "config"):
        raise AuditError(f"scan_trainer takes a transformers.Trainer with its model, not {type(trainer).__name__}.")
    # The trainer itself says all that settings could say of the model and the rows.
    asked = resolve(given)[0]
    settings = Settings(
        ignore=asked.ignore,
        excerpts=asked.excerpts,
        workers=asked.workers,
        batch_size=trainer.args.per_device_train_batch_size,
    )
    facts = live_facts(trainer.model)
    if generates(trainer):
        settings = with_room_to_generate(settings, trainer, facts)
    live, cut_short = collate(trainer, facts, stream_rows, scratch)
    note = "What the trainer cut or left out while it prepared its datasets: scan their source for that."
    reading = replace(read_run(live, settings), doubts=stream_doubts(cut_short, stream_rows), notes=(note,))
    model = inner_model(trainer.model)
    chosen = ChosenModel(settings, _tokenizer(trainer), model.name_or_path or type(model).__name__, None, facts)
    return make_plan([scratch], settings, model=chosen, reading=reading, in_memory=True)


def _tokenizer(trainer: Any) -> Any:
    """It names tokens and knows EOS. Stored ids can be measured without one."""
    holders = (getattr(trainer, "processing_class", None), trainer.data_collator)
    for candidate in (getattr(holder, "tokenizer", holder) for holder in holders):
        with suppress(AuditError):
            live_tokenizer(candidate)
            return candidate
    return None

"""Keys each piece on all that its measurements depend on, so that saved work is reused only while it is right."""

import os
from datetime import date

from audit.core.code_digest import code_digest, digest_of
from audit.plan.context import PlannedPiece, WorkerContext
from audit.plan.layouts import LaidOut
from audit.tokenizing import compiled
from audit.trainers.base import Trainer


def keyed_pieces(laid_out: list[LaidOut], context: WorkerContext, trainer: Trainer) -> list[PlannedPiece]:
    identity = _identity(context, trainer)
    pieces = []
    for found, layout in laid_out:
        file = found.file
        stamp = file.stamp or os.urandom(8).hex()
        about = digest_of((identity, file.path, stamp, file.format, *file.dialect, layout))
        pieces += [PlannedPiece(own, layout, digest_of((about, own[1:]))) for own in found.pieces]
    return pieces


def _identity(context: WorkerContext, trainer: Trainer) -> str:
    """Everything but the file that a measurement depends on. The length limit is not part of it."""
    bounds, tokenizer = context.bounds, context.tokenizer
    dated = any("strftime_now" in source for source in context.chat_templates.values())
    parts = (
        code_digest(),
        compiled.VERSION,
        tokenizer and (tokenizer.digest, tokenizer.special_tokens, tokenizer.feeds_type_ids),
        context.chat_templates,
        dated and date.today(),
        context.add_eos,
        (trainer.name, context.session.fingerprint),
        (bounds.embedding_rows, bounds.target_embedding_rows, bounds.causal, bounds.labels_are_classes),
        (bounds.stop_ids, bounds.output_rows, bounds.untrained_ids),
    )
    return digest_of(parts)

"""What a worker is given: the context that every task of a run shares, once, and pieces. It needs no hub.

Each piece is keyed on all that its measurements depend on, so that saved work is reused only while it is right.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import NamedTuple

from audit.core.code_digest import code_digest, digest_of
from audit.core.fields import FieldIntent
from audit.core.records import Bounds, Layout
from audit.formats.base import Batch, Piece
from audit.formats.registry import format_of
from audit.measure.base import Measurer
from audit.measure.fields.ledger import Ledger
from audit.measure.media import with_media
from audit.plan.layouts import LaidOut
from audit.tokenizing import compiled
from audit.tokenizing.compiled import Compiling
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.base import Trainer
from audit.trainers.session import Session


class PlannedPiece(NamedTuple):
    """A piece, and how to read examples from it."""

    piece: Piece
    layout: Layout
    key: str  # changes with anything that could change the piece's measurements

    def batches(self, whole_rows: bool = False) -> Iterator[Batch]:
        needed = [*self.layout.names, *self.layout.unused.media]
        return format_of(self.piece.file).read(self.piece, None if whole_rows else needed)


@dataclass(frozen=True)
class WorkerContext:
    bounds: Bounds
    add_eos: bool
    session: Session
    intent: FieldIntent
    compiling: Compiling | None = field(default=None, compare=False, repr=False)
    text_bytes: int = field(default=0, compare=False)  # about how much there is to tokenize
    early_engine: Engine | None = field(default=None, compare=False, repr=False)
    _measurers: dict[str, Measurer] = field(default_factory=dict, init=False, compare=False, repr=False)
    _ledgers: dict[str, Ledger] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return WorkerContext, (self.bounds, self.add_eos, self.session, self.intent)

    @property
    def tokenizer(self) -> TokenizerSpec | None:
        return self.session.tokenizer

    @property
    def chat_templates(self) -> dict[str, str]:
        return self.session.chat_templates

    @property
    def is_dated(self) -> bool:
        return any("strftime_now" in source for source in self.chat_templates.values())

    @cached_property
    def engine(self) -> Engine | None:
        if self.tokenizer is None:
            return None
        early = self.early_engine and self.early_engine.with_spec(self.tokenizer)
        return early or Engine(self.tokenizer, self.compiling, self.text_bytes)

    def token_name(self, index: int) -> str | None:
        return self.engine.token(index) if self.engine else None

    def measurer(self, layout: Layout) -> Measurer:
        if (key := repr(layout)) not in self._measurers:
            self._measurers[key] = with_media(self.session.measurer(layout, self.bounds, self.engine, self.add_eos))
        return self._measurers[key]

    def ledger(self, layout: Layout) -> Ledger:
        if (key := repr(layout)) not in self._ledgers:
            self._ledgers[key] = Ledger(self.measurer(layout), self.intent)
        return self._ledgers[key]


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
    parts = (
        code_digest(),
        compiled.VERSION,
        tokenizer and (tokenizer.digest, tokenizer.special_tokens, tokenizer.feeds_type_ids),
        context.chat_templates,
        context.is_dated and date.today(),
        (context.add_eos, context.intent),
        (trainer.name, context.session.fingerprint),
        (bounds.embedding_rows, bounds.target_embedding_rows, bounds.causal, bounds.labels_are_classes),
        (bounds.stop_ids, bounds.output_rows, bounds.untrained_ids),
    )
    return digest_of(parts)

"""What every task of a run shares. Workers get it once, and need no hub."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from audit.core.records import Bounds, Layout
from audit.formats.base import Batch, Piece
from audit.formats.registry import format_of
from audit.measure.base import Measurer
from audit.measure.stored import StoredMeasurer
from audit.measure.texts import TextMeasurer
from audit.shapes.base import Formatting, Renderer
from audit.tokenizing.compiled import Compiled
from audit.tokenizing.engine import Engine
from audit.tokenizing.tokenizer import TokenizerSpec


@dataclass(frozen=True, slots=True)
class PlannedPiece:
    """A piece, and how to read examples from it."""

    piece: Piece
    layout: Layout
    key: str  # changes with anything that could change the piece's measurements

    def batches(self, whole_rows: bool = False) -> Iterator[Batch]:
        columns: Sequence[str] | None = None if whole_rows else [*self.layout.names, *self.layout.media]
        return format_of(self.piece.file).read(self.piece, columns)


@dataclass(frozen=True)
class WorkerContext:
    bounds: Bounds
    tokenizer: TokenizerSpec | None
    chat_templates: dict[str, str]
    add_eos: bool
    compiling: Future[Compiled] | None = field(default=None, compare=False, repr=False)
    _measurers: dict[str, Measurer] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return WorkerContext, (self.bounds, self.tokenizer, self.chat_templates, self.add_eos)

    @cached_property
    def engine(self) -> Engine | None:
        if self.tokenizer is None:
            return None
        return Engine(self.tokenizer, self.compiling.result() if self.compiling else None)

    def token_name(self, index: int) -> str | None:
        return self.engine.token(index) if self.engine else None

    def measurer(self, layout: Layout) -> Measurer:
        if (key := repr(layout)) not in self._measurers:
            self._measurers[key] = self._new_measurer(layout)
        return self._measurers[key]

    def _new_measurer(self, layout: Layout) -> Measurer:
        engine = self.engine
        if layout.shape == "tokens":
            return StoredMeasurer(layout, self.bounds, engine)
        assert engine is not None
        special = engine.spec.special_tokens
        chat = _chat(tuple(self.chat_templates.items()), tuple(special.items())) if layout.conversational else None
        formatting = Formatting(special.get("eos_token", ""), self.add_eos, chat, tuple(engine.spec.control_tokens))
        return TextMeasurer(layout, self.bounds, engine, formatting)


@lru_cache(maxsize=4)
def _chat(sources: tuple[tuple[str, str], ...], special_tokens: tuple[tuple[str, str], ...]) -> Renderer:
    from audit.tokenizing.chat import ChatTemplate

    return ChatTemplate(dict(sources), dict(special_tokens))

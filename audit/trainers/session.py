"""A trainer's part in one run: its tokenizer and templates, its measurers, and any processes that they ask."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from audit.core.records import Bounds, Layout
from audit.measure.base import Measurer, RefusedMeasurer
from audit.measure.stored import StoredMeasurer
from audit.measure.texts import TextMeasurer
from audit.shapes.builder import Builder, Formatting, Renderer
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec


class ModelParts(NamedTuple):
    """How to get the model's tokenizer and templates, for a trainer that has none of its own."""

    load_tokenizer: Callable[[], TokenizerSpec | None]
    choose_templates: Callable[[TokenizerSpec], dict[str, str]]
    has_chats: bool

    def templates_for(self, tokenizer: TokenizerSpec | None) -> dict[str, str]:
        return self.choose_templates(tokenizer) if tokenizer and self.has_chats else {}


@dataclass(frozen=True)
class Toolkit:
    """What a worker has at hand for measuring."""

    bounds: Bounds
    engine: Engine | None
    chat_templates: dict[str, str]
    add_eos: bool

    @cached_property
    def chat(self) -> Renderer:
        from audit.tokenizing.chat import ChatTemplate

        return ChatTemplate(self.chat_templates, self.engine.spec.special_tokens if self.engine else {})

    def formatting(self, layout: Layout) -> Formatting:
        if self.engine is None:
            return Formatting()
        spec, chat = self.engine.spec, self.chat if layout.conversational else None
        return Formatting(spec.special_tokens.get("eos_token", ""), self.add_eos, chat, tuple(spec.control_tokens))


@dataclass(frozen=True)
class Session:
    """Measures with the usual formatting. It is sent to every worker, so all that it holds can be pickled."""

    tokenizer: TokenizerSpec | None
    chat_templates: dict[str, str]
    fingerprint: str = ""  # changes with anything else of the trainer's that could change an id or a label
    doubts: dict[str, str] = field(default_factory=dict)  # as in a Reading
    notes: tuple[str, ...] = ()
    untrained_ids: tuple[int, ...] = ()  # that the model's files do not show

    def embedding_rows(self, rows: int) -> int:
        """Of a model that comes with so many, once the trainer has resized it."""
        return rows

    def measurer(self, layout: Layout, toolkit: Toolkit) -> Measurer:
        """Rows to ids and labels."""
        if layout.trainer.is_refused:
            return RefusedMeasurer(layout, toolkit.bounds, toolkit.engine)
        builder = self._builder(layout, toolkit)
        if builder is None or toolkit.engine is None:
            return StoredMeasurer(layout, toolkit.bounds, toolkit.engine)
        return self._text_measurer(layout, toolkit.bounds, toolkit.engine, builder)

    def _builder(self, layout: Layout, toolkit: Toolkit) -> Builder | None:
        return shape_of(layout).builder(layout, toolkit.formatting(layout))

    def _text_measurer(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> Measurer:
        return TextMeasurer(layout, bounds, engine, builder)

    @property
    def survives_fork(self) -> bool:
        return True

    def stop(self) -> None:
        """Ends its processes."""

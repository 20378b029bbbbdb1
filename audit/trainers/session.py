"""A trainer's part in one run: its tokenizer and templates, its measurers, and any processes that they ask."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from audit.core.records import Bounds, Layout
from audit.measure.base import Measurer, RefusedMeasurer
from audit.measure.stored import StoredMeasurer
from audit.measure.texts import TextMeasurer
from audit.shapes.builder import Builder, Formatting
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.inside.markers import ForeignTemplate


class ModelParts(NamedTuple):
    """How to get the model's tokenizer and templates, for a trainer that has none of its own."""

    load_tokenizer: Callable[[], TokenizerSpec | None]
    choose_templates: Callable[[TokenizerSpec], dict[str, str]]
    has_chats: bool
    while_waiting: Callable[[Callable[[], bool]], object]  # It is given a test of whether the trainer is still loading.

    def templates_for(self, tokenizer: TokenizerSpec | None) -> dict[str, str]:
        return self.choose_templates(tokenizer) if tokenizer and self.has_chats else {}


@dataclass(frozen=True)
class Session:
    """Measures with the usual formatting. It is sent to every worker, so all that it holds can be pickled."""

    tokenizer: TokenizerSpec | None
    chat_templates: dict[str, str]
    fingerprint: str = ""  # changes with anything else of the trainer's that could change an id or a label
    doubts: dict[str, str] = field(default_factory=dict)  # as in a Reading
    notes: tuple[str, ...] = ()
    untrained_ids: tuple[int, ...] = ()  # that the model's files do not show
    foreign_templates: tuple[ForeignTemplate, ...] = ()  # of the trainer's, which do not suit the tokenizer
    has_frames: bool = False  # whether plain rows are measured by how the trainer framed others

    def embedding_rows(self, rows: int) -> int:
        """Of a model that comes with so many, once the trainer has resized it."""
        return rows

    def measurer(self, layout: Layout, bounds: Bounds, engine: Engine | None, add_eos: bool) -> Measurer:
        """Rows to ids and labels."""
        if layout.trainer.is_refused:
            return RefusedMeasurer(layout, bounds, engine)
        if engine and (builder := self._builder(layout, self._formatting(layout, engine.spec, add_eos))):
            return self._text_measurer(layout, bounds, engine, builder)
        return StoredMeasurer(layout, bounds, engine)

    def _formatting(self, layout: Layout, spec: TokenizerSpec, add_eos: bool) -> Formatting:
        chat = None
        if layout.conversational:
            from audit.tokenizing.chat import ChatTemplate

            chat = ChatTemplate(self.chat_templates, spec.special_tokens)
        return Formatting(spec.special_tokens.get("eos_token", ""), add_eos, chat, tuple(spec.control_tokens))

    def _builder(self, layout: Layout, formatting: Formatting) -> Builder | None:
        return shape_of(layout).builder(layout, formatting)

    def _text_measurer(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> Measurer:
        return TextMeasurer(layout, bounds, engine, builder)

    @property
    def has_processes(self) -> bool:
        return False

    def stop(self) -> None:
        """Ends its processes."""

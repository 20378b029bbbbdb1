"""What every trainer provides, so that scan and fix work alike under each."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from audit.core.records import Bounds, Layout
from audit.measure.base import Measurer
from audit.measure.stored import StoredMeasurer
from audit.measure.texts import TextMeasurer
from audit.shapes.builder import Formatting, Renderer
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine


@dataclass(frozen=True)
class Toolkit:
    """What a run has at hand for measuring."""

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
class Trainer:
    """The behaviour of no trainer in particular: the usual formatting, and the model's own limit.

    A trainer is sent to every worker, so it holds plain values alone.
    """

    name: ClassVar[str] = ""
    title: ClassVar[str] = "the trainer"
    default_max_length: ClassVar[int | None] = None
    appends_eos: ClassVar[bool] = False  # to plain text

    def fingerprint(self) -> str:
        """Changes with anything of the trainer's that could change an id or a label."""
        return repr(self)

    def measurer(self, layout: Layout, toolkit: Toolkit) -> Measurer:
        """Rows to ids and labels."""
        builder = shape_of(layout).builder(layout, toolkit.formatting(layout))
        if builder is None or toolkit.engine is None:
            return StoredMeasurer(layout, toolkit.bounds, toolkit.engine)
        return TextMeasurer(layout, toolkit.bounds, toolkit.engine, builder)

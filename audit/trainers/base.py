"""What every trainer provides, so that scan and fix work alike under each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeAlias

from audit.core.records import Bounds, Json, Layout, TrainerView
from audit.core.settings import FixSettings, Settings
from audit.formats.discovery.inspection import Inspection
from audit.measure.base import Measurer
from audit.measure.refused import RefusedMeasurer
from audit.measure.stored import StoredMeasurer
from audit.measure.texts import TextMeasurer
from audit.shapes.builder import Builder, Formatting, Renderer
from audit.shapes.detection.detect import detect
from audit.shapes.detection.header import Request
from audit.shapes.detection.roles import plain_name
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.config import Config, Dataset, Written

TemplateChooser: TypeAlias = Callable[[TokenizerSpec], dict[str, str]]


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


class RequestedLength(NamedTuple):
    """The limit that the user or the trainer sets, if either does."""

    tokens: int | None
    origin: str  # as it reads before the number


class Trainer:
    """The behaviour of no trainer in particular: the usual formatting, and the model's own limit.

    A trainer is sent to every worker, so all that it holds can be pickled.
    """

    name: ClassVar[str] = ""
    title: ClassVar[str] = "the trainer"
    appends_eos: ClassVar[bool] = False  # to plain text
    fills_only_image_parts: ClassVar[bool] = False  # so `<image>` in a string is mere text to it

    def __init__(self, settings: Settings, config: Config | None = None) -> None:
        self.settings = settings  # with what the config says filled in
        self.config = config
        self.datasets: list[Dataset] = []
        self.dataset_of: dict[str, Dataset] = {}  # by the path of each file, once they are found
        self.files_of: dict[str, list[str]] = {}  # the names of the files of each dataset
        self.doubts: dict[str, str] = {}  # a few words for each thing that is not checked, and a sentence
        self.notes: list[str] = []  # what else the user should know of how the config was read

    # Planning

    @classmethod
    def recognises(cls, values: Json) -> bool:
        """Whether these are the keys of its config."""
        return False

    def layout(self, found: Inspection, request: Request) -> Layout:
        """How it reads this file."""
        layout = detect(found.file.name, found.columns, request)
        # A chat template beside Alpaca's columns says that the script makes messages of them.
        is_alpaca = plain_name(layout.columns.get("prompt", "")) == "instruction"
        return replace(layout, conversational=True) if is_alpaca and self.settings.chat_template else layout

    def start(self, processes: int) -> None:
        """Gets ready to measure, in at most so many processes of its own."""

    def stop(self) -> None:
        """Ends those processes."""

    @property
    def survives_fork(self) -> bool:
        return True

    def tokenizer(self, usual: Callable[[], TokenizerSpec | None]) -> TokenizerSpec | None:
        """As it loads or changes the model's."""
        return usual()

    def chat_templates(self, tokenizer: TokenizerSpec, usual: TemplateChooser) -> dict[str, str]:
        return usual(tokenizer)

    def requested_length(self, layouts: Sequence[Layout]) -> RequestedLength:
        return RequestedLength(self.settings.max_length, "--max-length")

    def bounded(self, bounds: Bounds) -> Bounds:
        """Adds what it does at the limit, and how it resizes the embedding."""
        return bounds

    def fingerprint(self) -> str:
        """Changes with anything of the trainer's that could change an id or a label."""
        return self.name

    # Measuring

    def builder(self, layout: Layout, toolkit: Toolkit) -> Builder | None:
        return shape_of(layout).builder(layout, toolkit.formatting(layout))

    def measurer(self, layout: Layout, toolkit: Toolkit) -> Measurer:
        """Rows to ids and labels."""
        if layout.trainer.is_refused:
            return RefusedMeasurer(layout, toolkit.bounds, toolkit.engine)
        builder = self.builder(layout, toolkit)
        if builder is None or toolkit.engine is None:
            return StoredMeasurer(layout, toolkit.bounds, toolkit.engine)
        return self.text_measurer(layout, toolkit.bounds, toolkit.engine, builder)

    def text_measurer(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> Measurer:
        return TextMeasurer(layout, bounds, engine, builder)

    # Repairing

    def fix_settings(self, settings: FixSettings) -> FixSettings:
        """With the format that it needs. Raises where it could not train on the output."""
        return settings

    def rewritten(self, written: Written) -> tuple[Json, dict[str, bytes]]:
        """The values of a config that trains on a fix's output, and the files that it needs there, by name."""
        return {}, {}


def refused_layout(found: Inspection, why: str) -> Layout:
    """For a file that the trainer cannot read at all."""
    return Layout(
        "text", {"text": found.columns[0].name}, trainer=TrainerView(objections=((None, why),), is_refused=True)
    )


def objecting(layout: Layout, why: str, column: str | None = None) -> Layout:
    """The trainer misreads every row, or those that have something in `column`."""
    return replace(layout, trainer=layout.trainer._replace(objections=(*layout.trainer.objections, (column, why))))

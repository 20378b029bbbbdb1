"""A trainer whose formatting is not copied: its own functions are asked, in its own interpreter."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

from audit.core.errors import FileFault
from audit.core.quoting import listed
from audit.core.records import Bounds, Json, Layout, UnusedColumns
from audit.core.settings import Settings
from audit.formats.discovery.inspection import Inspection
from audit.formats.registry import format_of
from audit.formats.tables.arrow_rows import ArrowBatch
from audit.measure.base import Measurer
from audit.shapes.builder import Builder
from audit.shapes.chat import Chat
from audit.shapes.detection.header import NoShape, Request
from audit.shapes.parts.template import field_role
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.tokenizing.tokenizer import described_tokenizer
from audit.trainers.asked_measurer import UNKNOWN_FORM, AskedMeasurer
from audit.trainers.base import RequestedLength, TemplateChooser, Toolkit, Trainer, refused_layout
from audit.trainers.child import Children, Launch, find_installation
from audit.trainers.config import Config, Dataset
from audit.trainers.speech import SpeechBuilder

# For estimates where the tokenizer has no template, and for finding what a repair may cut.
_PLAIN_TEMPLATE = (
    "{{ tools or '' }}{% for message in messages %}{{ message.role }}: {{ message.reasoning_content or '' }}"
    "{% if message.role == 'assistant' %}{% generation %}{{ message.content or '' }}{{ message.tool_calls or '' }}"
    "{{ eos_token }}{% endgeneration %}{% else %}{{ message.content or '' }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


class AskedTrainer(Trainer):
    appends_eos = True
    tested_version: ClassVar[str]
    model_key: ClassVar[str]
    limit_key: ClassVar[str]
    default_limit: ClassVar[int]
    variables: ClassVar[dict[str, str]] = {}  # for its process

    def __init__(self, settings: Settings, config: Config | None = None) -> None:
        super().__init__(settings, config)
        self.can_ask = True  # false for a kind of training whose preparation is not followed
        self._children: Children | None = None
        self._description: Json = {}
        self._installed = ""
        if config is None:
            self.doubts["the exact lengths"] = (
                f"Lengths are estimates: {self.title} formats rows as its config says. "
                "For exact ones, scan that config in place of the dataset."
            )
            return
        overrides = {self.model_key: settings.model, self.limit_key: settings.max_length}
        self.config = config = config.with_values(**{key: value for key, value in overrides.items() if value})
        self.settings = replace(settings, model=config.local_or_named(config.required(self.model_key)))
        self.read(config)

    def read(self, config: Config) -> None:
        """Sets the datasets, the doubts, and the settings that the config decides."""
        raise NotImplementedError

    def setup(self, config: Config) -> Json:
        """What its file in inside/ is given: `values` and `datasets`, at least."""
        raise NotImplementedError

    def spare_tokens(self) -> int:
        """How many of the limit's tokens it keeps for itself."""
        return 0

    def requested_length(self, layouts: Sequence[Layout]) -> RequestedLength:
        stated = self.config.length(self.limit_key) if self.config else None
        origin = f"{self.limit_key} in {self.config.name}:" if self.config and stated else f"{self.title}'s default of"
        origin = "--max-length" if self.settings.max_length else origin
        tokens, spare = self.settings.max_length or stated or self.default_limit, self.spare_tokens()
        if spare:
            origin += f" {tokens:,}, less {spare} that {self.title} keeps free, is"
        return RequestedLength(max(tokens - spare, 1), origin)

    def resized(self, bounds: Bounds, multiple: int) -> Bounds:
        wanted, rows = self._description.get("resized_to"), bounds.embedding_rows
        if self.settings.vocab_size or not (wanted and rows and wanted > rows):
            return bounds
        return replace(bounds, embedding_rows=math.ceil(wanted / multiple) * multiple)

    def start(self, processes: int) -> None:
        if self.config is None or not self.can_ask:
            return
        found = find_installation(self.name, self.settings.python)
        if found is None:
            self.doubts["the exact lengths"] = (
                f"Lengths are estimates, since {self.title} was not found. "
                "For exact ones, pass --python with the interpreter that you train with."
            )
            return
        self._installed = f"{self.title} {found.version}"
        setup: Json = self.setup(self.config) | {
            "folder": self.config.folder,
            "trusts_code": self.settings.trust_remote_code,
        }
        distrusts = bool(setup["values"].get("trust_remote_code")) and not self.settings.trust_remote_code
        setup["values"] = setup["values"] | ({"trust_remote_code": False} if distrusts else {})
        launch = Launch(
            self._installed, found.python, f"ask_{self.name}.py", self.variables, setup, self.tested_version
        )
        self._children = Children(launch, processes)
        self._description = self._children.description() | {"libraries": found.libraries}
        if distrusts and self._description["has_own_code"]:
            self.doubts["the tokenizer's own code"] = (
                "trust_remote_code is not honoured, so the tokenizer's own code did not run. Pass --trust-remote-code."
            )
        if found.version.split(".")[:2] != self.tested_version.split(".")[:2]:
            self.doubts["this version's rules at the limit"] = (
                f"{self._installed} is untested: the ids are its own, but its config is read as "
                f"{self.tested_version} reads it."
            )
        elif found.version != self.tested_version:
            self.notes.append(f"{self._installed} is untested; {self.tested_version} is the tested version.")

    def stop(self) -> None:
        if self._children:
            self._children.close()

    @property
    def survives_fork(self) -> bool:
        return self._children is None

    def tokenizer(self, usual: Callable[[], TokenizerSpec | None]) -> TokenizerSpec | None:
        if not (described := self._description.pop("tokenizer", None)):
            return usual()
        return described_tokenizer(described, f"{described['class_name']}, as {self._installed} loads it")

    def chat_templates(self, tokenizer: TokenizerSpec, usual: TemplateChooser) -> dict[str, str]:
        if self.config is None:
            return usual(tokenizer)
        # The tokenizer's are kept under other names, since a change in them changes the trainer's ids.
        own = {f"the tokenizer's {name}": source for name, source in tokenizer.chat_templates.items()}
        estimating = self._children is None and tokenizer.chat_templates
        return estimating or own | {"default": _PLAIN_TEMPLATE}

    def fingerprint(self) -> str:
        if self.config is None:
            return self.name
        setup = self.setup(self.config)
        values = {key: value for key, value in setup["values"].items() if key != self.limit_key}
        about = [self._description.get(key) for key in ("digest", "libraries")]
        return ascii(
            (self._installed, about, setup | {"values": values}, self.datasets, self.settings.trust_remote_code)
        )

    def layout(self, found: Inspection, request: Request) -> Layout:
        dataset = self.dataset_of.get(found.file.path)
        if dataset is None:
            return super().layout(found, request)
        present = _columns_in(found, {*dataset.needs.values(), *dataset.may_have.values()})
        layout = self.dataset_layout(dataset, found, present)
        if dataset.reads_every_column and shape_of(layout).tokenizes and not layout.trainer.is_refused:
            others = {field_role(name): name for name in present if name not in layout.names}
            layout = replace(layout, columns=layout.columns | others, unused=layout.unused._replace(texts=()))
        return replace(
            layout,
            trainer=layout.trainer._replace(dataset=dataset.name),
            unused=layout.unused._replace(are_watched=False),
        )

    def dataset_layout(self, dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
        if dataset.shape is None:
            return self._detected_layout(found)
        if missing := [name for name in dataset.needs.values() if name not in present]:
            why = f"{self.title} raises KeyError: {dataset.name} needs the column {missing[0]}, and the file has"
            return refused_layout(found, f"{why} {listed(present, 8)}")
        columns = dataset.needs | {role: name for role, name in dataset.may_have.items() if name in present}
        as_json = tuple(column.name for column in found.columns if column.as_json and column.name in columns.values())
        conversational = dataset.speech is not None
        json_columns = as_json if conversational else ()
        return Layout(
            dataset.shape, columns, conversational, json_columns=json_columns, unused=UnusedColumns(media=dataset.media)
        )

    def _detected_layout(self, found: Inspection) -> Layout:
        with suppress(NoShape):
            shape = shape_of(layout := super().layout(found, Request()))
            if not shape.has_target and not ("label" in layout.columns and shape.label_is_class):
                return layout
        # The trainer knows what the columns mean. For a repair, the longest text is the example.
        longest = max(found.columns, key=lambda column: column.characters)
        return Layout("text", {"text": longest.name}, variant=UNKNOWN_FORM)

    def builder(self, layout: Layout, toolkit: Toolkit) -> Builder | None:
        speech = next((dataset.speech for dataset in self.datasets if dataset.name == layout.trainer.dataset), None)
        # A KTO row may hold its answer as the last of its messages.
        shape = Chat() if "messages" in layout.columns else shape_of(layout)
        builder = shape.builder(layout, toolkit.formatting(layout))
        return SpeechBuilder(builder, speech) if builder and speech else builder

    def measurer(self, layout: Layout, toolkit: Toolkit) -> Measurer:
        measurer = super().measurer(layout, toolkit)
        measurer.wants_attention_mask = True
        return measurer

    def text_measurer(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> Measurer:
        if self._children is None:
            return super().text_measurer(layout, bounds, engine, builder)
        return AskedMeasurer(layout, bounds, engine, builder, self._children, self.title)


def _columns_in(found: Inspection, wanted: set[str]) -> list[str]:
    """The file's top-level columns. A key of a JSON file may first appear far into it, so it is looked for."""
    names = dict.fromkeys(column.name.partition(".")[0] for column in found.columns)
    batches = (batch for piece in found.pieces for batch in format_of(found.file).read(piece, None))
    try:
        for batch in batches:
            names |= dict.fromkeys(batch.column_names())
            if wanted <= names.keys() or isinstance(batch, ArrowBatch):
                break
    except FileFault:
        pass  # Measuring reports it.
    return list(names)

"""A trainer whose formatting is not copied: its own functions are asked, in its own interpreter."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from audit.core.errors import AuditError, FileFault
from audit.core.quoting import listed
from audit.core.records import Bounds, Json, Layout, UnusedColumns
from audit.core.settings import Settings
from audit.environment.interpreters import Environment, find_environment
from audit.formats.discovery.inspection import Inspection
from audit.formats.registry import format_of
from audit.formats.tables.arrow_rows import ArrowBatch
from audit.launch.command import Command
from audit.measure.base import Measurer
from audit.shapes.builder import Builder, Formatting
from audit.shapes.chat import Chat
from audit.shapes.header import NoShape, Request
from audit.shapes.parts.template import field_role
from audit.shapes.registry import shape_of
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.tokenizing.tokenizer import described_tokenizer
from audit.trainers.asked_measurer import UNKNOWN_FORM, AskedMeasurer
from audit.trainers.base import ESTIMATES, Reading, RequestedLength, Trainer, refused_layout
from audit.trainers.children import Children, Launch
from audit.trainers.config import Dataset, Spelling, TrainerConfig
from audit.trainers.inside.markers import ForeignTemplate
from audit.trainers.noted_schedule import numbered_rows, staged_schedule
from audit.trainers.parsing import child_variables, parse_command, spare_for
from audit.trainers.processes import launched_processes
from audit.trainers.rehearsal import MeasuredFile, Rehearsal, TakenRows
from audit.trainers.session import ModelParts, Session
from audit.trainers.spelling import RespeltBuilder

# For estimates where the tokenizer has no template, and for finding what a repair may cut.
_PLAIN_TEMPLATE = (
    "{{ tools or '' }}{% for message in messages %}{{ message.role }}: {{ message.reasoning_content or '' }}"
    "{% if message.role == 'assistant' %}{% generation %}{{ message.content or '' }}{{ message.tool_calls or '' }}"
    "{{ eos_token }}{% endgeneration %}{% else %}{{ message.content or '' }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


@dataclass(frozen=True)
class AskedSession(Session):
    spellings: dict[str | None, Spelling | None] = field(default_factory=dict)  # by dataset
    children: Children | None = None  # Without them, lengths are estimates.
    resized_to: int = 0  # the tokens that it grows the embedding to hold
    resize_step: int = 1

    def embedding_rows(self, rows: int) -> int:
        return math.ceil(self.resized_to / self.resize_step) * self.resize_step if self.resized_to > rows else rows

    def measurer(self, layout: Layout, bounds: Bounds, engine: Engine | None, add_eos: bool) -> Measurer:
        measurer = super().measurer(layout, bounds, engine, add_eos)
        measurer.wants_attention_mask = True
        return measurer

    def _builder(self, layout: Layout, formatting: Formatting) -> Builder | None:
        spelling = self.spellings.get(layout.trainer.dataset)
        # A KTO row may hold its answer as the last of its messages.
        shape = Chat() if "messages" in layout.columns else shape_of(layout)
        builder = shape.builder(layout, formatting)
        return RespeltBuilder(builder, spelling) if builder and spelling else builder

    def _text_measurer(self, layout: Layout, bounds: Bounds, engine: Engine, builder: Builder) -> Measurer:
        if self.children is None:
            return super()._text_measurer(layout, bounds, engine, builder)
        return AskedMeasurer(layout, bounds, engine, builder, self.children, self.has_frames)

    @property
    def has_processes(self) -> bool:
        return self.children is not None

    def stop(self) -> None:
        if self.children:
            self.children.close()


class AskedTrainer(Trainer):
    appends_eos = True
    preparation: ClassVar[str]  # `module:Class`, as inside/rows.py describes it
    command_parser: ClassVar[str]  # `module:function`, as inside/words.py describes it
    package: ClassVar[str] = ""  # as it is imported, if that is not its name
    tested_version: ClassVar[str]
    variables: ClassVar[dict[str, str]] = {}  # for its process

    def setup(self, reading: Reading, config: TrainerConfig) -> Json:
        """What its preparation is given: `values` and `datasets`, at least."""
        raise NotImplementedError

    def resize_step(self, reading: Reading) -> int:
        """It rounds a grown embedding up to a multiple of this."""
        return 1

    def less_spare(self, limit: RequestedLength, spare: int) -> RequestedLength:
        """For where it keeps some of the limit's tokens for itself."""
        if not (spare and limit.tokens):
            return limit
        origin = f"{limit.origin} {limit.tokens:,}, less {spare} that {self.title} keeps free, is"
        return RequestedLength(max(limit.tokens - spare, 1), origin)

    def _environment(self, python: str | None, command: Command | None) -> Environment | None:
        return find_environment(python or (command.python if command else None), self.package or self.name, True)

    def read_command(self, command: Command, settings: Settings) -> TrainerConfig:
        if not (found := self._environment(settings.python, command)):
            raise AuditError(
                f"{self.title} was not found, and only it can say what its command means. Give the program's whole "
                "path, activate its environment, or pass --python with the interpreter that you train with."
            )
        return parse_command(command, self.title, found, self.command_parser, self.variables)

    def start(self, reading: Reading, model: ModelParts, processes: int) -> Session:
        config, python = reading.config, reading.settings.python
        if config is None:
            why = (
                f"Lengths are estimates: {self.title} formats rows as its config says. "
                "For exact ones, scan that config in place of the dataset."
            )
        elif ESTIMATES not in reading.doubts and (found := self._environment(python, config.command)):
            started = config.parser or spare_for(found.python, config.command, self.variables)
            children = Children(self._launch(reading, config, found), processes, started)
            model.while_waiting(children.is_loading)
            return self._asking(reading, model, children)
        else:
            why = (
                f"Lengths are estimates, since {self.title} was not found. "
                "For exact ones, pass --python with the interpreter that you train with."
            )
            model = model._replace(choose_templates=lambda own: own.chat_templates or _plain_template(own))
        tokenizer, spellings = model.load_tokenizer(), _spellings(reading)
        doubts = {ESTIMATES: reading.doubts.get(ESTIMATES, why)}
        return AskedSession(tokenizer, model.templates_for(tokenizer), ascii(spellings), doubts, spellings=spellings)

    def restart(self, reading: Reading, model: ModelParts, running: Session) -> Session:
        """For another config, in the processes of a session that runs. Stopping either session stops both."""
        children = running.children if isinstance(running, AskedSession) else None
        if not (children and reading.config) or ESTIMATES in reading.doubts:
            return self.start(reading, model, 1)
        launch = self._launch(reading, reading.config, children.launch.environment)
        session = self._asking(reading, model, children.relaunched(launch))
        return replace(session, has_frames=session.has_frames and running.has_frames)

    def _launch(self, reading: Reading, config: TrainerConfig, found: Environment) -> Launch:
        setup = self._whole_setup(reading, config)
        return Launch(
            self.title,
            found,
            self.preparation,
            child_variables(config.command) | self.variables,
            setup,
            self.tested_version,
        )

    def _whole_setup(self, reading: Reading, config: TrainerConfig) -> Json:
        trusts = reading.settings.trust_remote_code
        if config.values.get("trust_remote_code") and not trusts:
            config = config.with_values(trust_remote_code=False)
        return self.setup(reading, config) | {"folder": config.folder, "trusts_code": trusts}

    def _asking(self, reading: Reading, model: ModelParts, children: Children) -> Session:
        found, setup = children.launch.environment, children.launch.setup
        installed = f"{self.title} {found.version}"
        distrusts = reading.values.get("trust_remote_code") and not reading.settings.trust_remote_code
        told = children.description()

        doubts, notes = {}, []
        if distrusts and told["has_own_code"]:
            doubts["the tokenizer's own code"] = (
                "trust_remote_code is not honoured, so the tokenizer's own code did not run. Pass --trust-remote-code."
            )
        if found.version.split(".")[:2] != self.tested_version.split(".")[:2]:
            doubts["this version's rules at the limit"] = (
                f"{installed} is untested: the ids are its own, but its config is read as "
                f"{self.tested_version} reads it."
            )
        elif found.version != self.tested_version:
            notes.append(f"{installed} is untested; {self.tested_version} is the tested version.")

        own = told["tokenizer"]
        tokenizer = (
            described_tokenizer(own, f"{own['class_name']}, as {installed} loads it") if own else model.load_tokenizer()
        )
        unlimited = setup | {"values": {key: value for key, value in setup["values"].items() if key != self.limit_key}}
        versions = found.version, found.transformers, found.tokenizers
        return AskedSession(
            tokenizer,
            model._replace(choose_templates=_plain_template).templates_for(tokenizer),
            ascii((versions, told["digest"], unlimited, reading.datasets, children.launch.variables)),
            doubts,
            tuple(notes),
            foreign_templates=tuple(ForeignTemplate(*own) for own in told["foreign_templates"]),
            has_frames=bool(own),
            spellings=_spellings(reading),
            children=children,
            resized_to=told["resized_to"] or 0,
            resize_step=self.resize_step(reading),
        )

    def rehearse(self, reading: Reading, session: Session, files: list[MeasuredFile]) -> Rehearsal | None:
        """The reading may be of another config than the session's, such as a fix's output."""
        if reading.config is None or not isinstance(session, AskedSession) or session.children is None:
            return None
        figures = [
            (file.path, [own.astype(np.int64).tobytes() for own in (file.lengths, file.keys, file.answer_starts)])
            for file in files
        ]
        path_of = {file.name: file.path for file in files}
        paths = {name: [path_of[own] for own in names if own in path_of] for name, names in reading.files_of.items()}
        processes = launched_processes(reading.config)
        of_the_run = {"paths": paths, "processes": processes.number, "assumptions": processes.assumptions}
        told = session.children.rehearse(of_the_run | self._whole_setup(reading, reading.config), figures)
        doubts = told["doubts"]
        if unknown := told["not_understood"]:
            doubts["some settings"] = (
                f"Not understood: {listed(unknown, 12)}. {self.title} may feed other tokens than were measured."
            )
        taken = {split: _taken_rows(numbers, told["runs"], reading) for split, numbers in told["taken"].items()}
        as_told = {key: told[key] for key in ("refusal", "sequences", "is_packed", "tokens", "sliced", "notes")}
        return Rehearsal(taken=taken, doubts=doubts, schedule=staged_schedule(told), **as_told)

    def layout(self, reading: Reading, found: Inspection, request: Request) -> Layout:
        dataset = reading.dataset_of.get(found.file.path)
        if dataset is None:
            return super().layout(reading, found, request)
        present = _columns_in(found, {*dataset.needs.values(), *dataset.may_have.values()})
        layout = self.dataset_layout(reading, dataset, found, present)
        if dataset.reads_every_column and shape_of(layout).tokenizes and not layout.trainer.is_refused:
            others = {field_role(name): name for name in present if name not in layout.names}
            layout = replace(layout, columns=layout.columns | others, unused=layout.unused._replace(texts=()))
        return replace(
            layout,
            trainer=layout.trainer._replace(dataset=dataset.name),
        )

    def dataset_layout(self, reading: Reading, dataset: Dataset, found: Inspection, present: list[str]) -> Layout:
        if dataset.shape is None:
            return self._detected_layout(reading, found)
        if missing := [name for name in dataset.needs.values() if name not in present]:
            why = f"{self.title} raises KeyError: {dataset.name} needs the column {missing[0]}, and the file has"
            return refused_layout(found, f"{why} {listed(present, 8)}")
        columns = dataset.needs | {role: name for role, name in dataset.may_have.items() if name in present}
        as_json = tuple(column.name for column in found.columns if column.as_json and column.name in columns.values())
        conversational = dataset.spelling is not None
        json_columns = as_json if conversational else ()
        return Layout(
            dataset.shape, columns, conversational, json_columns=json_columns, unused=UnusedColumns(media=dataset.media)
        )

    def _detected_layout(self, reading: Reading, found: Inspection) -> Layout:
        with suppress(NoShape):
            shape = shape_of(layout := super().layout(reading, found, Request()))
            if not shape.has_target and not ("label" in layout.columns and shape.label_is_class):
                return layout
        # The trainer knows what the columns mean. For a repair, the longest text is the example.
        longest = max(found.columns, key=lambda column: column.characters)
        return Layout("text", {"text": longest.name}, variant=UNKNOWN_FORM)


def _taken_rows(packed: bytes, runs: list[tuple[int, int, str]], reading: Reading) -> TakenRows:
    """From the numbers that a `Stage` gave out."""
    names = [dataset.name for dataset in reading.datasets]
    places, files, rows = numbered_rows(np.frombuffer(packed, np.int64), runs)
    return TakenRows(files, rows, np.array([names.index(name) for *_, name in runs], np.int64)[places])


def _plain_template(tokenizer: TokenizerSpec) -> dict[str, str]:
    """The tokenizer's are kept under other names, since a change in them changes the trainer's ids."""
    own = {f"the tokenizer's {name}": source for name, source in tokenizer.chat_templates.items()}
    return own | {"default": _PLAIN_TEMPLATE}


def _spellings(reading: Reading) -> dict[str | None, Spelling | None]:
    return {dataset.name: dataset.spelling for dataset in reading.datasets}


def _columns_in(found: Inspection, wanted: set[str]) -> list[str]:
    """The file's top-level columns. A key of a JSON file may first appear far into it, so it is looked for."""
    names = dict.fromkeys(column.name.partition(".")[0] for column in found.columns)
    batches = (batch for piece in found.pieces for batch in format_of(found.file).read(piece, None))
    with suppress(FileFault):  # Measuring reports it.
        for batch in batches:
            names |= dict.fromkeys(batch.column_names())
            if wanted <= names.keys() or isinstance(batch, ArrowBatch):
                break
    return list(names)

"""What every trainer provides, so that scan and fix work alike under each.

A `Trainer` holds no state. It reads a run's config into a frozen `Reading`, and starts a `Session` that measures rows.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from audit.core.media import MediaUse
from audit.core.records import Json, Layout, TrainerView
from audit.core.settings import FixSettings, Settings
from audit.formats.discovery.inspection import Inspection
from audit.launch.command import Command
from audit.shapes.detect import detect
from audit.shapes.header import Request, plain_name
from audit.trainers.config import Dataset, TrainerConfig, Written
from audit.trainers.rehearsal import MeasuredFile, Rehearsal
from audit.trainers.session import ModelParts, Session

ESTIMATES = "the exact lengths"  # A trainer whose reading has this doubt is not asked.

_ABOUT_NO_DATA = re.compile(
    r"(output|logging|log|save|ckpt|checkpoint|default_local|default_hdfs|rollout_data|validation_data)_(dir|path)$"
    r"|(run|project|experiment|exp|job|wandb|swanlab)_\w*(name|id|project)$|(^|[._])(port|addr|rank|lr|learning_rate)$"
    r"|(save|logging|test)_(steps|freq)$|(num_workers|num_proc|n_gpus_per_node|nnodes|hub_model_id|hub_token)$"
)


class RequestedLength(NamedTuple):
    """The limit that the user or the trainer sets, if either does."""

    tokens: int | None
    origin: str  # as it reads before the number
    spares_prompts: bool = False  # it does not hold for a run that only generates
    answer_room: int = 0  # tokens that it may generate after a prompt, which must fit the model too


class AtLimit(NamedTuple):
    """What a trainer does with a longer row."""

    sentence: str = ""
    cuts_ends: bool = True  # false where it drops such a row, or cuts it elsewhere
    most_slices: int | None = None  # where it slices a row to the limit, and loses what is left after so many
    drops_long: bool = False  # it feeds nothing of such a row
    drops_unanswered: bool = False  # nor of one whose answer starts past the limit
    cuts_starts: bool = False


@dataclass(frozen=True)
class Reading:
    """What was read of a run: from the flags, and from the trainer's config if there is one."""

    trainer: Trainer
    settings: Settings  # with what the config says filled in
    config: TrainerConfig | None
    limit: RequestedLength
    at_limit: AtLimit = field(default_factory=AtLimit)
    datasets: tuple[Dataset, ...] = ()
    # By dataset and split, the paths that it reads, where its loader told them.
    exact_files: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    dataset_of: dict[str, Dataset] = field(default_factory=dict)  # by the path of each file
    files_of: dict[str, list[str]] = field(default_factory=dict)  # the names of the files of each dataset
    shapes: tuple[str, ...] = ()  # of its files, once they are laid out
    doubts: dict[str, str] = field(default_factory=dict)  # a few words for each thing unchecked, and a sentence
    notes: tuple[str, ...] = ()  # what else the user should know of how the config was read
    has_own_loader: bool = False  # so how `load_dataset` would fare with the files is of no concern
    companions: tuple[str, ...] = ()  # files among the data that this run does not feed, and that a fix copies
    own_start: str | None = None  # where it has several programs, the one for this config; empty if that is unknown

    @property
    def usual_start(self) -> str:
        return self.trainer.usual_start if self.own_start is None else self.own_start

    @property
    def values(self) -> Json:
        return self.config.values if self.config else {}


class Trainer:
    """The behaviour of no trainer in particular: the usual formatting, and the model's own limit."""

    name: ClassVar[str] = ""  # for --trainer
    title: ClassVar[str] = "the trainer"
    log_mark: ClassVar[str]  # a pattern for its modules or commands in a log: its bare name may be only a folder's
    programs: ClassVar[str] = ""  # a pattern for what starts it: a program's name, and perhaps its first argument
    usual_start: ClassVar[str] = ""  # its program, for a config that no command came with
    is_library: ClassVar[bool] = False  # scripts and other trainers build on it, so a run may have no config
    is_live: ClassVar[bool] = False  # It is an object in this process, and needs no config.
    model_key: ClassVar[str]
    limit_key: ClassVar[str]
    default_limit: ClassVar[int | None] = None
    mixing_keys: ClassVar[tuple[str, ...]] = ()  # of `Dataset.choosing`: those that lose rows as a side effect
    appends_eos: ClassVar[bool] = False  # to plain text
    makes_chats: ClassVar[bool] = False  # of a prompt and an answer that are plain strings
    fills_only_parts: ClassVar[bool] = False  # so a medium's mark in a string is mere text to it

    def recognises(self, values: Json) -> bool:
        """Whether these are the keys of its config."""
        return False

    def read_command(self, command: Command, settings: Settings) -> TrainerConfig:
        """The settings of a launch, as its own parser reads them, config file and overrides together."""
        raise NotImplementedError

    def leaves_data_alone(self, setting: str) -> bool:
        """Whether a scan can do without this setting's value."""
        return bool(_ABOUT_NO_DATA.search(setting))

    def rewritten_arguments(self, reading: Reading, values: Json, config: str) -> list[str]:
        """What follows the program in a launch with these values, which a fix has also written to `config`."""
        return [config]

    def with_own_keys(self, config: TrainerConfig) -> TrainerConfig:
        """With `model_key` and `limit_key` at the top, where its config has them deeper."""
        return config

    def read(self, reading: Reading) -> Reading:
        """Adds the datasets, and all else that its config decides. The model and the limit are there already."""
        return reading

    def layout(self, reading: Reading, found: Inspection, request: Request) -> Layout:
        """How it reads this file."""
        layout = detect(found.file.name, found.columns, request)
        # A chat template beside Alpaca's columns says that the script makes messages of them.
        is_alpaca = plain_name(layout.columns.get("prompt", "")) == "instruction"
        return replace(layout, conversational=True) if is_alpaca and reading.settings.chat_template else layout

    def media_use(self, reading: Reading, dataset: Dataset | None) -> MediaUse:
        """Where it looks for this dataset's images and video, and which of its settings size them."""
        return MediaUse()

    def start(self, reading: Reading, model: ModelParts, processes: int) -> Session:
        """Gets ready to measure, in at most so many processes of its own."""
        tokenizer = model.load_tokenizer()
        return Session(tokenizer, model.templates_for(tokenizer))

    def restart(self, reading: Reading, model: ModelParts, running: Session) -> Session:
        """As `start`, for a second config of the same run. It may borrow the processes of `running`."""
        return self.start(reading, model, 1)

    def rehearse(self, reading: Reading, session: Session, files: list[MeasuredFile]) -> Rehearsal | None:
        """Runs its whole preparation on the measured rows. None where no config says which rows it takes."""
        return None

    def fix_settings(self, reading: Reading, settings: FixSettings) -> FixSettings:
        """With the format that it needs. Raises where it could not train on the output."""
        return settings

    def rewritten(self, reading: Reading, written: Written) -> tuple[Json, dict[str, bytes]]:
        """The values of a config that trains on a fix's output, and the files that it needs there, by name."""
        return {}, {}


def read_run(trainer: Trainer, settings: Settings, config: TrainerConfig | None = None) -> Reading:
    """The one place where the limit is read: from the flag, or else the config, or else the trainer's default."""
    limit = RequestedLength(settings.max_length, "--max-length")
    if config:
        overrides = {trainer.model_key: settings.model, trainer.limit_key: limit.tokens}
        config = trainer.with_own_keys(config).with_values(**{key: own for key, own in overrides.items() if own})
        settings = replace(settings, model=config.local_or_named(config.required(trainer.model_key)))
        if not limit.tokens:
            limit = RequestedLength(config.length(trainer.limit_key), f"{trainer.limit_key} in {config.name}:")
    if not limit.tokens and trainer.default_limit:
        limit = RequestedLength(trainer.default_limit, f"{trainer.title}'s default of")
    return trainer.read(Reading(trainer, settings, config, limit))


def refused_layout(found: Inspection, why: str) -> Layout:
    """For a file that the trainer cannot read at all."""
    return Layout(
        "text", {"text": found.columns[0].name}, trainer=TrainerView(objections=((None, why),), is_refused=True)
    )


def objecting(layout: Layout, why: str, column: str | None = None) -> Layout:
    """The trainer misreads every row, or those that have something in `column`."""
    return replace(layout, trainer=layout.trainer._replace(objections=(*layout.trainer.objections, (column, why))))

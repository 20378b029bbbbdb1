"""What a kind of media must know. One that stands among a chat's words knows more: see placement.py."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import IO, Any, ClassVar, Generic, TypeVar

from audit.core.arrays import Ints
from audit.core.media import MediaSetup
from audit.core.records import Row
from audit.core.settings import Settings
from audit.media.sources import Shelf, items_in, source_of
from audit.model.config import Config
from audit.model.files import ModelFiles

Intake = TypeVar("Intake")  # What the model does with such media. A plain value: saved work is keyed on its repr.
Extent = TypeVar("Extent")  # What one file measures, such as its pixels or its seconds.


class Medium(ABC, Generic[Intake, Extent]):
    """The class plans a run, and each worker makes an instance to measure with. A fault is raised as a MediaFault."""

    noun: ClassVar[str]
    role: ClassVar[str]  # of its column, as --column takes it
    endings: ClassVar[tuple[str, ...]]  # of its files, which are then not taken for data that was left unread

    @staticmethod
    @abstractmethod
    def intake_of(files: ModelFiles, settings: Settings) -> Intake:
        """Asked once in a run, and only if rows may hold such media."""

    @staticmethod
    def limits_the_length(intake: Intake) -> bool:
        """Whether `judge` bounds the text, so that the model needs no limit in tokens."""
        return False

    def __init__(self, setup: MediaSetup) -> None:
        self.intake: Intake = setup.intakes[self.role]
        self.shelf = Shelf(setup, self.read)

    @abstractmethod
    def read(self, stream: IO[bytes]) -> Extent:
        """Sizes one file, and checks that it is whole."""

    @abstractmethod
    def describe(self, extent: Extent) -> str: ...

    def items(self, cell: Any) -> list[Any]:
        return items_in(cell)

    def size(self, item: Any, cells: Row) -> tuple[str, Extent]:
        """The item's name for the user, and its extent. `cells` are those of its row, by role."""
        source = source_of(item)
        return source.name, self.shelf.facts(source)

    def judge(self, extent: Extent, ids: Ints) -> None:
        """Raises if the model cannot take so much, or not with these ids of its row."""


def processor_settings(files: ModelFiles, section: str) -> Config:
    """transformers 5 saves each part of a processor as a section of one file."""
    return files.config("processor_config.json").section(section) or files.config("preprocessor_config.json")

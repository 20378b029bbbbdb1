"""What a kind of media must know. One that stands among a chat's words knows more: see placement.py."""

import hashlib
import io
import os
from abc import ABC, abstractmethod
from typing import IO, Any, ClassVar, Generic, TypeVar

from audit.core import storage
from audit.core.arrays import Ints
from audit.core.media import MediaSetup, Sighting
from audit.core.records import Row
from audit.core.settings import Settings
from audit.media.faults import Broken, MediaFault, cause_of
from audit.media.sources import MediaSource, items_in, place_in, source_of, stamp_at
from audit.model.config import Config
from audit.model.files import ModelFiles

Intake = TypeVar("Intake")  # What the model does with such media. A plain value: saved work is keyed on its repr.
Extent = TypeVar("Extent")  # What one file measures, such as its pixels or its seconds.

_LFS_POINTER = b"version https://git-lfs"
_MOST_REMEMBERED = 100_000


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
        self._setup = setup
        self._known: dict[object, Extent] = {}
        self._sightings: dict[str, Sighting] = {}

    @abstractmethod
    def read(self, stream: IO[bytes]) -> Extent:
        """Sizes one file, and checks that it is whole."""

    @abstractmethod
    def describe(self, extent: Extent) -> str: ...

    def items(self, cell: Any) -> list[Any]:
        return items_in(cell)

    def judge(self, extent: Extent, ids: Ints) -> None:
        """Raises if the model cannot take so much, or not with these ids of its row."""

    def take_sightings(self) -> dict[str, Sighting]:
        """Every path that was tried since the last call."""
        taken, self._sightings = self._sightings, {}
        return taken

    def size(self, item: Any, cells: Row) -> tuple[str, Extent]:
        """The item's name for the user, and its extent. `cells` are those of its row, by role.

        Each file is read once, though a repair measures its row many times.
        """
        source = source_of(item)
        path = self._find(source) if source.path else None
        key = (path, self._sightings[path].stamp) if path else hashlib.sha256(source.data or b"").digest()
        if key not in self._known:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            try:
                with storage.open_read(path) if path else io.BytesIO(source.data or b"") as stream:
                    if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                        raise Broken("it is a Git LFS pointer; run `git lfs pull`")
                    stream.seek(0)
                    self._known[key] = self.read(stream)
            except MediaFault as fault:
                raise type(fault)(f"{source.name}: {fault}") from fault
            except OSError as error:
                raise Broken(f"{source.name} cannot be opened ({error.strerror or cause_of(error)})") from error
        return source.name, self._known[key]

    def _find(self, source: MediaSource) -> str:
        setup, spelt = self._setup, source.path or ""
        is_relative = not os.path.isabs(spelt)
        folders = (*setup.dataset_folders, *setup.other_folders) if is_relative else ("/",)
        for folder in folders:
            path = place_in(folder, spelt)
            earlier = self._sightings.get(path)
            moves = (is_relative and folder in setup.dataset_folders) or bool(earlier and earlier.moves_with_dataset)
            stamp = earlier.stamp if earlier else stamp_at(path)
            self._sightings[path] = Sighting(stamp, moves)
            if stamp:
                return path
        raise Broken(f"there is no file {source.name}")


def processor_settings(files: ModelFiles, section: str) -> Config:
    """transformers 5 saves each part of a processor as a section of one file."""
    return files.config("processor_config.json").section(section) or files.config("preprocessor_config.json")

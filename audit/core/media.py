"""What measuring needs to know about a file's images or recordings, and what it learns of them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class ProcessorSpec(NamedTuple):
    """Enough to start the model's processor in the training environment."""

    python: str
    folder: str
    trust_remote_code: bool
    digest: str  # of the processor's files and the libraries' versions


class Size(NamedTuple):
    """Of an image."""

    width: int
    height: int


@dataclass(frozen=True)
class MediaSetup:
    """Part of a layout, and so of what saved measurements are keyed on."""

    dataset_folders: tuple[str, ...]  # where a relative path is tried, in order
    other_folders: tuple[str, ...] = ()  # tried after those; a fix's output does not move them
    intakes: dict[str, Any] = field(default_factory=dict)  # what the model does with each medium, by its role
    fills_only_parts: bool = False  # the trainer puts listed media into empty content parts, and nowhere else
    limits_the_length: bool = False  # the model has no limit in tokens but what its media set, as under CTC


class Sighting(NamedTuple):
    """A path at which a media file was looked for."""

    stamp: str | None  # None if there was no file
    moves_with_dataset: bool

"""What measuring needs to know about a file's images or recordings, and what it learns of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class ProcessorSpec(NamedTuple):
    """Enough to start the model's processor in the training environment."""

    python: str
    folder: str
    trust_remote_code: bool
    digest: str  # of the processor's files and the libraries' versions


class Hearing(NamedTuple):
    """What a speech model does with a recording."""

    sampling_rate: int
    window_seconds: float | None = None  # the rest of a longer recording is thrown away
    # For CTC, which writes at most one token a frame: the kernel and stride of each layer that makes frames.
    convolutions: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class MediaSetup:
    """Part of a layout, and so of what saved measurements are keyed on."""

    dataset_folders: tuple[str, ...]  # where a relative path is tried, in order
    other_folders: tuple[str, ...] = ()  # tried after those; a fix's output does not move them
    are_elsewhere: bool = False  # none of the first rows' files is here, so a missing one is no error
    processor: ProcessorSpec | None = None
    fills_only_parts: bool = False  # the trainer puts listed images into empty image parts, and nowhere else
    hearing: Hearing | None = None  # None for a model that takes images

    @property
    def limits_the_length(self) -> bool:
        """A CTC model has no limit in tokens but the frames of each recording."""
        return self.hearing is not None and self.hearing.window_seconds is None and bool(self.hearing.convolutions)


class Sighting(NamedTuple):
    """A path at which a media file was looked for."""

    stamp: str | None  # None if there was no file
    moves_with_dataset: bool

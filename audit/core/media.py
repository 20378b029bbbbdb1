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


class PixelLimit(NamedTuple):
    """The setting that bounds the pixels of an image, or of a video's frame."""

    name: str  # as the user writes it
    value: int | None = None  # in force, where that is known


@dataclass(frozen=True)
class MediaUse:
    """What a launch does with images and video, as far as its ids do not show it. Each dict is by a medium's role."""

    folders: tuple[str, ...] = ()  # where a relative path is tried, before the working folder
    columns: dict[str, str] | None = None  # None takes those of the layout's columns that have the usual names
    pixel_limits: dict[str, PixelLimit] = field(default_factory=dict)
    adds_placeholders: bool = False  # for media that have none
    feeds_only_the_first: bool = False  # of those that a column lists
    fetches_urls: bool = True  # so it is never shown one
    shares_the_limit: bool = False  # between a prompt and its answer, so it may cut a prompt that would fit
    pads_for: str = ""  # a pattern for the model types for which it adds a dummy image to a batch of text


class Patching(NamedTuple):
    """Of a model whose tokens grow with the pixels."""

    side: int  # in pixels, of the square that one token stands for
    least_pixels: int  # a smaller picture is enlarged


@dataclass(frozen=True)
class MediaSetup:
    """Part of a layout, and so of what saved measurements are keyed on."""

    dataset_folders: tuple[str, ...]  # where a relative path is tried, in order
    other_folders: tuple[str, ...] = ()  # tried after those; a fix's output does not move them
    intakes: dict[str, Any] = field(default_factory=dict)  # what the model does with each medium, by its role
    fills_only_parts: bool = False  # the trainer puts listed media into empty content parts, and nowhere else
    limits_the_length: bool = False  # the model has no limit in tokens but what its media set, as under CTC
    use: MediaUse = field(default_factory=MediaUse)
    token_ids: dict[str, int] = field(default_factory=dict)  # that stand for each medium, where the model names them
    patching: Patching | None = None
    is_one_token: bool = False  # the model attends to an image from the side, so its placeholder is not expanded


class Sighting(NamedTuple):
    """A path at which a media file was looked for."""

    stamp: str | None  # None if there was no file
    moves_with_dataset: bool

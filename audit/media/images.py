"""An image's size from its header, and whether its file is whole."""

from __future__ import annotations

import warnings
from functools import cache
from typing import IO, Any, NamedTuple

from audit.media.faults import Broken, MediaFault, Unchecked, cause_of, library

# Past these, decoding the image or handing its like to the processor could take gigabytes.
_MOST_PIXELS = 50_000_000
_MOST_ASPECT = 250
_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


class Size(NamedTuple):
    width: int
    height: int


def read_image(stream: IO[bytes]) -> Size:
    """The size once the image is turned upright, as `datasets` and transformers turn it. Raises MediaFault."""
    pillow = library("PIL.Image")
    if stream.read(23) == b"version https://git-lfs":
        raise Broken("it is a Git LFS pointer; run `git lfs pull`")
    try:
        with warnings.catch_warnings(action="ignore"), pillow.open(stream, formats=_formats()) as image:
            size = Size(*image.size)
            if size.width * size.height > _MOST_PIXELS or max(size) > _MOST_ASPECT * min(size):
                raise Unchecked(f"at {size.width:,} x {size.height:,} pixels it is too large or too narrow to check")
            is_turned = _is_turned(image)
            _check_whole(image)
    except MediaFault:
        raise
    except pillow.UnidentifiedImageError as error:
        raise Broken("it is not an image") from error
    except Exception as error:  # Each decoder has exceptions of its own.
        raise Broken(f"it does not load ({cause_of(error)})") from error
    return Size(size.height, size.width) if is_turned else size


@cache
def _formats() -> list[str]:
    pillow = library("PIL.Image")
    pillow.init()
    return [name for name in pillow.ID if name != "EPS"]  # EPS is a program, which Pillow would run.


def _is_turned(image: Any) -> bool:
    # Pillow turns a TIFF itself, and would decode a whole PNG to look for what its header lacks.
    return "exif" in image.info and image.format != "TIFF" and image.getexif().get(_ORIENTATION) in _QUARTER_TURNS


def _check_whole(image: Any) -> None:
    if image.format == "PNG":
        image.verify()  # Every chunk has a checksum, so nothing need be decoded.
    else:
        image.draft("L", (1, 1))  # A JPEG is then read to its end at an eighth of its size.
        image.load()

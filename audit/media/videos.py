"""Videos: whether the file is whole, from its container alone.

Each trainer samples frames in its own way, so only one that is asked can count their tokens.
"""

import math
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, NamedTuple

from audit.core.media import MediaSetup, Sighting, Size
from audit.core.records import Row
from audit.core.settings import Settings
from audit.media.faults import Broken, Unchecked
from audit.media.images import Images
from audit.media.placement import ChatMedium
from audit.model.files import ModelFiles

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")  # of MP4 and QuickTime
_OTHER_CONTAINERS = re.compile(rb"\x1aE\xdf\xa3|RIFF....AVI |GIF8|FLV|OggS|\x00\x00\x01[\xba\xb3]|0&\xb2u", re.DOTALL)
_CUT_SHORT = "it is cut short"


class _Box(NamedTuple):
    kind: bytes
    start: int  # of its content
    stop: int


class Videos(ChatMedium[None, Size | None]):
    """The extent is that of a frame, where the container shows it."""

    noun = "video"
    role = "videos"
    endings = ("mp4", "m4v", "mov", "webm", "mkv", "avi")
    usual_columns = ("videos", "video")
    mark = "<video>"
    part_types = ("video", "video_url")
    has_frames = True

    @staticmethod
    def is_taken_by(files: ModelFiles) -> bool:
        return Images.is_taken_by(files)  # Some models take a video's frames as images.

    @staticmethod
    def intake_of(files: ModelFiles, settings: Settings) -> None:
        return None

    def __init__(self, setup: MediaSetup) -> None:
        super().__init__(setup)
        self._frames = Images(replace(setup, intakes={Images.role: None}))  # A video may be a list of images.

    def size(self, item: Any, cells: Row) -> tuple[str, Size | None]:
        frames = item.get("video") if isinstance(item, dict) else item
        if not (isinstance(frames, list) and frames):
            return super().size(item, cells)
        name, size = max((self._frames.size(frame, cells) for frame in frames), key=lambda frame: math.prod(frame[1]))
        return f"{len(frames):,} frames such as {name}", size

    def take_sightings(self) -> dict[str, Sighting]:
        return super().take_sightings() | self._frames.take_sightings()

    def read(self, stream: IO[bytes]) -> Size | None:
        start = stream.read(12)
        if not start:
            raise Broken("it is empty")
        if start[4:8] in _FIRST_BOXES:
            return _frame_of_mp4(stream)
        if not _OTHER_CONTAINERS.match(start):
            raise Unchecked("it is no video of a usual kind")
        if _declared_end(stream, start) > stream.seek(0, os.SEEK_END):
            raise Broken(_CUT_SHORT)
        return None

    def describe(self, extent: Size | None) -> str:
        return f"frames of {extent.width:,} x {extent.height:,} pixels" if extent else "a video"

    @property
    def placeholder(self) -> str:
        return self.mark

    def expansion(self, extent: Size | None) -> str:
        raise Unchecked("the trainer chooses a video's frames, so scan its config or its command to count them")


def _boxes(stream: IO[bytes], start: int, stop: int) -> Iterator[_Box]:
    while start + 8 <= stop:
        stream.seek(start)
        size, kind = struct.unpack(">I4s", stream.read(8))
        if size == 1:
            size = int.from_bytes(stream.read(8))
        end = start + size if size else stop
        if end < stream.tell():
            return
        yield _Box(kind, stream.tell(), end)
        start = end


def _frame_of_mp4(stream: IO[bytes]) -> Size | None:
    end, index = stream.seek(0, os.SEEK_END), None
    for box in _boxes(stream, 0, end):
        if box.kind in (b"moov", b"mdat") and box.stop > end:  # Cameras append other bytes, which do no harm.
            raise Broken(_CUT_SHORT)
        index = box if box.kind == b"moov" else index
    if index is None:
        raise Broken("it has no index of its frames, so it was not written to its end")
    for track in (box for box in _boxes(stream, index.start, index.stop) if box.kind == b"trak"):
        for header in _boxes(stream, track.start, min(track.stop, end)):
            if header.kind == b"tkhd" and header.stop <= end:
                stream.seek(header.stop - 8)
                width, height = struct.unpack(">H2xH2x", stream.read(8))
                if width and height:  # A sound track has neither.
                    return Size(width, height)
    return None


def _declared_end(stream: IO[bytes], start: bytes) -> int:
    """Of an AVI or a Matroska file. 0 where it declares none, as when it was recorded live."""
    if start.startswith(b"RIFF"):
        size = int.from_bytes(start[4:8], "little")
        return 0 if size == 0xFFFFFFFF else size
    if not start.startswith(b"\x1aE"):
        return 0
    stream.seek(0)
    for _ in ("header", "segment"):
        stream.seek(4, os.SEEK_CUR)
        first = stream.read(1)
        width = 9 - int.from_bytes(first).bit_length()  # Its leading zeros say how many bytes the size takes.
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(first + stream.read(width - 1)) & unknown
        if size == unknown:
            return 0
        end = stream.tell() + size
        stream.seek(min(end, 1 << 20))
    return end

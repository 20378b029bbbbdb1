"""Images: the size of each from its header, and its tokens from the model's own processor."""

from __future__ import annotations

import hashlib
import os
import warnings
from functools import cache, cached_property
from typing import IO, Any

from audit.core.media import ProcessorSpec, Size
from audit.core.settings import Settings
from audit.environment.interpreters import find_environment
from audit.media.base import processor_settings
from audit.media.faults import Broken, MediaFault, Unchecked, cause_of, library
from audit.media.placement import ChatMedium
from audit.media.processor import CHILD_SOURCE, Processor
from audit.model.files import CONFIG_FILES, PROCESSOR_FILES, TOKENIZER_FILES, ModelFiles

# Past these, decoding the image or handing its like to the processor could take gigabytes.
_MOST_PIXELS = 50_000_000
_MOST_ASPECT = 250
_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


class Images(ChatMedium[ProcessorSpec | None, Size]):
    noun = "image"
    role = "images"
    endings = ("jpg", "jpeg", "png", "gif", "webp", "avif", "bmp", "tif", "tiff", "ppm")
    usual_columns = ("images", "image", "image.bytes", "image.path", "image_paths", "image_path", "img")
    mark = "<image>"  # as LLaVA and LLaMA-Factory write it
    part_types = ("image", "image_url", "input_image")

    @staticmethod
    def is_taken_by(files: ModelFiles) -> bool:
        has_processor = processor_settings(files, "image_processor").has("image_processor_type")
        return has_processor or files.config("config.json").has("vision_config")

    @staticmethod
    def intake_of(files: ModelFiles, settings: Settings) -> ProcessorSpec | None:
        path, remote_code = next(filter(None, map(files.path, PROCESSOR_FILES)), None), settings.trust_remote_code
        if path is None or (environment := find_environment(settings.python)) is None:
            return None
        digest = hashlib.sha256(f"{environment} {remote_code}".encode() + CHILD_SOURCE.read_bytes())
        patterns = (*CONFIG_FILES, *TOKENIZER_FILES, *PROCESSOR_FILES, "*.py")
        for file in sorted({file for pattern in patterns for file in path.parent.glob(pattern) if file.is_file()}):
            digest.update(file.name.encode(errors="replace") + hashlib.sha256(file.read_bytes()).digest())
        folder = os.path.abspath(path.parent)
        return ProcessorSpec(os.path.abspath(environment.python), folder, remote_code, digest.hexdigest()[:32])

    def read(self, stream: IO[bytes]) -> Size:
        """The size once the image is turned upright, as `datasets` and transformers turn it."""
        pillow = library("PIL.Image")
        try:
            with warnings.catch_warnings(action="ignore"), pillow.open(stream, formats=_formats()) as image:
                size = Size(*image.size)
                if size.width * size.height > _MOST_PIXELS or max(size) > _MOST_ASPECT * min(size):
                    raise Unchecked(f"at {self.describe(size)} it is too large or too narrow to check")
                is_turned = _is_turned(image)
                _check_whole(image)
        except MediaFault:
            raise
        except pillow.UnidentifiedImageError as error:
            raise Broken("it is not an image") from error
        except Exception as error:  # Each decoder has exceptions of its own.
            raise Broken(f"it does not load ({cause_of(error)})") from error
        return Size(size.height, size.width) if is_turned else size

    def describe(self, extent: Size) -> str:
        return f"{extent.width:,} x {extent.height:,} pixels"

    @cached_property
    def _processor(self) -> Processor:
        if self.intake is None:
            raise Unchecked("no processor is at hand: pass --python with the interpreter of your training environment")
        return Processor(self.intake)

    def expect(self, extents: list[Size]) -> None:
        if self.intake:
            self._processor.learn(extents)

    def expansion(self, extent: Size) -> str:
        return self._processor.expansion(extent)

    @property
    def placeholder(self) -> str:
        return self._processor.placeholder

    @property
    def expands_each_alone(self) -> bool:
        return self._processor.expands_each_alone


def processor_template(files: ModelFiles) -> str | None:
    """A vision model is trained through its processor, which reads this file where the tokenizer does not."""
    is_newest = not files.path("chat_template.jinja") and Images.is_taken_by(files)
    return files.config("chat_template.json").text("chat_template") if is_newest else None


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

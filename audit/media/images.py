"""Images: the size of each from its header, and its tokens from the model's own processor.

The processor runs in a child process of the training environment, and its answers are kept on disk.
"""

import hashlib
import json
import os
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from audit.core import storage
from audit.core.media import MediaSetup, ProcessorSpec, Size
from audit.core.records import Json
from audit.core.settings import Settings
from audit.environment.child import Child, ChildFault
from audit.environment.interpreters import find_environment
from audit.media.base import processor_settings
from audit.media.faults import Broken, MediaFault, NotSetUp, Unchecked, cause_of
from audit.media.placement import ChatMedium
from audit.model.files import PROCESSOR_FILES, ModelFiles, contents_of

# Past these, decoding the image or handing its like to the processor could take gigabytes.
_MOST_PIXELS = 50_000_000
_MOST_ASPECT = 250
_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_SIZES_A_REQUEST = 256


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
        child_source = Path(__file__).with_name("processor_child.py").read_bytes()
        digest = hashlib.sha256(f"{environment} {remote_code}".encode() + child_source)
        for part in contents_of(path.parent, (*PROCESSOR_FILES, "*.py")):
            digest.update(hashlib.sha256(part).digest())
        folder = os.path.abspath(path.parent)
        return ProcessorSpec(os.path.abspath(environment.python), folder, remote_code, digest.hexdigest()[:32])

    def __init__(self, setup: MediaSetup) -> None:
        super().__init__(setup)
        self._child: Child | None = None
        self._failure: str | None = None
        self._about: Json = {}
        self._answers: dict[Size, Json] = {}
        self._loaded: set[Path] = set()

    def read(self, stream: IO[bytes]) -> Size:
        """The size once the image is turned upright, as `datasets` and transformers turn it."""
        from PIL import Image, UnidentifiedImageError  # Only a run that meets an image pays for it.

        try:
            with warnings.catch_warnings(action="ignore"), Image.open(stream, formats=_formats()) as image:
                size = Size(*image.size)
                if size.width * size.height > _MOST_PIXELS or max(size) > _MOST_ASPECT * min(size):
                    raise Unchecked(f"at {self.describe(size)} it is too large or too narrow to check")
                # Pillow turns a TIFF itself, and would decode a whole PNG to look for what its header lacks.
                has_exif = "exif" in image.info and image.format != "TIFF"
                is_turned = has_exif and image.getexif().get(_ORIENTATION) in _QUARTER_TURNS
                if image.format == "PNG":
                    image.verify()  # Every chunk has a checksum, so nothing need be decoded.
                else:
                    image.draft("L", (1, 1))  # A JPEG is then read to its end at an eighth of its size.
                    image.load()
        except MediaFault:
            raise
        except UnidentifiedImageError as error:
            raise Broken("it is not an image") from error
        except Exception as error:  # Each decoder has exceptions of its own.
            raise Broken(f"it does not load ({cause_of(error)})") from error
        return Size(size.height, size.width) if is_turned else size

    def describe(self, extent: Size) -> str:
        return f"{extent.width:,} x {extent.height:,} pixels"

    def expect(self, extents: list[Size]) -> None:
        """Starts the processor only for a size that no run has asked about."""
        if self.intake is None or self._answers.keys() >= set(extents):
            return
        saved = storage.cache_folder() / "processors" / self.intake.digest
        for path in set(saved.glob("*.json")) - self._loaded:
            self._loaded.add(path)
            with suppress(OSError, ValueError, KeyError, TypeError):
                self._take_in(json.loads(path.read_bytes()))
        new = sorted(set(extents) - self._answers.keys())
        while new and self._failure is None:
            try:
                record = self._ask(self.intake, new[:_SIZES_A_REQUEST])
            except (ChildFault, OSError) as error:
                self._failure = str(error)[:300]
                return
            del new[:_SIZES_A_REQUEST]
            self._take_in(record)
            with suppress(OSError):
                storage.write_bytes(str(path := saved / f"{os.urandom(8).hex()}.json"), json.dumps(record).encode())
                self._loaded.add(path)

    def _ask(self, spec: ProcessorSpec, sizes: list[Size]) -> Json:
        if self._child is None:
            self._child = Child(spec.python, {"OMP_NUM_THREADS": "1"})
            self._about = self._child.load("audit.media.processor_child:load", spec.folder, spec.trust_remote_code)
        groups: dict[str, list[Size]] = {}  # Thousands of sizes share a few answers.
        for size, answer in zip(sizes, self._child.call("answer", list(map(tuple, sizes))), strict=True):
            groups.setdefault(json.dumps(answer), []).append(size)
        return {"about": self._about, "groups": [(json.loads(answer), own) for answer, own in groups.items()]}

    def _take_in(self, record: Json) -> None:
        self._about = record["about"]
        for answer, sizes in record["groups"]:
            self._answers.update(dict.fromkeys((Size(*size) for size in sizes), answer))

    def expansion(self, extent: Size) -> str:
        if self.intake is None:
            raise Unchecked("no processor is at hand: pass --python with the interpreter of your training environment")
        if extent not in self._answers:
            raise NotSetUp(f"the processor failed in {self.intake.python} ({self._failure})")
        if refusal := self._answers[extent].get("refusal"):
            raise Broken(f"the processor refuses an image of {extent.width:,} x {extent.height:,} ({refusal[:200]})")
        return str(self._answers[extent]["text"])

    @property
    def placeholder(self) -> str:
        return str(self._about["placeholder"])

    @property
    def expands_each_alone(self) -> bool:
        return bool(self._about["expands_each_alone"])


def processor_template(files: ModelFiles) -> str | None:
    """A vision model is trained through its processor, which reads this file where the tokenizer does not."""
    is_newest = not files.path("chat_template.jinja") and Images.is_taken_by(files)
    return files.config("chat_template.json").text("chat_template") if is_newest else None


@cache
def _formats() -> list[str]:
    from PIL import Image

    Image.init()
    return [name for name in Image.ID if name != "EPS"]  # EPS is a program, which Pillow would run.

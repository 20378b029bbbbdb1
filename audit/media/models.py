"""What a model's small files say of the images or recordings that it takes."""

from __future__ import annotations

import hashlib
import os

from audit.core.media import Hearing, ProcessorSpec
from audit.media.processor import CHILD_SOURCE
from audit.model.config import Config
from audit.model.files import CONFIG_FILES, PROCESSOR_FILES, TOKENIZER_FILES, ModelFiles
from audit.tokenizing.environment import find_environment


def _settings(files: ModelFiles, section: str) -> Config:
    """transformers 5 saves each part of a processor as a section of one file."""
    return files.config("processor_config.json").section(section) or files.config("preprocessor_config.json")


def sees_images(files: ModelFiles) -> bool:
    return _settings(files, "image_processor").has("image_processor_type") or files.config("config.json").has(
        "vision_config"
    )


def hearing_of(files: ModelFiles) -> Hearing | None:
    """None for any model but Whisper and those trained with CTC."""
    config, extractor = files.config("config.json"), _settings(files, "feature_extractor")
    if config.text("model_type") == "whisper":
        return Hearing(extractor.whole("sampling_rate") or 16000, extractor.whole("chunk_length") or 30)
    if not (config.has("conv_stride") or config.has("ctc_loss_reduction")):
        return None
    layers = tuple(zip(config.wholes("conv_kernel"), config.wholes("conv_stride"), strict=False))
    return Hearing(extractor.whole("sampling_rate") or 16000, convolutions=layers)


def processor_of(files: ModelFiles, python: str | None, remote_code: bool) -> ProcessorSpec | None:
    path = next(filter(None, map(files.path, PROCESSOR_FILES)), None)
    if path is None or (environment := find_environment(python)) is None:
        return None
    digest = hashlib.sha256(f"{environment} {remote_code}".encode() + CHILD_SOURCE.read_bytes())
    patterns = (*CONFIG_FILES, *TOKENIZER_FILES, *PROCESSOR_FILES, "*.py")
    for file in sorted({file for pattern in patterns for file in path.parent.glob(pattern) if file.is_file()}):
        digest.update(file.name.encode(errors="replace") + hashlib.sha256(file.read_bytes()).digest())
    folder = os.path.abspath(path.parent)
    return ProcessorSpec(os.path.abspath(environment.python), folder, remote_code, digest.hexdigest()[:32])


def processor_template(files: ModelFiles) -> str | None:
    """A vision model is trained through its processor, which reads this file where the tokenizer does not."""
    is_newest = not files.path("chat_template.jinja") and sees_images(files)
    return files.config("chat_template.json").text("chat_template") if is_newest else None

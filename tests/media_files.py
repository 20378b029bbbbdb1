"""Made-up images, recordings and the rows that name them."""

import io
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
WHISPER = "openai/whisper-tiny"
WAV2VEC2 = "facebook/wav2vec2-base-960h"


def _saved(path, content):
    if path:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)
    return content


def image(path=None, size=(64, 48), kind="PNG", **options):
    noise = np.random.default_rng(0).integers(0, 255, (size[1], size[0], 3), np.uint8)
    Image.fromarray(noise).save(stream := io.BytesIO(), kind, **options)
    return _saved(path, stream.getvalue())


def recording(path=None, seconds=1.0, kind="WAV", rate=16000):
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, round(seconds * rate))
    soundfile.write(stream := io.BytesIO(), noise, rate, format=kind)
    return _saved(path, stream.getvalue())


def asking(question="What is this?", answer="A grey square.", images=1):
    """`images` is a number of placeholders, or the image parts themselves."""
    shown = [{"type": "image"}] * images if isinstance(images, int) else images
    return [
        {"role": "user", "content": [*shown, {"type": "text", "text": question}]},
        {"role": "assistant", "content": [{"type": "text", "text": answer}]},
    ]


def marked(question="<image>\nWhat is this?", answer="A grey square."):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]

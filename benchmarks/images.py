"""The CPU time of a scan of chats with images, against the processor's own pass over the same rows.

Run it in a training environment: python -m benchmarks.images [--rows N] [--sample N] [--model NAME]
Nearly every photograph has a size of its own, and the scan starts with empty caches.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from audit.core.records import Row

_MESSAGES = [
    {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What does this picture show?"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "Patches of colour, blurred into one another."}]},
]


def write_dataset(folder: Path, count: int) -> list[Row]:
    pillow, chance, noise = importlib.import_module("PIL.Image"), random.Random(0), np.random.default_rng(0)
    picture = pillow.fromarray(noise.integers(0, 255, (160, 160, 3), np.uint8)).resize((800, 800))
    rows = [{"messages": _MESSAGES, "images": [f"{number}.jpg"]} for number in range(count)]
    for number in range(count):
        picture.crop((0, 0, chance.randint(300, 800), chance.randint(300, 800))).save(folder / f"{number}.jpg")
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def scan(data: Path, model: str) -> tuple[float, list[int]]:
    """The whole command's CPU seconds, with its children's, and each row's length."""
    report = data.parent / "report"
    # Python's ordinary exit waits for the processor's process, whose time would otherwise go uncounted.
    code = f"import audit; audit.scan({str(data)!r}, model={model!r}, workers=1, out={str(report)!r})"
    before = children_seconds()
    subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"AUDIT_CACHE": str(data.parent / "cache"), "AUDIT_PYTHON": sys.executable},
        check=True,
    )
    return children_seconds() - before, pl.read_parquet(report / "examples")["length"].to_list()


def process(data: Path, rows: list[Row], model: str) -> tuple[float, list[int]]:
    """The pass alone: importing transformers and loading the processor are not counted."""
    processor = importlib.import_module("transformers").AutoProcessor.from_pretrained(model)
    load_image = importlib.import_module("transformers.image_utils").load_image
    started, lengths = time.process_time(), []
    for row in rows:
        text = processor.apply_chat_template(row["messages"], tokenize=False)
        images = [load_image(str(data / name)) for name in row["images"]]
        lengths.append(len(processor(text=[text], images=[images], add_special_tokens=False)["input_ids"][0]))
    return time.process_time() - started, lengths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--sample", type=int, help="Give the processor only so many rows, and scale its time up.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (data := Path(folder, "data")).mkdir()
        rows = write_dataset(data, given.rows)
        ours, lengths = scan(data, given.model)
        theirs, expected = process(data, rows[: given.sample], given.model)
    if lengths[: len(expected)] != expected:
        raise SystemExit("The scan's lengths differ from the processor's.")
    theirs *= len(rows) / len(expected)
    print(f"{len(rows):,} rows. The lengths are equal on the {len(expected):,} that the processor was given.")
    print(f"Processor: {theirs:,.1f} CPU s. Scan: {ours:,.1f} CPU s, which is {theirs / ours:,.1f} times less.")


if __name__ == "__main__":
    main()

"""Carries the media files that rows name into a fix's output."""

from __future__ import annotations

import os

from audit.core import storage
from audit.core.errors import Refusal
from audit.media.sources import place_in
from audit.pipeline.located import LocatedPiece
from audit.pipeline.sightings import saved_sightings


def media_to_carry(pieces: list[LocatedPiece], root: str, output: str) -> dict[str, str]:
    """The files that rows reach from the dataset's own folders: each one's name in the output, and its path now."""
    carried = {}
    for piece in pieces:
        sightings = saved_sightings(piece.saved.removesuffix(".arrow")) if piece.planned.layout.media_setup else {}
        for path in (path for path, seen in sightings.items() if seen.stamp and seen.moves_with_dataset):
            is_below = path.startswith(start := storage.join(root, ""))
            name = os.path.normpath(path.removeprefix(start))
            if is_below and not name.startswith("../"):
                carried[name] = path
            elif not _reaches(output, name if is_below else os.path.relpath(path, root), path):
                raise Refusal(
                    f"{piece.planned.piece.file.name} names {name}, outside the dataset's folder, and that path would "
                    f"lead elsewhere from {output}. Nothing was written. Put --output beside the dataset's folder; "
                    "or if the trainer starts such paths from a folder of its own, pass that as --media-dir."
                )
    return carried


def _reaches(output: str, name: str, path: str) -> bool:
    if storage.is_remote(output) or storage.is_remote(path):
        return place_in(output, name) == path
    return os.path.realpath(os.path.join(output, name)) == os.path.realpath(path)


def carry(media: dict[str, str], stage: str) -> None:
    """Those in a dataset that was named by its folder are there already, as side files."""
    for name, path in media.items():
        if not storage.exists(target := storage.join(stage, name)):
            storage.copy(path, target)

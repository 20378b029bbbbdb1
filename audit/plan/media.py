"""Tells each file's layout where its media lie and what the model makes of them, and carries them through a fix."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import cached_property
from itertools import islice

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.media import MediaSetup, ProcessorSpec
from audit.core.records import Layout
from audit.formats.discovery.inspection import Inspection
from audit.formats.discovery.source import Source
from audit.formats.registry import format_of
from audit.media.models import hearing_of, processor_of, sees_images
from audit.media.placement import own_images
from audit.media.sources import items_in, place_in, relative_path_in, stamp_at
from audit.plan.chosen_model import ChosenModel
from audit.plan.layouts import LaidOut
from audit.shapes.detection.header import find_column
from audit.shapes.detection.roles import IMAGES
from audit.trainers.base import Trainer

_SAMPLE_PATHS = 200
_TOO_MANY_TO_LOSE = 8
_MEDIA_FILE = re.compile(r".*\.(jpe?g|png|gif|webp|avif|bmp|tiff?|ppm|wav|mp3|flac|ogg|opus|aiff?)", re.IGNORECASE)


def with_media(laid_out: list[LaidOut], model: ChosenModel, source: Source, trainer: Trainer) -> list[LaidOut]:
    folder = model.settings.media_dir
    if folder and not storage.is_folder(folder):
        raise AuditError(f"--media-dir takes a folder, and there is none at {folder}.")
    planner = _Planner(model, source.root, trainer)
    planned = [LaidOut(found, planner.layout(found, layout)) for found, layout in laid_out]
    if any(layout.media_setup for _, layout in planned):  # Media files are then read through the rows that name them.
        source.skipped[:] = [note for note in source.skipped if not _MEDIA_FILE.fullmatch(note.file)]
        source.unread_data[:] = [name for name in source.unread_data if not _MEDIA_FILE.fullmatch(name)]
    return planned


class _Planner:
    def __init__(self, model: ChosenModel, root: str, trainer: Trainer) -> None:
        self._fills_only_parts = trainer.fills_only_image_parts
        self._files, self._settings, self._root = model.files, model.settings, root
        self._sees = bool(model.files and sees_images(model.files))
        self._hearing = hearing_of(model.files) if model.files else None

    @cached_property
    def _processor(self) -> ProcessorSpec | None:
        settings = self._settings
        return processor_of(self._files, settings.python, settings.trust_remote_code) if self._files else None

    def layout(self, found: Inspection, layout: Layout) -> Layout:
        if layout.trainer.dataset:
            return layout  # The trainer that is asked expands the media itself.
        if "audio" in layout.columns:
            return replace(layout, media_setup=replace(self._folders(found, layout), hearing=self._hearing))
        if not (layout.conversational and (self._sees or IMAGES.name in layout.columns)):
            return layout
        layout = _with_images_column(found, layout)
        setup = replace(
            self._folders(found, layout), processor=self._processor, fills_only_parts=self._fills_only_parts
        )
        return replace(layout, media_setup=setup)

    def _folders(self, found: Inspection, layout: Layout) -> MediaSetup:
        if self._settings.media_dir:
            return MediaSetup((), (self._settings.media_dir,))
        beside = tuple(dict.fromkeys([storage.parent(found.file.path), self._root]))
        others = () if os.getcwd() in beside else (os.getcwd(),)
        return MediaSetup(beside, others, _are_elsewhere(_first_paths(found, layout), (*beside, *others)))


def _are_elsewhere(paths: list[str], starts: tuple[str, ...]) -> bool:
    """A few files can go missing. Where many have, or all their folders, the paths start from some other folder."""
    if len(set(paths)) >= _TOO_MANY_TO_LOSE:
        return not any(stamp_at(place_in(start, path)) for path in paths for start in starts)
    parents = set(map(os.path.dirname, paths))
    return bool(paths) and not any(_is_folder(place_in(start, parent)) for start in starts for parent in parents)


def _is_folder(path: str) -> bool:
    return "\0" not in path and storage.is_folder(path.rstrip("/") or "/")


def _with_images_column(found: Inspection, layout: Layout) -> Layout:
    usual = filter(None, (find_column(found.columns, name) for name in IMAGES.usual_names))
    filled_first = sorted(usual, key=lambda column: column.kind == "null")
    if IMAGES.name in layout.columns or not filled_first:
        return layout
    name = filled_first[0].name
    return replace(
        layout,
        columns=layout.columns | {IMAGES.name: name},
        unused=layout.unused._replace(
            media=tuple(other for other in layout.unused.media if other != name),
            texts=tuple(other for other in layout.unused.texts if other != name),
        ),
    )


def _first_paths(found: Inspection, layout: Layout) -> list[str]:
    """The relative paths in the file's first rows."""
    sample = format_of(found.file).sample(found.pieces[0]) if found.pieces and found.columns else None
    columns = {layout.columns.get(role) for role in (IMAGES.name, "audio")}
    cells = []
    for row in sample.rows(layout.names, range(min(sample.size, _SAMPLE_PATHS))) if sample else ():
        for name, value in row.items():
            cells += items_in(value)[:8] if name in columns else own_images(value)
    return list(islice(filter(None, map(relative_path_in, cells)), _SAMPLE_PATHS))

"""Tells each file's layout where its media lie, and what the model makes of them."""

import os
from dataclasses import replace
from functools import cache, partial
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.media import MediaSetup, MediaUse, PixelLimit
from audit.core.records import Layout
from audit.formats.discovery.inspection import Inspection
from audit.formats.discovery.source import Source
from audit.media.placement import ChatMedium
from audit.media.registry import MEDIA, chat_media
from audit.media.resolution import patching_of
from audit.model.files import ModelFiles
from audit.plan.chosen_model import ChosenModel
from audit.plan.layouts import LaidOut
from audit.shapes.header import find_column
from audit.shapes.parts.template import field_role
from audit.shapes.registry import shape_of
from audit.trainers.base import Reading
from audit.trainers.config import Dataset

_ATTEND_FROM_THE_SIDE = ("mllama", "idefics")
_NO_TRAINER = MediaUse(pixel_limits={"images": PixelLimit("the processor's max_pixels")})


def with_media(laid_out: list[LaidOut], model: ChosenModel, source: Source, reading: Reading) -> list[LaidOut]:
    folder = model.settings.media_dir
    if folder and not storage.is_folder(folder):
        raise AuditError(f"--media-dir takes a folder, and there is none at {folder}.")
    files = model.files or ModelFiles("", ())
    taken = [medium for medium in chat_media() if medium.is_taken_by(files)]
    intake_of = cache(lambda medium: medium.intake_of(files, model.settings))
    of_the_model = cache(partial(_of_the_model, files))
    planned = []
    for found, layout in laid_out:
        fed = [medium for medium in MEDIA if medium.role in layout.columns or medium in taken]
        media = [medium for medium in fed if layout.conversational or not issubclass(medium, ChatMedium)]
        if layout.trainer.dataset:
            if taken and shape_of(layout).tokenizes and not layout.trainer.is_refused:
                setup = replace(of_the_model(), intakes=dict.fromkeys(medium.role for medium in taken))
                layout = _under_an_asked_trainer(layout, setup, reading, reading.dataset_of[found.file.path])
        elif media:
            for medium in (medium for medium in taken if medium in media):
                layout = _with_usual_column(medium, found, layout)
            setup = replace(
                _with_folders(of_the_model(), found, source.root, reading),
                intakes={medium.role: intake_of(medium) for medium in media},
                fills_only_parts=reading.trainer.fills_only_parts,
                limits_the_length=any(medium.limits_the_length(intake_of(medium)) for medium in media),
            )
            layout = replace(layout, media_setup=setup)
        planned.append(LaidOut(found, layout))
    if any(layout.media_setup for _, layout in planned):  # Media files are then read through the rows that name them.
        endings = tuple(f".{ending}" for medium in MEDIA for ending in medium.endings)
        source.skipped[:] = [note for note in source.skipped if not note.file.lower().endswith(endings)]
        source.unread_data[:] = [name for name in source.unread_data if not name.lower().endswith(endings)]
    return planned


def _of_the_model(files: ModelFiles) -> MediaSetup:
    config = files.config("config.json")
    naming = config.section("thinker_config") or config
    token_ids = {
        medium.role: index
        for medium in chat_media()
        for key in ("token_index", "token_id")
        for index in naming.token_ids(f"{medium.noun}_{key}")
    }
    is_one_token = config.text("model_type") in _ATTEND_FROM_THE_SIDE
    return MediaSetup((), use=_NO_TRAINER, token_ids=token_ids, patching=patching_of(files), is_one_token=is_one_token)


def _with_folders(setup: MediaSetup, found: Inspection, root: str, reading: Reading) -> MediaSetup:
    if folder := reading.settings.media_dir:
        return replace(setup, other_folders=(folder,))
    if reading.config:  # The trainer opens a path as it stands.
        return replace(setup, other_folders=(reading.config.folder,))
    beside = tuple(dict.fromkeys([storage.parent(found.file.path), root]))
    return replace(setup, dataset_folders=beside, other_folders=() if os.getcwd() in beside else (os.getcwd(),))


def _under_an_asked_trainer(layout: Layout, setup: MediaSetup, reading: Reading, dataset: Dataset) -> Layout:
    """It expands the media itself, and finds them by its own settings."""
    assert reading.config
    if reading.settings.media_dir:
        raise AuditError(
            f"{reading.config.name} decides where {reading.trainer.title} finds media. Leave out --media-dir."
        )
    use, read = reading.trainer.media_use(reading, dataset), (*layout.names, *layout.unused.media)
    usual = {medium.role: name for medium in chat_media() for name in medium.usual_columns[::-1] if name in read}
    media = {role: name for role, name in (usual if use.columns is None else use.columns).items() if name in read}
    as_fields = set(map(field_role, media.values()))
    folders = (*map(reading.config.located, use.folders), reading.config.folder)
    return replace(
        layout,
        columns={role: name for role, name in layout.columns.items() if role not in as_fields} | media,
        unused=layout.unused._replace(media=tuple(name for name in layout.unused.media if name not in media.values())),
        media_setup=replace(setup, other_folders=folders, use=use),
    )


def _with_usual_column(medium: type[ChatMedium[Any, Any]], found: Inspection, layout: Layout) -> Layout:
    usual = filter(None, (find_column(found.columns, name) for name in medium.usual_columns))
    filled_first = sorted(usual, key=lambda column: column.kind == "null")
    if medium.role in layout.columns or not filled_first:
        return layout
    name = filled_first[0].name
    return replace(
        layout,
        columns=layout.columns | {medium.role: name},
        unused=layout.unused._replace(
            media=tuple(other for other in layout.unused.media if other != name),
            texts=tuple(other for other in layout.unused.texts if other != name),
        ),
    )

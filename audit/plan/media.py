"""Tells each file's layout where its media lie, and what the model makes of them."""

import os
from dataclasses import replace
from functools import cache
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.media import MediaSetup
from audit.core.records import Layout
from audit.formats.discovery.inspection import Inspection
from audit.formats.discovery.source import Source
from audit.media.placement import ChatMedium
from audit.media.registry import MEDIA, chat_media
from audit.model.files import ModelFiles
from audit.plan.chosen_model import ChosenModel
from audit.plan.layouts import LaidOut
from audit.shapes.header import find_column
from audit.trainers.base import Trainer


def with_media(laid_out: list[LaidOut], model: ChosenModel, source: Source, trainer: Trainer) -> list[LaidOut]:
    folder = model.settings.media_dir
    if folder and not storage.is_folder(folder):
        raise AuditError(f"--media-dir takes a folder, and there is none at {folder}.")
    files = model.files or ModelFiles("", ())
    taken = [medium for medium in chat_media() if medium.is_taken_by(files)]
    intake_of = cache(lambda medium: medium.intake_of(files, model.settings))
    planned = []
    for found, layout in laid_out:
        fed = [medium for medium in MEDIA if medium.role in layout.columns or medium in taken]
        media = [medium for medium in fed if layout.conversational or not issubclass(medium, ChatMedium)]
        if media and not layout.trainer.dataset:  # A trainer that is asked expands the media itself.
            for medium in (medium for medium in taken if medium in media):
                layout = _with_usual_column(medium, found, layout)
            setup = replace(
                MediaSetup((), (folder,)) if folder else _usual_folders(found, source.root),
                intakes={medium.role: intake_of(medium) for medium in media},
                fills_only_parts=trainer.fills_only_parts,
                limits_the_length=any(medium.limits_the_length(intake_of(medium)) for medium in media),
            )
            layout = replace(layout, media_setup=setup)
        planned.append(LaidOut(found, layout))
    if any(layout.media_setup for _, layout in planned):  # Media files are then read through the rows that name them.
        endings = tuple(f".{ending}" for medium in MEDIA for ending in medium.endings)
        source.skipped[:] = [note for note in source.skipped if not note.file.lower().endswith(endings)]
        source.unread_data[:] = [name for name in source.unread_data if not name.lower().endswith(endings)]
    return planned


def _usual_folders(found: Inspection, root: str) -> MediaSetup:
    beside = tuple(dict.fromkeys([storage.parent(found.file.path), root]))
    others = () if os.getcwd() in beside else (os.getcwd(),)
    return MediaSetup(beside, others)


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

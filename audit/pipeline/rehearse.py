"""Has the trainer rehearse its whole preparation, and tells each piece which splits take its rows."""

from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints, offsets_of
from audit.core.records import Flag
from audit.pipeline.located import LocatedPiece
from audit.plan.plan import Plan
from audit.rules.base import SetupFacts
from audit.trainers.rehearsal import MeasuredFile, Rehearsal

_WORDS_LEFT_OUT = "Its words may quote a row, so they are shown only without --no-excerpts."


class Rehearsed(NamedTuple):
    rehearsal: Rehearsal | None  # None where no config says which rows the trainer takes
    pieces: list[LocatedPiece]
    setup: SetupFacts


def rehearse(plan: Plan, pieces: list[LocatedPiece], setup: SetupFacts) -> Rehearsed:
    """The files of a rehearsal are `plan.files`, in that order."""
    reading = plan.reading
    if reading.config is None:
        return Rehearsed(None, pieces, setup)
    if setup.faults or _leaves_files_out(plan):
        doubt = f"{reading.trainer.title}'s preparation was not rehearsed, since some of its data was not read."
        return Rehearsed(Rehearsal(doubts={"the trainer's slicing and mixing": doubt}), pieces, setup)
    files = _measured_files(plan, pieces)
    if (rehearsal := reading.trainer.rehearse(reading, plan.context.session, files)) is None:
        return Rehearsed(None, pieces, setup)
    if rehearsal.refusal:
        words = rehearsal.refusal if plan.settings.excerpts else _WORDS_LEFT_OUT
        setup = replace(setup, refusal=f"{reading.trainer.title} would not start. {words}")
    return Rehearsed(rehearsal, _with_takers(pieces, files, rehearsal) if rehearsal.taken else pieces, setup)


def _leaves_files_out(plan: Plan) -> bool:
    reading = plan.reading
    is_excluded = any("--exclude" in note.reason for note in plan.source.skipped)
    is_unread = any(dataset.name not in reading.files_of for dataset in reading.datasets)
    return is_excluded or is_unread or len(plan.source.files) < len(reading.dataset_of)


def _measured_files(plan: Plan, pieces: list[LocatedPiece]) -> list[MeasuredFile]:
    parts: dict[str, list[Ints]] = {file.name: [np.zeros((3, 0), np.int64)] for file, _ in plan.files}
    for piece in pieces:
        for columns, _ in piece.measurements():
            lengths = np.where(columns["flags"] & Flag.UNMEASURED, -1, columns["length"])
            starts = np.where(columns.get("supervised_tokens", lengths) > 0, columns.get("answer_start", 0), -1)
            parts[piece.planned.piece.file.name].append(np.stack([lengths, columns["example_key"], starts]))
    return [MeasuredFile(file.name, file.path, *np.hstack(parts[file.name])) for file, _ in plan.files]


def _with_takers(pieces: list[LocatedPiece], files: list[MeasuredFile], rehearsal: Rehearsal) -> list[LocatedPiece]:
    """Their keys change too, so that no saved repair goes stale."""
    starts = offsets_of([len(file.lengths) for file in files])
    times = {
        split: np.bincount(starts[np.asarray(own.files, int)] + np.asarray(own.rows, int), minlength=starts[-1])
        for split, own in rehearsal.taken.items()
    }
    start_of = {file.name: int(start) for file, start in zip(files, starts, strict=False)}
    told = []
    for piece in pieces:
        first = start_of[piece.planned.piece.file.name] + piece.first_row
        taken = {split: own[first : first + piece.rows] for split, own in times.items()}
        digest = sha256(b"".join(split.encode() + own.tobytes() for split, own in taken.items())).hexdigest()[:16]
        told.append(piece._replace(planned=piece.planned._replace(key=piece.planned.key + digest), taken=taken))
    return told

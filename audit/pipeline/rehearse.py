"""Has the trainer rehearse its whole preparation, and tells each piece which splits take its rows."""

from collections import Counter
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints, offsets_of
from audit.core.records import Flag
from audit.formats.loader_failure import FAILS
from audit.pipeline.leaks import leaked_splits
from audit.pipeline.located import LocatedPiece
from audit.pipeline.unpadded import unpadded_rows
from audit.plan.plan import Plan
from audit.rules.base import SetupFacts
from audit.rules.dataset import split_overlap
from audit.trainers.base import Reading
from audit.trainers.processes import as_far_as_sure
from audit.trainers.rehearsal import TRAINING, MeasuredFile, Rehearsal, TakenRows

_MANY_ROWS = 0.2  # of a dataset


class Rehearsed(NamedTuple):
    rehearsal: Rehearsal | None  # None where no config says which rows the trainer takes
    pieces: list[LocatedPiece]
    setup: SetupFacts


def rehearse(plan: Plan, pieces: list[LocatedPiece], setup: SetupFacts) -> Rehearsed:
    """The files of a rehearsal are `plan.files`, in that order. Without a config, each file is in its own split."""
    reading, rehearsal = plan.reading, None
    if reading.config and (setup.faults or _leaves_files_out(plan)):
        doubt = f"{reading.trainer.title}'s preparation was not rehearsed, since some of its data was not read."
        rehearsal = Rehearsal(doubts={"the trainer's slicing and mixing": doubt})
    elif reading.config or reading.trainer.is_live:
        files = _measured_files(plan, pieces)
        rehearsal = reading.trainer.rehearse(reading, plan.context.session, files)
        if rehearsal and reading.config:
            rehearsal = as_far_as_sure(rehearsal, reading.config)
        if rehearsal and any(len(own.rows) for own in rehearsal.taken.values()):
            pieces = _with_takers(pieces, files, rehearsal)
            setup = replace(setup, thrown_away=_thrown_away(reading, pieces))
        elif rehearsal:
            rehearsal = replace(rehearsal, taken={}, one_draw={})
    if rehearsal and rehearsal.refusal:
        setup = replace(setup, refusal=f"{reading.trainer.title} would not start. {rehearsal.refusal}")
    if rehearsal:
        settled = [*(f" {option}=" for option in rehearsal.loader_options), *([FAILS] if rehearsal.was_loaded else [])]
        notes = [own for own in setup.loader_notes if not any(words in own.reason for words in settled)]
        setup = replace(setup, loader_notes=notes, schedule=rehearsal.schedule)
    if reading.has_own_loader:
        setup = replace(setup, loader_notes=[])
    if split_overlap.name not in setup.bounds.dropped_rules:
        setup = replace(setup, leaked_splits=leaked_splits(pieces))
    return Rehearsed(rehearsal, pieces, replace(setup, unpadded_rows=unpadded_rows(plan, pieces)))


def _leaves_files_out(plan: Plan) -> bool:
    reading = plan.reading
    is_excluded = any("--exclude" in note.reason for note in plan.source.skipped)
    is_unread = any(dataset.name not in reading.files_of for dataset in reading.datasets)
    return is_excluded or is_unread or len(plan.source.files) < len(reading.dataset_of)


def _measured_files(plan: Plan, pieces: list[LocatedPiece]) -> list[MeasuredFile]:
    parts: dict[str, list[Ints]] = {file.name: [np.zeros((7, 0), np.int64)] for file, _ in plan.files}
    for piece in pieces:
        for columns, _ in piece.measurements():
            lengths = np.where(columns["flags"] & Flag.UNMEASURED, -1, columns["length"])
            starts = np.where(columns.get("supervised_tokens", lengths) > 0, columns.get("answer_start", 0), -1)
            others = [columns.get(name, lengths * 0) for name in ("chosen_length", "rejected_length", "media_files")]
            figures = [lengths, columns["example_key"], starts, columns.get("answer_end", lengths), *others]
            parts[piece.planned.piece.file.name].append(np.stack(figures))
    return [MeasuredFile(file.name, file.path, *np.hstack(parts[file.name])) for file, _ in plan.files]


def _with_takers(pieces: list[LocatedPiece], files: list[MeasuredFile], rehearsal: Rehearsal) -> list[LocatedPiece]:
    """Their keys change too, so that no saved repair goes stale."""
    starts = offsets_of([len(file.lengths) for file in files])
    start_of = {file.name: int(start) for file, start in zip(files, starts, strict=False)}

    def times(rows: TakenRows) -> Ints:
        numbers = starts[rows.files.astype(int)] + rows.rows.astype(int)
        return np.bincount(numbers, minlength=starts[-1]).astype(np.int32)

    # Training comes first, so it is the split shown for a row that two take.
    taken, drawn = (
        {split: times(splits[split]) for split in sorted(splits, key=lambda name: name != TRAINING)}
        for splits in (rehearsal.taken, rehearsal.one_draw)
    )
    is_cut = sum((own for split, own in taken.items() if split not in rehearsal.sliced), np.zeros(starts[-1], int)) > 0
    told = []
    for piece in pieces:
        first = start_of[piece.planned.piece.file.name] + piece.first_row
        rows = slice(first, first + piece.rows)
        own = {split: counts[rows] for split, counts in taken.items()}
        digest = sha256(repr((list(own), rehearsal.sliced)).encode() + b"".join(map(np.ndarray.tobytes, own.values())))
        told.append(
            piece._replace(
                planned=piece.planned._replace(key=piece.planned.key + digest.hexdigest()[:16]),
                taken=own,
                drawn={split: counts[rows] for split, counts in drawn.items()} or None,
                sliced=~is_cut[rows] if rehearsal.sliced else None,
            )
        )
    return told


def _thrown_away(reading: Reading, pieces: list[LocatedPiece]) -> dict[str, tuple[int, int]]:
    """A slice or a cap says how many rows it leaves out. A way of mixing does not."""
    lost, rows = Counter[str](), Counter[str]()
    for piece in pieces:
        name = piece.planned.piece.file.name
        lost[name] += piece.rows - int(np.count_nonzero(sum((piece.taken or {}).values())))
        rows[name] += piece.rows
    found = {}
    for dataset in reading.datasets:
        names = set(reading.files_of[dataset.name])
        own_lost, own_rows = sum(lost[name] for name in names), sum(rows[name] for name in names)
        if set(dataset.choosing) & set(reading.trainer.mixing_keys) and own_lost > own_rows * _MANY_ROWS:
            found[f"{dataset.name}, under {' and '.join(dataset.choosing)}"] = own_lost, own_rows
    return found

"""Counts the rows of text that can make a run with images hang."""

import re

import numpy as np

from audit.core.records import Flag
from audit.pipeline.located import LocatedPiece
from audit.plan.plan import Plan
from audit.trainers.rehearsal import TRAINING


def unpadded_rows(plan: Plan, pieces: list[LocatedPiece]) -> int:
    """0 unless several processes train on rows of both kinds, and the trainer adds no dummy image."""
    command = plan.reading.config.command if plan.reading.config else None
    setup = next((layout.media_setup for layout in plan.layouts if layout.media_setup), None)
    if not (command and setup) or (command.processes or command.visible_gpus or 1) < 2:
        return 0
    if setup.use.pads_for and re.fullmatch(setup.use.pads_for, plan.setup.model.model_type or ""):
        return 0
    with_media = without = 0
    for piece in pieces:
        shown = [np.zeros(0, int)]  # for each row: its media files, or -1 where it is not fed
        for columns, _ in piece.measurements():
            shown.append(np.where(columns["flags"] & Flag.UNMEASURED, -1, columns.get("media_files", 0)))
        is_trained = piece.taken.get(TRAINING, 0) > 0 if piece.taken else TRAINING in piece.splits
        with_media += int(np.sum((np.concatenate(shown) > 0) & is_trained))
        without += int(np.sum((np.concatenate(shown) == 0) & is_trained))
    return without if with_media else 0

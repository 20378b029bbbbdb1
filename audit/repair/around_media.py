"""Repairs a chat that shows images. Every image stays, and so only text goes."""

from __future__ import annotations

from dataclasses import replace

from audit.core.records import Row
from audit.repair.base import Outcome, RowVerdict, Steps, set_aside
from audit.repair.cutter import Cutter
from audit.repair.shorten import shorten
from audit.repair.turns import Conversation
from audit.shapes.dialogue import Dialogue


def keep_media(
    cutter: Cutter, row: Row, verdict: RowVerdict, dialogue: Dialogue, last_shown: int, is_judged: bool
) -> Steps[Outcome]:
    """Any later turn may speak of an image, so only the exchanges after the turn `last_shown` can be left out."""
    ends = [mark for mark in dialogue.marks[1:] if mark > last_shown]
    if dialogue.is_prompt or is_judged or not ends:
        outcome = yield from shorten(cutter, row, verdict, may_cut_answers=not is_judged)
    else:
        outcome = yield from Conversation(row, replace(dialogue, marks=[dialogue.marks[0], *ends]), cutter).keep_start()
    return outcome if outcome.outputs else set_aside(f"beside its images, which are never cut, {outcome.reason}")

"""Orders a sign's causes by the clues, and gives each the scan that would settle it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from audit.diagnose.clues import Clues
from audit.diagnose.commands import scan_command
from audit.diagnose.facts import Facts
from audit.diagnose.tables import CAUSES, Cause, Sign

_LIVE_SCAN = "audit.scan_trainer(trainer)"
# A cause this many points behind the best is not worth the reader's time.
_OUT_OF_THE_RUNNING = 7


@dataclass(frozen=True)
class RankedCause:
    name: str
    title: str
    reasons: tuple[str, ...]
    doubts: tuple[str, ...]
    remedy: str
    rules: tuple[str, ...]
    check: str  # files, trainer or none
    command: str | None  # a shell command for files, a line of Python for trainer


def ranked_causes(sign: Sign, numbers: Mapping[str, str], clues: Clues, facts: Facts) -> tuple[RankedCause, ...]:
    causes = [CAUSES[name] for name in sign.causes]
    causes = [cause for cause in causes if not cause.needs or clues.keys() & set(cause.needs)]
    points = {
        cause.name: sum(worth for clue, worth in cause.clues.items() if clue in clues) - place
        for place, cause in enumerate(causes)
    }
    cutoff = max(points.values()) - _OUT_OF_THE_RUNNING
    causes.sort(key=lambda cause: -points[cause.name])
    return tuple(_explained(cause, numbers, clues, facts) for cause in causes if points[cause.name] > cutoff)


def _explained(cause: Cause, numbers: Mapping[str, str], clues: Clues, facts: Facts) -> RankedCause:
    seen = [(clues[clue], worth) for clue, worth in cause.clues.items() if clue in clues]
    commands = {"files": scan_command(facts, clues, numbers, cause.name), "trainer": _LIVE_SCAN, "none": None}
    return RankedCause(
        cause.name,
        cause.title,
        tuple(text for text, worth in seen if worth > 0),
        tuple(text for text, worth in seen if worth < 0),
        cause.remedy,
        tuple(cause.rules),
        cause.check,
        commands[cause.check],
    )

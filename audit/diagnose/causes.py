"""Orders a sign's causes by the clues, and gives each the scan that would settle it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from audit.core.quoting import shell_command
from audit.diagnose.clues import Clues
from audit.diagnose.facts import Facts
from audit.diagnose.tables import CAUSES, Sign

# What stands in a command for a value that the log does not give.
_BLANKS = {
    "DATASET": "your dataset",
    "CONFIG.yaml": "your trainer's config",
    "MODEL": "your model",
    "NEW_TOKENS": "the number of tokens that you generate",
    "CLASSES": "the number of classes",
}
ANY_SCAN = "audit scan DATASET --model MODEL"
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
    ranked = []
    for cause in sorted(causes, key=lambda cause: -points[cause.name]):
        if points[cause.name] <= cutoff:
            break
        reasons = tuple(clues[clue] for clue, worth in cause.clues.items() if clue in clues and worth > 0)
        doubts = tuple(clues[clue] for clue, worth in cause.clues.items() if clue in clues and worth < 0)
        command = {"files": scan_command(facts, clues, numbers, cause.name), "trainer": _LIVE_SCAN}.get(cause.check)
        ranked.append(
            RankedCause(
                cause.name, cause.title, reasons, doubts, cause.remedy, tuple(cause.rules), cause.check, command
            )
        )
    return tuple(ranked)


def scan_command(facts: Facts, clues: Clues, numbers: Mapping[str, str], cause: str = "") -> str:
    # The failure's own numbers are surer than a setting printed somewhere above it.
    values = facts.values | {name: number for name, number in numbers.items() if int(number) > 0}
    trainer = facts.trainer if facts.trainer and facts.trainer.is_followed else None
    if trainer and trainer.always_has_config and "config" not in values and {"dataset", "model"} <= values.keys():
        trainer = None  # Its settings were on its command line, and these are enough for a scan that runs as printed.
    naming = ["--trainer", trainer.name] if trainer else []
    if trainer and (trainer.always_has_config or "config" in values):
        return shell_command(["audit", "scan", values.get("config", "CONFIG.yaml"), *naming])
    words = ["audit", "scan", values.get("dataset", "DATASET"), "--model", values.get("model", "MODEL")]
    return shell_command(words + naming + _limit_flags(cause, values, clues))


def _limit_flags(cause: str, values: Mapping[str, str], clues: Clues) -> list[str]:
    if cause == "position-table":  # The model's own limit is in question, whatever the run's was.
        return ["--reserve", values.get("new_tokens", "NEW_TOKENS")] if "generating" in clues else []
    flags = ["--max-length", values["limit"]] if "limit" in values else []
    if cause == "class-label":
        flags += ["--num-labels", values.get("classes", "CLASSES")]
    if "packs" in clues and cause != "over-limit":
        flags.append("--packed")
    return flags


def as_advice(command: str) -> str:
    """A command with a blank would not run as printed, so it becomes a sentence."""
    _, _, target, *words = shlex.split(command)
    if _BLANKS.keys().isdisjoint([target, *words]):
        return command
    known: list[str] = []
    wanted = []
    for word in words:
        if word in _BLANKS:
            wanted.append(f"{_BLANKS[word]} as {known.pop()}")
        else:
            known.append(word)
    start = f"Run audit scan on {_BLANKS.get(target) or shell_command([target])}"
    start += f", with {' and '.join(wanted)}." if wanted else "."
    return f"{start} Add: {shell_command(known)}" if known else start

"""The scan that would settle a cause: as a command, or in words where the log does not give all its values."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from audit.core.quoting import shell_command
from audit.diagnose.clues import Clues
from audit.diagnose.facts import Facts

# What stands in a command for a value that the log does not give.
_BLANKS = {
    "DATASET": "your dataset",
    "CONFIG.yaml": "your trainer's config",
    "MODEL": "your model",
    "NEW_TOKENS": "the number of tokens that you generate",
    "CLASSES": "the number of classes",
}
ANY_SCAN = "audit scan DATASET --model MODEL"


def scan_command(facts: Facts, clues: Clues, numbers: Mapping[str, str], cause: str = "") -> str:
    # The failure's own numbers are surer than a setting printed somewhere above it.
    values = facts.values | {name: number for name, number in numbers.items() if int(number) > 0}
    trainer = facts.trainer if facts.trainer and facts.trainer.is_followed else None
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

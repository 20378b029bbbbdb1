"""Every rule, and the judging of rows by them."""

from __future__ import annotations

import numpy as np

from audit.core.arrays import Ints
from audit.core.measurements import Columns
from audit.core.records import Bounds
from audit.rules import rows, setup, tasks, teaching  # noqa: F401  Importing a file of rules registers them.
from audit.rules.base import ROW_RULES, RULES, SETUP_RULES, Rule

__all__ = ["ROW_RULES", "RULES", "SETUP_RULES", "bit_of", "error_bits", "judge", "names_in"]


def bit_of(rule: Rule) -> int:
    return 1 << [known.name for known in ROW_RULES].index(rule.name)


def judge(columns: Columns, bounds: Bounds) -> Ints:
    """For each row, the bits of the rules that it breaks."""
    findings = np.zeros(len(columns["flags"]), np.int64)
    for index, rule in enumerate(ROW_RULES):
        if rule.name not in bounds.ignored_rules and (broken := rule.check(columns, bounds)) is not None:
            findings[broken] |= 1 << index
    return findings


def error_bits(bounds: Bounds) -> int:
    return sum(1 << index for index, rule in enumerate(ROW_RULES) if rule.severity_under(bounds) == "error")


def names_in(findings: int) -> list[str]:
    return [rule.name for index, rule in enumerate(ROW_RULES) if findings >> index & 1]

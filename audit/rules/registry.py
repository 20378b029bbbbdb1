"""Every rule, and the judging of rows by them."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from audit.core.arrays import Ints
from audit.core.errors import AuditError
from audit.core.measurements import Columns
from audit.core.records import Bounds
from audit.rules.base import ROW_RULES, RULES, SETUP_RULES, RowRule, Rule

__all__ = ["ROW_RULES", "RULES", "SETUP_RULES"]


def bit_of(rule: Rule) -> int:
    return 1 << [known.name for known in ROW_RULES].index(rule.name)


def checked_names(names: Sequence[str], flag: str) -> tuple[str, ...]:
    """`names` as given to a flag, each once."""
    for name in names:
        if name not in RULES:
            close = "".join(f" Did you mean {match}?" for match in get_close_matches(name, RULES, 1))
            raise AuditError(f"{flag}: there is no rule named {name}.{close} `audit rules` lists them.")
    return tuple(dict.fromkeys(names))


def judge(columns: Columns, bounds: Bounds) -> Ints:
    """For each row, the bits of the rules that it breaks."""
    findings = np.zeros(len(columns["flags"]), np.int64)
    for index, rule in enumerate(ROW_RULES):
        if rule.name not in bounds.ignored_rules and (broken := rule.check(columns, bounds)) is not None:
            findings[broken] |= 1 << index
    return findings


def error_bits(bounds: Bounds) -> int:
    return sum(1 << index for index, rule in enumerate(ROW_RULES) if rule.severity_under(bounds) == "error")


def rules_in(findings: int) -> list[RowRule]:
    return [rule for index, rule in enumerate(ROW_RULES) if findings >> index & 1]


def names_in(findings: int) -> list[str]:
    return [rule.name for rule in rules_in(findings)]

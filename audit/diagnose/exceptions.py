"""Reads an exception whose wording is not a known one, by what it is about and where it arose."""

import re
from collections.abc import Iterator, Mapping

from audit.diagnose.clues import trace_before
from audit.diagnose.search import Hit
from audit.diagnose.tables import SIGNS, Sign

LINE = r"(?:[A-Za-z](?:Error|Exception)|ArrowInvalid|StopIteration)(?::|$)"
# Each rank may print an exception, and a wrapper around it.
MOST = 32
# Wrappers, whose true exception is printed too, and faults of the installation or the machine.
_NOT_ABOUT_DATA = re.compile(
    r"Caught \w+ in |(Import|ModuleNotFound|Connection|Timeout|Permission|Name)Error|unexpected keyword argument"
    r"|required positional argument|incompatible function arguments"
    r"|module '[^']+' has no attribute|pickle|No space left"
)


def exception_sign(exceptions: list[Hit], known: Mapping[str, Hit]) -> dict[str, Hit]:
    """At most one. Beside a known error, it counts only if it explains a known sign."""
    explaining = {name for sign in known for name in SIGNS[sign].follows}
    has_error = any(SIGNS[name].level == "error" for name in known)
    known_lines = {hit.line for hit in known.values()}
    for hit in exceptions:
        sign = next(_fitting_signs(hit), None)
        if sign and (sign.name in explaining or not (has_error or hit.line in known_lines)):
            return {sign.name: hit}
        if hit.line in known_lines:  # What is raised later only passes this one on.
            break
    return {}


def _fitting_signs(hit: Hit) -> Iterator[Sign]:
    if _NOT_ABOUT_DATA.search(hit.evidence):
        return
    parts = trace_before(hit).parts
    for sign in SIGNS.values():
        patterns = [sign.says, *(pattern for part, pattern in sign.says_in.items() if part in parts)]
        if any(pattern and re.search(pattern, hit.evidence, re.IGNORECASE | re.VERBOSE) for pattern in patterns):
            yield sign

"""Runs a scan in one process, and prints the share of its CPU time that finding duplicates took.

Usage: duplicates_cost.py DATASET MODEL
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import audit
from audit.pipeline import copies, measure

spent: list[float] = []


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        started = time.process_time()
        result = function(*arguments)
        spent.append(time.process_time() - started)
        return result

    return call


if __name__ == "__main__":
    for owner, name in ((measure, "add_fingerprints"), (copies, "_find_matches")):
        setattr(owner, name, timed(getattr(owner, name)))
    audit.scan(sys.argv[1], model=sys.argv[2], python="none", workers=1)
    print(json.dumps({"share": sum(spent) / time.process_time()}))

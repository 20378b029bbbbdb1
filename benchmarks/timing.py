"""Runs whole processes in turn, each in a fresh folder, and takes medians."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

Command = Sequence[str | Path]
_QUICK_RUN_SECONDS, _LONG_RUN_SECONDS = 5, 60


@dataclass
class Contender:
    command: Command
    before: Command = ()  # run first, untimed, in the same folder
    seconds: list[float] = field(default_factory=list)
    output: str = ""
    variables: dict[str, str] = field(default_factory=dict)  # of its environment

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def totals(self) -> tuple[int, int, int]:
        found = json.loads(self.output)
        return found["examples"], found["tokens"], found.get("statistics", found)["largest_id"]

    def run(self, watch_memory: bool = False) -> float:
        """Returns seconds; or with `watch_memory`, the peak in MB, since watching slows the run."""
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
            variables = os.environ | {"HF_DATASETS_CACHE": f"{folder}/datasets", "AUDIT_CACHE": f"{folder}/audit"}
            variables |= {"HF_HUB_OFFLINE": "1"} | self.variables
            if self.before:
                subprocess.run(self.before, cwd=folder, env=variables, capture_output=True)
            with open(f"{folder}/errors", "w") as errors:
                started, peak = time.perf_counter(), 0.0
                process = subprocess.Popen(self.command, cwd=folder, env=variables, stdout=output, stderr=errors)
                while watch_memory and process.poll() is None:
                    peak = max(peak, _megabytes(process.pid))
                    time.sleep(0.02)
                status, seconds = process.wait(), time.perf_counter() - started
            output.seek(0)
            self.output = output.read()
            if status not in (0, 1) or not self.output:
                raise SystemExit(f"{self.command} failed:\n{Path(folder, 'errors').read_text()[-2000:]}")
        return peak if watch_memory else seconds


def _megabytes(process: int) -> float:
    """The proportional set size of a process and its children: pages that they share count once."""
    total = 0.0
    with suppress(OSError):
        lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
        total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(_megabytes(int(child)) for child in children.read_text().split())
    return total


def race(contenders: Sequence[Contender], rounds: int, warm: bool = False) -> None:
    """A contender that takes more than a minute runs once.

    A quick one is first run untimed: during a slow rival's turn, its libraries can drop out of the page cache.
    With `warm`, there is no slow rival, and only the first round needs that.
    """
    for _ in range(rounds):
        for contender in contenders:
            if not contender.seconds or contender.seconds[0] < _LONG_RUN_SECONDS:
                seconds = contender.run()
                may_be_cold = seconds < _QUICK_RUN_SECONDS and not (warm and contender.seconds)
                contender.seconds.append(contender.run() if may_be_cold else seconds)


def check_equal(*contenders: Contender) -> None:
    totals = [contender.totals for contender in contenders]
    if len(set(totals)) > 1:
        raise SystemExit(f"Examples, tokens and largest id differ: {totals}")

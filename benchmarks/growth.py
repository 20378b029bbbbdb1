"""Runs each awkward kind of input at one and ten times the size: `python -m benchmarks.growth [KIND ...]`.

It prints CPU seconds and peak memory of whole processes. Each has one worker, so that its peak is the run's.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from audit.model.files import locate
from benchmarks.growth_inputs import KINDS, Kind

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def cost(command: list[str], folder: Path) -> str:
    variables = os.environ | {"AUDIT_CACHE": str(folder / "cache"), "AUDIT_PYTHON": "none", "HF_HUB_OFFLINE": "1"}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(Path(__file__).parents[1])]))
    with open(folder / "messages", "w+") as messages:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=messages, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        messages.seek(0)
        said = messages.read()
    if process.returncode not in (0, 1) or "Traceback" in said:
        raise SystemExit(f"{command} ended with status {process.returncode}:\n{said[-2000:]}")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {megabytes:,.0f} MB"


def measure(name: str, kind: Kind, size: int, model: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        # A child starts with its parent's peak memory, so the inputs are made in another.
        subprocess.run([sys.executable, "-m", "benchmarks.growth_inputs", name, str(size), folder], check=True)
        if not kind.arguments:
            return cost([sys.executable, "-m", "benchmarks.saved_keys", str(size)], Path(folder))
        command = [sys.executable, "-m", "audit", *kind.arguments.split(), "--model", str(model), "--workers", "1"]
        return cost(command, Path(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--model", default=MODEL, help="one with a chat template")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"there is no kind {min(unknown)}")
    model = locate(options.model, tokenizer=True).folders[0]
    print("| input | size | cost | at ten times the size |\n|---|---|---|---|")
    for name in options.kinds or KINDS:
        kind = KINDS[name]
        size = int(kind.size * options.scale)
        costs = " | ".join(measure(name, kind, own, model) for own in (size, 10 * size))
        print(f"| {kind.title} | {size:,} {kind.unit} | {costs} |", flush=True)


if __name__ == "__main__":
    main()

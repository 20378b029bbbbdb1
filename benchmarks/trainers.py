"""Times `audit scan train.yaml` against the trainer's own preparation, on the same cores. `make bench-trainers`."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

import yaml

from audit.core.records import Json
from audit.runtime.local import available_cpus
from benchmarks.timing import Contender

_PROJECT = Path(__file__).parents[1]
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _write_chats(folder: Path, count: int) -> Path:
    """The example chats over and over, numbered so that no two rows are the same."""
    chats = [
        json.loads(line)["messages"] for line in (_PROJECT / "examples/chats/train.jsonl").read_text().splitlines()
    ]
    with (folder / "chats.jsonl").open("w") as stream:
        for number, (*earlier, last) in enumerate(islice(cycle(chats), count)):
            print(json.dumps({"messages": [*earlier, last | {"content": f"{last['content']} {number}"}]}), file=stream)
    return folder / "chats.jsonl"


def _config(trainer: str, data: Path, cpus: int) -> Json:
    if trainer == "axolotl":
        steps = {"micro_batch_size": 1, "gradient_accumulation_steps": 1, "learning_rate": 1e-5}
        datasets = [{"path": str(data), "type": "chat_template"}]
        return {"base_model": _MODEL, "datasets": datasets, "sequence_len": 512, "dataset_num_proc": cpus} | steps
    tags = {"role_tag": "role", "content_tag": "content"} | {f"{r}_tag": r for r in ("user", "assistant", "system")}
    about = {"file_name": data.name, "formatting": "sharegpt", "columns": {"messages": "messages"}, "tags": tags}
    data.with_name("dataset_info.json").write_text(json.dumps({"chats": about}))
    return {
        "model_name_or_path": _MODEL,
        "template": "chatml",
        "dataset": "chats",
        "dataset_dir": str(data.parent),
        "cutoff_len": 512,
        "preprocessing_num_workers": cpus,
        "output_dir": "run",
    }


def compare(trainer: str, python: str, data: Path, runs: int) -> str:
    config = data.with_name(f"{trainer}.yaml")
    config.write_text(yaml.safe_dump(_config(trainer, data, available_cpus())))
    scan = [sys.executable, "-m", "audit", "scan", str(config), "--python", python, "--json"]
    theirs = Contender([python, _PROJECT / "tests/trainers/installed/whole_preparation.py", trainer, config])
    ours, again = Contender(scan), Contender([*scan, "--max-length", "256"], before=scan)
    for _ in range(runs):
        for contender in (theirs, ours, again):
            contender.seconds.append(contender.run())
    first, second = json.loads(ours.output), json.loads(again.output)["run"]
    if "estimates" in first["verdict"]["text"] or not theirs.output.strip().endswith("rows"):
        raise SystemExit(f"{trainer} does not run in {python}.")
    return (
        f"| {trainer} | {first['tokens']:,} | {theirs.median:.1f} s | {ours.median:.1f} s "
        f"| {ours.median / theirs.median:.2f} "
        f"| {again.median:.1f} s | {second['reused_pieces']} of {second['pieces']} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llamafactory", metavar="PYTHON")
    parser.add_argument("--axolotl", metavar="PYTHON")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| trainer | tokens | its preparation | scan | ratio | scan with another limit | pieces reused |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        data = _write_chats(Path(folder), arguments.rows)
        for trainer in ("llamafactory", "axolotl"):
            if python := getattr(arguments, trainer):
                print(compare(trainer, str(Path(python).absolute()), data, arguments.runs), flush=True)


if __name__ == "__main__":
    main()

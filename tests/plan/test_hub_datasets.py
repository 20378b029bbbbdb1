"""Hub datasets that a launch names, against a hub on loopback."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

import audit
from audit.plan.hub_datasets import fetch_from_hub
from audit.trainers.config import Dataset, TrainerConfig
from tests.helpers import GPT2, model_folder, prose, run, write_jsonl
from tests.hub_server import hub_server
from tests.trainers.installed.tools import column, write_config

LOAD = "import datasets; datasets.config.USE_PARQUET_EXPORT = False; datasets.load_dataset('org/logs')"


def texts(count, first):
    return [{"text": prose(99 if row == 1 else 5, first + row)} for row in range(count)]


@pytest.fixture(autouse=True)
def model(_own_folder, monkeypatch):
    folder = model_folder(GPT2)
    for revision, count in (("main", 6), ("v1", 3)):
        for place, name in enumerate(("a/rows.jsonl", "a/held.jsonl", "b/rows.jsonl", "spare.jsonl")):
            write_jsonl(f"served/{revision}/{name}", texts(count + place, 20 * place))
        splits = [{"split": "train", "path": "a/rows*"}, {"split": "test", "path": "a/held*"}]
        configs = [{"config_name": "a", "data_files": splits, "default": True}, {"config_name": "b", "data_dir": "b"}]
        Path(f"served/{revision}/README.md").write_text(f"---\n{yaml.safe_dump({'configs': configs})}---\n")
    with hub_server("served") as address:
        own = {"HF_ENDPOINT": address, "HF_HOME": str(Path("home").absolute()), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        for name in ("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in own.items():
            monkeypatch.setenv(name, value)
        yield str(folder)


def taken(result):
    rows = zip(column(result, "file"), column(result, "split"), strict=True)
    return Counter(file for file, split in rows if split != "not taken")


def test_name_split_revision_and_files():
    hub = "hf://datasets/org/logs"
    datasets = [
        Dataset("default", (hub,), split="test[:2]+train"),
        Dataset("named", (hub,), split="train", subset="b", entry={"revision": "v1"}),
        Dataset("files", (f"{hub}/spare.jsonl",)),
        Dataset("pattern", (f"{hub}/*/rows.jsonl",)),
        Dataset("absent", ("hf://datasets/org/other",), split="train"),
    ]
    found = fetch_from_hub(TrainerConfig("train.yaml", {}, str(Path.cwd())), datasets)
    rows = {
        name: [len(Path(path).read_text().splitlines()) for paths in splits.values() for path in paths]
        for name, splits in found.by_dataset.items()
    }
    assert rows == {"default": [7, 6], "named": [5], "files": [9], "pattern": [6, 8]}
    assert list(found.failures) == ["absent"] and "doesn't exist" in found.failures["absent"]


def test_beside_local_files_through_a_scan_and_a_fix(model):
    write_jsonl("own.jsonl", texts(4, 100))
    datasets = [{"path": "org/logs", "split": "train[:3]+test[-2:]"}, {"path": "json", "data_files": "own.jsonl"}]
    result = audit.scan(config := write_config({"model_name_or_path": model, "max_length": 32, "datasets": datasets}))
    assert taken(result) == {"hub/org/logs/a/rows.jsonl": 3, "hub/org/logs/a/held.jsonl": 2, "own.jsonl": 4}
    assert "the limit is 32" in run("show", "hub/org/logs/a/rows.jsonl:1").stdout
    after = audit.scan(audit.fix(config, strategy="drop").manifest["config"]).report
    assert (after["verdict"]["status"], after["examples"]) == ("clean", 7)


def test_offline_the_cache_of_datasets_is_read(model):
    launch = ["--", "HF_HUB_OFFLINE=1", "trl", "sft", "--model_name_or_path", model, "--dataset_name", "org/logs"]
    with pytest.raises(audit.AuditError, match="must have loaded it before"):
        audit.scan(launch)
    subprocess.run([sys.executable, "-c", LOAD], check=True, capture_output=True)
    write_jsonl("served/main/a/rows.jsonl", texts(2, 0))
    result = audit.scan(launch)
    assert result.report["verdict"]["status"] == "clean" and taken(result) == {"hub/org/logs/logs-train.arrow": 6}

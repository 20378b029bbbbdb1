"""A new trainer is one class and one line in the list TRAINERS. One that is asked also has its preparation."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml

import audit
from audit.core import storage
from audit.diagnose.run import diagnose
from audit.trainers.asked import AskedTrainer
from audit.trainers.base import AtLimit, Trainer
from audit.trainers.config import Dataset
from audit.trainers.registry import TRAINERS
from tests.helpers import GPT2, encode, message, prose, read_jsonl, rows_with, write_jsonl
from tests.trainers.installed.tools import column, write_config

TEXTS = ["Fog lay on the harbour.", prose(100)]
# A trainer of bytes, and the preparation that asks it. For a real one, that is a file in trainers/inside/.
INSTALLED = {
    "bytewise.py": "def ids(text): return list(text.encode())",
    "bytewise-1.0.dist-info/METADATA": "Name: bytewise\nVersion: 1.0\n",
    "ask_bytewise.py": """
import bytewise

class BytewisePreparation:
    def __init__(self, setup):
        self.tokenizer, self.resized_to, self.sources = None, None, [bytewise.__file__]

    def encode(self, dataset, row):
        return {"sequences": [(bytewise.ids(row["body"]), None)]}
""",
}


class Tiller(Trainer):
    name = "tiller"
    title = "Tiller"
    log_mark = r"tiller[/\\]loop\.py"
    model_key = "checkpoint"
    limit_key = "window"
    default_limit = 256
    appends_eos = True

    def recognises(self, values):
        return "checkpoint" in values and "corpus" in values

    def read(self, reading):
        config = reading.config
        datasets = (Dataset("corpus", (config.located(config.required("corpus")),)),) if config else ()
        return replace(reading, datasets=datasets, at_limit=AtLimit("Tiller skips them.", cuts_ends=False))

    def rewritten(self, reading, written):
        if reading.config is None:
            return {}, {}
        corpus = storage.join(written.output, written.datasets[0].files[0])
        return reading.values | {"corpus": reading.config.spelled(corpus)}, {}


class Bytewise(AskedTrainer, Tiller):
    name = title = "bytewise"
    preparation = "ask_bytewise:BytewisePreparation"
    tested_version = "1.0"

    def setup(self, reading, config):
        return {"values": config.values}


@pytest.fixture
def config():
    write_jsonl("rows.jsonl", [{"body": text} for text in TEXTS])
    return write_config({"checkpoint": GPT2, "corpus": "rows.jsonl", "window": 32, "rate": 0.5})


@pytest.fixture
def register():
    before = list(TRAINERS)
    yield TRAINERS.append
    TRAINERS[:] = before


def test_its_config_is_scanned_and_fixed(register, config):
    register(Tiller())
    scan = audit.scan(config)
    assert column(scan, "length") == [len(encode(GPT2, text)) + 1 for text in TEXTS]
    assert rows_with(scan, "too-long") == [1] and "Tiller skips them." in message(scan, "too-long")

    fixed = audit.fix(config, strategy="truncate", output="fixed").manifest["config"]
    values = {"checkpoint": GPT2, "corpus": "fixed/rows.jsonl", "window": 32, "rate": 0.5}
    assert yaml.safe_load(Path(fixed).read_text()) == values
    assert audit.scan(fixed).report["verdict"]["status"] == "clean"


def test_the_flag_takes_its_name(register, config):
    with pytest.raises(audit.AuditError, match=r"--trainer takes one of .*trl.*; not 'tiller'"):
        audit.scan("rows.jsonl", model=GPT2, trainer="tiller")
    register(Tiller())
    assert audit.scan("rows.jsonl", model=GPT2, trainer="tiller").report["limits"]["max_length"] == 256


def test_diagnose_knows_its_log(register):
    register(Tiller())
    [found] = diagnose(['  File "/env/tiller/loop.py", line 9, in step', "IndexError: index out of range in self"])
    assert found.named["trainer"] == "tiller" and found.command == "audit scan CONFIG.yaml --trainer tiller"


def test_one_that_is_asked_gives_its_own_ids(register, config, monkeypatch):
    for name, content in INSTALLED.items():
        storage.write_bytes(f"site/{name}", content.encode())
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    monkeypatch.syspath_prepend("site")
    monkeypatch.delenv("AUDIT_PYTHON")
    register(Bytewise())
    assert column(audit.scan(config), "length") == list(map(len, TEXTS))

    fixed = audit.fix(config, strategy="truncate", output="fixed").manifest["config"]
    kept, cut = (row["body"] for row in read_jsonl("fixed/rows.jsonl"))
    assert kept == TEXTS[0] and TEXTS[1].startswith(cut) and 0 < len(cut) <= 32
    verdict = audit.scan(fixed).report["verdict"]  # Its preparation has no `rehearse`.
    assert verdict["status"] == "incomplete" and "were not rehearsed" in verdict["text"]

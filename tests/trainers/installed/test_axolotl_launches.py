"""Launches as axolotl's own parsers read them."""

import shlex
from pathlib import Path

import pytest
import yaml

import audit
from tests.helpers import counts, write_jsonl
from tests.trainers.installed.test_axolotl import USUAL
from tests.trainers.installed.tools import alpaca_rows, write_config

TRAINER = "axolotl"


@pytest.fixture(autouse=True)
def _config(_own_folder):
    write_jsonl("rows.jsonl", alpaca_rows())
    write_config(USUAL | {"datasets": [{"path": "rows.jsonl", "type": "alpaca"}]})


def launch(words):
    return ["--", *shlex.split(words)]


@pytest.mark.parametrize(
    "words",
    [
        "axolotl train train.yaml --sequence-len 999 --debug --num-processes 2",
        "axolotl train --launcher torchrun --no-train-on-inputs train.yaml --sequence-len=999 -- --nproc_per_node=2",
        "axolotl train train.yaml --launcher python --sequence-len 999",
        "accelerate launch -m axolotl.cli.train train.yaml --sequence_len 999 --deepspeed absent.json",
    ],
)
def test_flags_override_the_config(theirs, words):
    report = audit.scan(launch(words), python=theirs.python).report
    assert (report["verdict"]["status"], report["limits"]["max_length"]) == ("clean", 999)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train.yaml --sequence_len 999", "unrecognized arguments: --sequence_len"),
        ("train.yaml --launcher python --sequence_len 999", "ignores --sequence_len"),
        ("train.yaml --sweep train.yaml", "several runs"),
        ("absent.yaml", "does not exist"),
    ],
)
def test_a_launch_that_would_not_start_as_meant(theirs, words, cause):
    with pytest.raises(audit.AuditError, match=cause):
        audit.scan(launch(f"axolotl train {words}"), python=theirs.python)


def test_a_fix_keeps_the_words_that_do_not_undo_it(theirs):
    words = "axolotl train --launcher torchrun train.yaml --val-set-size 2 --lora-r 4 -- --nproc_per_node=2"
    manifest = audit.fix(launch(words), python=theirs.python, strategy="truncate", output="fixed").manifest
    config = str(Path(manifest["config"]).relative_to(Path.cwd()))
    kept = ["axolotl", "train", "--launcher", "torchrun", config, "--lora-r", "4", "--", "--nproc_per_node=2"]
    assert manifest["command"] == kept and "val_set_size" not in yaml.safe_load(Path(config).read_text())
    assert not counts(audit.scan(["--", *kept], python=theirs.python))

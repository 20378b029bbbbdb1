"""The words of a launch, as TRL's own parser reads them."""

import sys

import pytest
from datasets import load_dataset

import audit
from audit.trainers.inside.ask_trl import IGNORED, PROCESSES, read_command
from tests.helpers import SMOL, prose, write_jsonl
from tests.parity.test_trl_rehearsal import parser_of
from tests.trainers.installed.tools import write_config


def test_only_what_is_set_is_returned_and_flags_win():
    config = str(write_config({"max_length": 9, "packing": True, "num_processes": 4}))
    words = ["sft", "--max_len", "64", "--config", config, "--eval-strategy", "no", "--accelerate_config", "zero2"]
    stated = {"max_length": 64, "packing": True, "num_processes": 4, "eval_strategy": "no"}
    assert read_command("trl", words) == stated | {PROCESSES: 4, IGNORED: []}
    assert read_command("trl.scripts.dpo", ["--config", config])[IGNORED] == ["num_processes", "packing"]
    assert read_command("trl", ["dpo", "--nproc_per_node", "2", "--nnodes", "3"])[PROCESSES] == 6


@pytest.mark.parametrize("program", ["trl", "trl.scripts.sft"])
def test_an_unknown_flag_is_refused(program, capsys):
    with pytest.raises(SystemExit):
        read_command(program, ["sft"] * (program == "trl") + ["--max_seq_length", "64"])
    assert "unrecognized arguments: --max_seq_length" in capsys.readouterr().err


def test_the_launch_after_a_fix_is_one_that_trl_reads():
    write_jsonl("data/train.jsonl", [{"text": prose(words)} for words in (5, 9, 99)])
    launch = [sys.executable, "-m", "trl.scripts.sft", "--model_name_or_path", SMOL, "--dataset_name", "data"]
    fixed = audit.fix(["--", *launch, "--use_cpu"], strategy="drop", max_length=32, python=sys.executable)
    script, training, *_ = parser_of("sft").parse_args_and_config(fixed.manifest["command"][3:])
    assert training.max_length == 32 and len(load_dataset(script.dataset_name, script.dataset_config)["train"]) == 2

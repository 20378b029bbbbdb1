"""TRL's launches, with no TRL installed. tests/parity/ has them read by its own parser."""

from pathlib import Path

import pytest

import audit
from tests.helpers import GPT2, counts, prose, write_jsonl
from tests.trainers.installed.tools import column, write_config

DATA = ["--model_name_or_path", GPT2, "--dataset_name", "data"]
PAIRS = [{"prompt": prose(words), "chosen": " yes", "rejected": " no"} for words in (5, 9, 99)]


@pytest.fixture(autouse=True)
def _data(_own_folder):
    write_jsonl("data/train.jsonl", [{"text": prose(words)} for words in (5, 9, 99)])


@pytest.mark.parametrize(
    "start", ["trl sft", "python -m trl.scripts.sft", "torchrun --nproc_per_node 2 trl/scripts/sft.py"]
)
def test_flags_are_read_and_kept_through_a_fix(start):
    launch = ["--", *start.split(), *DATA, "--max-length=32", "--learning_rate", "2e-5", "--use_peft"]
    assert counts(audit.scan(launch)) == {"too-long": 1}
    command = audit.fix(launch, strategy="truncate").manifest["command"]
    assert "--dataset_name data-fixed --max_length 32 --learning_rate 2e-5 --use_peft" in " ".join(command)
    assert audit.scan(["--", *command]).report["verdict"]["status"] == "clean"


def test_flags_override_the_config_before_and_after_a_fix():
    config = write_config({"model_name_or_path": GPT2, "dataset_name": "other", "max_length": 500})
    launch = ["--", "trl", "sft", "--config", str(config), "--dataset_name", "data", "--max_length", "32"]
    command = audit.fix(launch, strategy="drop").manifest["command"]
    assert Path(command[3]).parent.name == ".audit" and audit.scan(["--", *command]).report["examples"] == 2


def test_the_script_decides_what_is_read():
    write_jsonl("data/train.jsonl", PAIRS)
    scans = {own: audit.scan(["--", "trl", own, *DATA, "--max_length", "32"], out=None) for own in ("sft", "reward")}
    assert "`trl sft` does not train on preference data" in column(scans["sft"], "detail")[0]
    assert scans["reward"].report["budget"]["examples"] == 2
    assert audit.scan(["--", "trl", "grpo", *DATA]).report["shapes"][0]["shape"] == "prompt"


def test_a_config_alone_gets_the_script_for_its_data():
    write_jsonl("data/train.jsonl", PAIRS)
    config = write_config({"model_name_or_path": GPT2, "dataset_name": "data", "max_length": 32})
    assert audit.fix(config, strategy="drop").manifest["command"][:3] == ["trl", "dpo", "--config"]


def test_a_script_may_work_out_only_what_leaves_the_data_alone():
    Path("a.sh").write_text(f"trl sft {' '.join(DATA)} --warmup_steps $(cat steps.txt)\n")
    assert audit.scan("a.sh").ok
    Path("a.sh").write_text(f"trl sft {' '.join(DATA)} --max_length $(cat limit.txt)\n")
    with pytest.raises(audit.AuditError, match="max_length"):
        audit.scan("a.sh")

"""Configs and `--trainer`, with no trainer installed. tests/trainers/ and tests/parity/ compare with the real ones."""

import json
import sys
from pathlib import Path

import pytest
import yaml

import audit
from tests.helpers import SMOL, chat, counts, message, model_folder, prose, run, scan_rows, smol_length, write_jsonl
from tests.trainers.installed.tools import alpaca_rows, column, turns, write_config

ANSWER = chat(1, 4)[1:]
TRL_OBJECTS = {
    "instruction and output": {"instruction": "Say fog.", "input": "", "output": "Fog."},
    "the speaker human": {"conversations": turns("human", "gpt")},
    "have no `role`": {"messages": turns("human", "gpt")},
    "beside a prompt column": {"prompt": "Say fog.", "messages": chat(3, 4)},
    "prompt is a string": {"prompt": "Say fog.", "chosen": chat(3, 4), "rejected": chat(3, 5)},
    "as JSON text": {"messages": json.dumps(chat(3, 4))},
    "never sees the column system": {"system": "Be brief.", "messages": chat(3, 4)},
    "ignores completion_mask": {"input_ids": [5, 6, 2], "completion_mask": [0, 1, 1]},
    "appends EOS to text": {"prompt": "Say", "completion": " fog.", "text": "Say fog."},
}
# Stands in for a trainer that misbehaves, at the one place where a config's rows reach it.
FAULTY = """
import os, pathlib, time, types
class Preparation:
    def __init__(self, setup):
        self.resized_to, self.sources = None, []
        backend = types.SimpleNamespace(to_str=pathlib.Path(os.environ["TOKENIZER"]).read_text)
        self.tokenizer = types.SimpleNamespace(
            backend_tokenizer=backend, special_tokens_map={}, chat_template=None,
            model_max_length=99, model_input_names=[]
        )
    def encode(self, dataset, row):
        if row["output"] == "last" and os.environ.get("FAULT"):
            print("out of luck", flush=True)
            os._exit(9) if os.environ["FAULT"] == "crash" else time.sleep(600)
        prompt, answer = (5 + len(row[name]) % 1000 for name in ("instruction", "output"))
        return {"sequences": [([prompt, answer, 2], [-100, answer, 2])]}
"""


def llamafactory_config(rows=None, **values):
    write_jsonl("data/rows.jsonl", rows or alpaca_rows())
    Path("data/dataset_info.json").write_text(json.dumps({"mine": {"file_name": "rows.jsonl"}}))
    return write_config({"model_name_or_path": SMOL, "template": "qwen", "dataset": "mine", "cutoff_len": 128} | values)


def axolotl_config(**values):
    write_jsonl("rows.jsonl", alpaca_rows())
    return write_config({"base_model": SMOL, "datasets": [{"path": "rows.jsonl", "type": "alpaca"}]} | values)


@pytest.fixture(autouse=True)
def _data_folder(_own_folder):
    Path("data").mkdir()


@pytest.fixture
def empty_trainer(tmp_path, monkeypatch):
    """A package of the trainer's name, in a version that was never tested, with none of its functions."""
    (tmp_path / "site/llamafactory").mkdir(parents=True)
    (tmp_path / "site/llamafactory/__init__.py").touch()
    (tmp_path / "site/llamafactory-7.0.dist-info").mkdir()
    (tmp_path / "site/llamafactory-7.0.dist-info/METADATA").write_text("Name: llamafactory\nVersion: 7.0\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))


@pytest.mark.parametrize("why", TRL_OBJECTS)
def test_what_trl_rejects_or_misreads(why):
    result = scan_rows([TRL_OBJECTS[why]], model=SMOL, trainer="trl")
    assert not result.ok and counts(result)["trainer-rejects"] == 1 and why in column(result, "detail")[0]


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Say fog.", "output": "Fog.", "text": "Say fog. Fog."},
        {"conversations": turns("user", "assistant")},
        {"system": "", "messages": chat(3, 4)},
        {"prompt": chat(3), "completion": ANSWER, "label": True},
        {"prompt": chat(3), "answer": "4"},
    ],
)
def test_what_trl_reads(row):
    assert scan_rows([row], model=SMOL, trainer="trl").ok


def test_a_script_that_formats_rows_may_use_any_columns():
    assert scan_rows(alpaca_rows(2), model=SMOL, trainer="trl", template="{instruction}\n{input}\n{output}").ok


def test_trl_packing_cuts_unless_its_strategy_keeps_every_token():
    result = scan_rows([{"text": prose(200)}], model=SMOL, trainer="trl", packed=True, max_length=64)
    assert not result.ok and "bfd" in message(result, "too-long")
    write_jsonl("data/train.jsonl", [{"body": prose(200)}])
    values = {"model_name_or_path": SMOL, "dataset_name": "data", "dataset_text_field": "body", "max_length": 64}
    assert not audit.scan(write_config(values | {"packing": True})).ok
    assert audit.scan(write_config(values | {"packing": True, "packing_strategy": "wrapped"})).ok


def test_trl_has_no_limit_for_prompts():
    result = scan_rows([{"prompt": prose(1500)}], model=SMOL, trainer="trl")
    assert result.ok and result.report["limits"]["max_length"] == 8192


def test_a_chat_template_makes_messages_of_alpaca_rows():
    row = {
        "system": "Be brief.",
        "history": [["Hello.", "Hi."]],
        "instruction": "Say",
        "input": "fog",
        "output": "Fog.",
    }
    spoken = (
        ["system", "Be brief."],
        ["user", "Hello."],
        ["assistant", "Hi."],
        ["user", "Say\nfog"],
        ["assistant", "Fog."],
    )
    result = scan_rows([row], model=SMOL, chat_template="default")
    assert column(result, "length") == [smol_length([{"role": role, "content": text} for role, text in spoken])]


@pytest.mark.parametrize("configure", [llamafactory_config, axolotl_config])
def test_without_the_trainer_lengths_are_estimates(configure):
    verdict = audit.scan(configure(), max_length=2000).report["verdict"]
    assert verdict["status"] == "incomplete" and "estimates" in verdict["text"] and "--python" in verdict["text"]
    manifest = audit.fix(strategy="truncate", max_length=100).manifest
    assert manifest["changed"] and any("estimates" in note for note in manifest["notes"])
    after = audit.scan(manifest["config"], out=None)
    assert after.ok and (after.report["examples"], after.report["limits"]["max_length"]) == (12, 100)


def test_a_config_from_another_folder_and_its_rows_shown(monkeypatch):
    config = Path(llamafactory_config()).absolute()
    monkeypatch.chdir("data")
    monkeypatch.setenv("AUDIT_MAX_LENGTH", "9")  # The config knows better.
    scan = run("scan", str(config))
    assert scan.returncode == 1 and "cutoff_len in train.yaml: 128" in scan.stdout and "rows.jsonl:11" in scan.stdout
    assert "the limit is 128" in run("show", "rows.jsonl:11").stdout


def test_what_is_not_honoured_or_not_read_is_named():
    datasets = [{"path": "rows.jsonl", "type": "alpaca"}, {"path": "some/dataset", "type": "alpaca"}]
    text = audit.scan(axolotl_config(datasets=datasets, use_pose=True)).report["verdict"]["text"]
    assert "use_pose is not honoured" in text and "Not read: datasets[1]" in text


def test_a_doubt_that_only_the_files_show_is_named():
    config = llamafactory_config([{"conversations": turns("human", "gpt"), "tools": [{"name": "tide"}]}])
    about = {"formatting": "openai", "columns": {"messages": "conversations", "tools": "tools"}}
    Path("data/dataset_info.json").write_text(json.dumps({"mine": {"file_name": "rows.jsonl"} | about}))
    assert "Store each row's tools as JSON text" in audit.scan(config, max_length=2000).report["verdict"]["text"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"cutoff_len": "long"}, "cutoff_len in train.yaml takes a whole number"),
        ({"cutoff_len": 0}, "no room"),
        ({"dataset": "other"}, "has no dataset other"),
        ({"dataset": None}, "names no dataset"),
        ({"dataset_dir": "elsewhere"}, "set dataset_dir"),
        ({"stage": "dpo"}, "names no chosen column"),
        ({"model_name_or_path": None}, "sets no model_name_or_path"),
    ],
)
def test_a_wrong_config(values, words):
    with pytest.raises(audit.AuditError, match=words):
        audit.scan(llamafactory_config(**values))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: [", "not valid YAML"),
        ("- a", "not a trainer's config"),
        ("a: 1", "--trainer"),
        ("a: !!python/name:id", "YAML"),
    ],
)
def test_a_file_that_is_no_config(text, words):
    Path("train.yaml").write_text(text)
    with pytest.raises(audit.AuditError, match=words):
        audit.scan("train.yaml")


def test_a_fix_leaves_the_config_and_keeps_its_other_settings():
    before = Path(config := axolotl_config(learning_rate=0.25, sequence_len=100)).read_bytes()
    written = yaml.safe_load(
        Path(audit.fix(config, strategy="truncate", output="fixed").manifest["config"]).read_text()
    )
    assert Path(config).read_bytes() == before and written["learning_rate"] == 0.25
    assert [(own["path"], own["type"]) for own in written["datasets"]] == [("fixed/rows.jsonl", "alpaca")]


def test_the_output_lies_beside_the_config_and_never_in_a_dataset():
    write_jsonl("data/train.jsonl", [{"text": prose(200)}])
    config = write_config({"model_name_or_path": SMOL, "dataset_name": "data", "max_length": 64})
    assert audit.fix(config, strategy="chunk").output == str(Path("train-fixed").absolute())
    with pytest.raises(audit.AuditError, match="overlaps the input"):
        audit.fix(config, strategy="chunk", output="data/fixed")


def test_moved_functions_are_a_clear_error(empty_trainer):
    with pytest.raises(audit.AuditError, match=r"LLaMA-Factory 7\.0 .* functions have moved.* 0\.9\.5"):
        audit.scan(llamafactory_config(), python=sys.executable)


@pytest.mark.parametrize(
    ("fault", "words"), [("crash", "status 9, after printing: out of luck"), ("hang", "no answer")]
)
def test_a_crash_or_hang_is_a_clear_error_and_the_scan_resumes(empty_trainer, monkeypatch, fault, words):
    Path("site/faulty.py").write_text(FAULTY)
    monkeypatch.setattr("audit.trainers.llamafactory.LlamaFactory.preparation", "faulty:Preparation")
    monkeypatch.setenv("TOKENIZER", str(Path(model_folder(SMOL), "tokenizer.json")))
    rows = [
        {"instruction": prose(2000, row), "input": "", "output": "last" if row == 79 else "so"} for row in range(80)
    ]
    config = llamafactory_config(rows)
    with monkeypatch.context() as patch, pytest.raises(audit.AuditError, match=words):
        patch.setenv("FAULT", fault)
        patch.setenv("AUDIT_TRAINER_TIMEOUT", "4")
        audit.scan(config, python=sys.executable, workers=1)
    report = audit.scan(config, python=sys.executable, workers=2).report
    assert report["run"]["reused_pieces"] == report["run"]["pieces"] - 1 > 0
    assert report["verdict"]["status"] == "incomplete" and "7.0 is untested" in report["verdict"]["text"]

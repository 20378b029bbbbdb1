"""What `fix` takes from the last scan: by one rule in the command line and in Python, and never in silence."""

import json
from pathlib import Path

import pytest
import yaml

import audit
from tests.helpers import BERT, GPT2, prose, run, write_jsonl

ROWS = [{"text": prose(words)} for words in (3, 4, 5, 60)]


def in_python(caplog, dataset, options):
    caplog.clear()
    return audit.fix(*dataset, strategy="drop", dry_run=True, **options).manifest, caplog.text


def in_a_shell(_, dataset, options):
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    done = run("fix", *dataset, *flags, "--strategy", "drop", "--dry-run", "--json")
    return json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("fix", [in_python, in_a_shell])
def test_one_rule_says_what_is_taken_and_it_is_printed(fix, caplog):
    write_jsonl("b.jsonl", ROWS)
    audit.scan(write_jsonl("a.jsonl", ROWS), model=BERT, max_length=16)
    for dataset, options, limit, taken in [
        ([], {}, 16, f"a.jsonl --model {BERT} --max-length 16"),
        (["a.jsonl"], {"max_length": 9}, 9, f"--model {BERT}"),
        (["a.jsonl"], {"model": BERT}, 16, "--max-length 16"),
        (["a.jsonl"], {"model": BERT, "max_length": 16}, 16, ""),
        (["a.jsonl"], {"model": GPT2}, 1024, ""),
        (["b.jsonl"], {}, 1024, ""),
    ]:
        manifest, said = fix(caplog, dataset, options)
        assert manifest["limits"]["max_length"] == limit
        assert said.partition("Taken from the scan in audit-report: ")[2].strip() == taken


def test_nothing_is_taken_without_a_report_folder(caplog):
    audit.scan(write_jsonl("a.jsonl", ROWS), model=BERT, max_length=16)
    manifest, said = in_python(caplog, ["a.jsonl"], {"out": None})
    assert (manifest["limits"]["max_length"], said) == (1024, "")


@pytest.fixture
def config():
    write_jsonl("data/train.jsonl", ROWS)
    Path("sft.yaml").write_text(yaml.safe_dump({"model_name_or_path": GPT2, "dataset_name": "data", "max_length": 32}))
    return "sft.yaml"


def limit_written(*dataset, **options):
    result = audit.fix(*dataset, strategy="truncate", overwrite=True, **options)
    written = yaml.safe_load(Path(result.manifest["config"]).read_text())["max_length"]
    assert written == result.manifest["limits"]["max_length"]
    return written


def test_a_configs_own_limit_wins_unless_this_very_call_gives_another(config, caplog):
    audit.scan(config, max_length=12)
    assert (limit_written(config), limit_written()) == (32, 32)
    assert "not the --max-length 12 of the scan" in caplog.text
    assert limit_written(config, max_length=12) == 12


def test_a_variable_does_not_outweigh_a_config_but_a_flag_of_the_same_value_does(config, monkeypatch):
    monkeypatch.setenv("AUDIT_MAX_LENGTH", "12")
    audit.scan(config)
    assert (limit_written(config), limit_written(config, max_length=12)) == (32, 12)

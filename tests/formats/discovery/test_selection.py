"""--split and --config."""

from pathlib import Path

import datasets
import pytest

import audit
from tests.helpers import GPT2, prose, write_jsonl

CARD = """---
configs:
- config_name: en
  data_files:
  - {split: train, path: en-a.jsonl}
  - {split: hard, path: en-b.jsonl}
- config_name: fr
  data_files: fr-a.jsonl
- config_name: all
  data_files: "*.jsonl"
---
About.
"""
OPTIONS = {"model": GPT2, "max_length": 16}


def rows(count):
    return [{"text": prose(30, n)} for n in range(count)]


@pytest.fixture
def carded():
    for name, count in (("en-a", 3), ("en-b", 5), ("fr-a", 7)):
        write_jsonl(f"d/{name}.jsonl", rows(count))
    Path("d/README.md").write_text(CARD)


def sizes(**choice):
    report = audit.scan("d", **OPTIONS, **choice).report
    return {split["split"]: split["examples"] for split in report["statistics"]["splits"]}


@pytest.mark.parametrize("config", ["en", "fr", "all"])
def test_a_config_is_what_load_dataset_gives(carded, config):
    assert sizes(config=config) == datasets.load_dataset("d", config).num_rows


@pytest.mark.parametrize(("choice", "expected"), [({"split": "hard"}, {"hard": 5}), ({}, {"train": 3, "hard": 5})])
def test_a_fix_of_a_part_loads(carded, choice, expected):
    assert sizes(config="en", **choice) == expected
    result = audit.fix(strategy="truncate")
    assert datasets.load_dataset("d-fixed").num_rows == expected
    assert "fr-a.jsonl" in " ".join(result.manifest["notes"])


def test_folders_are_configs_where_no_card_names_any():
    for name, count in (("en/train", 2), ("en/test", 3), ("fr/train", 4)):
        write_jsonl(f"d/{name}.jsonl", rows(count))
    assert sizes(config="en") == {"train": 2, "test": 3} and sizes(split="train") == {"train": 6}


def test_one_split_of_a_saved_dataset():
    splits = {name: datasets.Dataset.from_list(rows(count)) for name, count in (("train", 2), ("test", 3))}
    datasets.DatasetDict(splits).save_to_disk("d")
    audit.fix("d", strategy="truncate", split="test", **OPTIONS)
    assert datasets.load_from_disk("d-fixed").num_rows == {"test": 3} and not Path("d-fixed/train").exists()


@pytest.mark.parametrize(
    ("choice", "words"),
    [({"config": "de"}, "one of: en, fr, all"), ({"config": "fr", "split": "hard"}, "one of: train")],
)
def test_a_wrong_name_gives_the_right_ones(carded, choice, words):
    with pytest.raises(audit.AuditError, match=words):
        sizes(**choice)

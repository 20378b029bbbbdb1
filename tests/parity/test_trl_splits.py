"""On seeded random configs, a fix leaves each row in its split and in its order, by TRL's own loading."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from datasets import load_dataset
from trl import DatasetMixtureConfig, get_dataset

import audit
from tests.helpers import SMOL, read_jsonl, write_jsonl
from tests.trainers.installed.tools import write_config
from tests.trainers.own_rows import became, expected, tagged_chats

USUAL = {"model_name_or_path": SMOL, "max_length": 160}


def loaded(config):
    """The numbers of the rows of each split, as TRL's scripts get them."""
    with open(config) as stream:
        values = yaml.safe_load(stream)
    if "datasets" in values:
        splits = get_dataset(DatasetMixtureConfig(values["datasets"], test_split_size=values.get("test_split_size")))
    else:
        splits = load_dataset(values["dataset_name"], name=values.get("dataset_config"))
    return {name: list(own["id"]) for name, own in splits.items()}


def random_files(chance):
    ending, numbers_of = chance.choice(["jsonl", "parquet"]), {}
    for file in range(3):
        name = f"{file}.{ending}"
        numbers_of[name] = range(100 * file, 100 * file + chance.randint(10, 20))
        rows = tagged_chats(numbers_of[name], lambda number: number % 5 in (1, 3) and chance.random() < 0.7)
        write_jsonl(name, rows) if ending == "jsonl" else pq.write_table(pa.Table.from_pylist(rows), name)
    return numbers_of


def random_entry(chance, names, has_fraction):
    start, stop = chance.randint(0, 3), chance.randint(7, 10)
    split = chance.choice(
        ["train", f"train[{start}:{stop}]", "train[:60%]", f"train[-{stop}:]", f"train[{start + 3}:]+train[:{stop}]"]
    )
    path = "json" if names[0].endswith("jsonl") else "parquet"
    entry = {"path": path, "data_files": chance.sample(names, chance.randint(1, 2)), "split": split}
    return entry | ({"fraction": chance.choice([0.4, 0.5, 0.6])} if has_fraction else {})


@pytest.mark.parametrize("seed", range(9))
def test_a_random_mixture(seed):
    chance = random.Random(seed)
    numbers_of, has_fraction = random_files(chance), chance.random() < 0.4
    entries = [random_entry(chance, list(numbers_of), has_fraction) for _ in range(chance.randint(1, 3))]
    config = write_config(USUAL | {"datasets": entries})
    options = {"strategy": ("drop", "truncate", "chunk")[seed % 3], "format": chance.choice([None, None, "parquet"])}
    manifest = audit.fix(config, output="fixed", **options).manifest
    before, after = loaded(config)["train"], loaded(manifest["config"])["train"]
    wanted = expected(before, became(manifest, numbers_of))
    assert sorted(after) == sorted(wanted) and len(after) == manifest["output_rows"]
    assert after == wanted or any(own["data_files"][1:] and "+" in own["split"] for own in entries)
    assert manifest["kept"] + manifest["changed"] == len(set(after))
    assert manifest["kept"] + manifest["changed"] + manifest["dropped"] == manifest["rows"]


def test_a_split_that_each_run_draws_anew_stays_to_be_drawn():
    write_jsonl("rows.jsonl", tagged_chats(range(20)))
    entry = {"path": "json", "data_files": "rows.jsonl", "split": "train[:12]"}
    config = write_config(USUAL | {"datasets": [entry], "test_split_size": 3, "eval_strategy": "epoch"})
    after = loaded(audit.fix(config, strategy="drop", output="fixed").manifest["config"])
    assert len(after["test"]) == 3 and sorted(after["train"] + after["test"]) == [0, 1, 3, 4, 5, 7, 8, 9, 11]
    assert len(read_jsonl("fixed/.audit/dropped/rows.jsonl")) == 11


def test_a_file_that_was_never_loaded_is_not_gained():
    write_jsonl("data/train.jsonl", tagged_chats(range(8)))
    write_jsonl("data/more.jsonl", tagged_chats(range(10, 14)))
    config = write_config(USUAL | {"dataset_name": "data"})
    assert loaded(config) == {"train": list(range(8))}
    assert loaded(audit.fix(config, strategy="truncate", output="fixed").manifest["config"]) == loaded(config)

"""What the rehearsal says against axolotl's own `prepare_datasets`, and the configs that a fix writes."""

import json
import os
import re
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from audit.trainers.axolotl import Axolotl
from tests.helpers import SMOL, chat, counts, message, model_folder, prose, rows_with, write_jsonl
from tests.hub_server import hub_server
from tests.trainers.installed.test_axolotl import USUAL
from tests.trainers.installed.tools import changed_config, write_config

TRAINER = "axolotl"
LONG = 3  # The place of a row that is too long, among every ten.


def rows(first, count):
    """Each names itself, so that it can be found among the trainer's ids."""
    return [
        {"instruction": f"row{row}x {prose(200 if row % 10 == LONG else 9 + row % 7)}", "output": prose(8)}
        for row in range(first, first + count)
    ]


def entry(path="a.jsonl", **more):
    return {"path": path, "type": "alpaca"} | more


def configure(*datasets, **values):
    return write_config(USUAL | {"seed": 5, "shuffle_merged_datasets": True, "datasets": list(datasets)} | values)


@pytest.fixture(autouse=True)
def _files(_own_folder):
    write_jsonl("a.jsonl", rows(0, 30))
    write_jsonl("b.jsonl", rows(100, 20))


@pytest.fixture
def rehearsals(monkeypatch):
    made, rehearse = [], Axolotl.rehearse

    def noted(self, reading, session, files):
        made.append((rehearse(self, reading, session, files), files))
        return made[-1][0]

    monkeypatch.setattr(Axolotl, "rehearse", noted)
    return made


def our_rows(rehearsals, split):
    """The names of the rows that are taken and fit."""
    rehearsal, files = rehearsals[-1]
    taken = rehearsal.taken.get(split, ((), ()))
    names = [re.findall(r"row(\d+)x", text_of(file.path)) for file in files]
    fit = (int(names[file][row]) for file, row in zip(*taken[:2], strict=True) if files[file].lengths[row] <= 160)
    return sorted(fit)


def text_of(path):
    return str(pq.read_table(path).to_pylist()) if path.endswith(".parquet") else Path(path).read_text()


@cache
def tokens():
    vocabulary = json.loads((model_folder(SMOL) / "tokenizer.json").read_bytes())["model"]["vocab"]
    return {index: token for token, index in vocabulary.items()}


def their_rows(prepared):
    texts = ("".join(map(tokens().get, row.get("input_ids") or row["prompt_ids"])) for row in prepared)
    return sorted(int(re.search(r"row(\d+)x", text)[1]) for text in texts)


def status(scan):
    return scan.report["verdict"]["status"]


CHOICES = {
    "slices": {"datasets": [entry(split="train[:8]+train[-20%:]")], "test_datasets": [entry(split="train[8:14]")]},
    "shards": {"datasets": [entry(shards=3, shards_idx=1), entry("b.jsonl", preprocess_shards=2)]},
    "held out": {"datasets": [entry(), entry("b.jsonl")], "val_set_size": 0.2, "shuffle_before_merging_datasets": True},
    "one shard of all": {"datasets": [entry()], "dataset_shard_num": 2, "dataset_shard_idx": 1, "val_set_size": 3},
    "copies": {"datasets": [entry(), entry(split="train[:9]")], "dataset_exact_deduplication": True, "val_set_size": 4},
    "a folder": {"datasets": [entry("set")], "test_datasets": [entry("set", split="test[:50%]")]},
    "data files": {"datasets": [entry(".", data_files=["b.jsonl", "a.jsonl"], split="train[15:25]")]},
}


@pytest.mark.parametrize("choice", CHOICES)
def test_each_split_has_its_rows_before_and_after_a_fix(theirs, rehearsals, choice):
    Path("set").mkdir()
    pq.write_table(pa.Table.from_pylist(rows(200, 12)), "set/train.parquet")
    pq.write_table(pa.Table.from_pylist(rows(300, 12)), "set/test.parquet")
    config = configure(**CHOICES[choice])
    before = set(Path().rglob("*"))
    scan = audit.scan(config, python=theirs.python, out=None)
    assert set(Path().rglob("*")) == before
    training, evaluation = (theirs(config, split) for split in (0, 1))
    assert our_rows(rehearsals, "train") == their_rows(training)
    assert our_rows(rehearsals, "validation") == their_rows(evaluation)
    assert scan.report["budget"]["tokens_fed"] == sum(len(row["input_ids"]) for row in training)

    fixed = audit.fix(config, python=theirs.python, strategy="drop", allow_loss=True).manifest["config"]
    assert [their_rows(theirs(fixed, split)) for split in (0, 1)] == [their_rows(training), their_rows(evaluation)]


def test_short_and_unsupervised_rows_are_dropped_before_rows_are_held_out(theirs, rehearsals):
    sizes = [(3,), (1, 1), *[(30, 9)] * 4] * 4
    chats = [chat(*size) for size in sizes]
    for row, messages in enumerate(chats):
        messages[0]["content"] += f" row{row}x" + " long" * 40 * (len(messages) == 1)
    write_jsonl("a.jsonl", [{"messages": messages} for messages in chats])
    values = {"min_sample_len": 60, "sample_packing": True, "val_set_size": 0.4, "sequence_len": 220}
    config = configure(entry(type="chat_template"), **values)
    scan = audit.scan(config, python=theirs.python)
    assert our_rows(rehearsals, "validation") == their_rows(theirs(config, 1))
    assert scan.report["budget"]["packed_sequences"] == -(-len(theirs(config)) // 2)  # Two fit in one.


@pytest.mark.parametrize("excess", ["drop", "truncate"])
def test_preferences(theirs, rehearsals, excess):
    pairs = [{"question": row["instruction"], "chosen": prose(9, 1), "rejected": prose(9, 2)} for row in rows(0, 20)]
    write_jsonl("a.jsonl", pairs + pairs[:4])
    values = {"rl": "dpo", "val_set_size": 0.25, "dataset_exact_deduplication": True, "excess_length_strategy": excess}
    config = configure(entry(type="chatml.intel", split="train[2:]"), **values)
    audit.scan(config, python=theirs.python)
    assert our_rows(rehearsals, "train") == (training := their_rows(theirs(config)))
    fixed = audit.fix(config, python=theirs.python, strategy="drop", allow_loss=True).manifest["config"]
    assert their_rows(theirs(fixed)) == training


def test_pretraining_skips_rows_and_keeps_its_column(theirs, rehearsals):
    streamed = {"path": "json", "data_files": "?.jsonl", "text_column": "instruction", "skip": 25}
    values = {"pretraining_dataset": [streamed], "max_steps": 1, "pretraining_sample_concatenation": False}
    config = write_config(USUAL | values)
    audit.scan(config, python=theirs.python)
    training = their_rows(theirs(config))
    assert our_rows(rehearsals, "train") == [row for row in training if row % 10 != LONG]
    fixed = audit.fix(config, python=theirs.python, strategy="truncate", allow_loss=True).manifest["config"]
    assert their_rows(theirs(fixed)) == training


def test_long_completion_rows_beside_other_types(theirs):
    write_jsonl("b.jsonl", [{"text": prose(words)} for words in (20, 900)])
    config = configure(entry(), entry("b.jsonl", type="completion"))
    scan = audit.scan(config, python=theirs.python)
    assert rows_with(scan, "too-long") == [3, 13, 23] and scan.report["examples_with_errors"] == 3
    assert scan.report["budget"]["tokens_fed"] == sum(len(row["input_ids"]) for row in theirs(config))
    fixed = audit.fix(strategy="drop", allow_loss=True).manifest["config"]
    assert len(theirs(fixed)) == len(theirs(config)) and status(audit.scan(fixed, python=theirs.python)) == "clean"


REFUSED = {
    "should not be used with test_datasets": {"val_set_size": 0.1, "test_datasets": [entry("b.jsonl")]},
    "too small for sample_packing": {"sample_packing": True, "val_set_size": 2, "dataloader_drop_last": True},
    "test_size=99 should be": {"val_set_size": 99},
    'Unknown split "test"': {"test_datasets": [entry("b.jsonl", split="test")]},
    "DatasetGenerationError": {"datasets": [entry(".", data_files=["a.jsonl", "ids.jsonl"])]},
    "can't be aligned": {"datasets": [entry(), {"path": "stored.jsonl"}]},
    "exceeds the maximum": {"excess_length_strategy": "raise"},
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_is_in_its_own_words(theirs, words):
    write_jsonl("a.jsonl", [row | {"id": 1} for row in rows(0, 30)])
    write_jsonl("ids.jsonl", [row | {"id": "one"} for row in rows(0, 2)])
    write_jsonl("stored.jsonl", [{"input_ids": [5, 6, 2], "attention_mask": [1, 1, 1], "labels": [5, 6, 2]}])
    config = configure(entry(), **REFUSED[words])
    assert words in message(audit.scan(config, python=theirs.python), "trainer-refuses")
    with pytest.raises(RuntimeError, match=re.escape(words)):
        theirs(config)


def test_a_loaders_name_is_no_path(theirs):
    scan = audit.scan(configure(entry("json", data_files="a.jsonl")), python=theirs.python)
    assert "looks on the hub" in message(scan, "trainer-refuses")


def test_settings_that_are_not_understood_are_named(theirs):
    plugins = [f"axolotl.integrations.{name}Plugin" for name in ("liger.Liger", "cut_cross_entropy.CutCrossEntropy")]
    harmless = {"lora_dropuot": 0.1, "liger_rope": True, "cut_cross_entropy": True, "plugins": plugins}
    config = configure(entry(), sequence_len=999, context_parallel_size=2, deepspeed="absent.json", **harmless)
    assert status(audit.scan(config, python=theirs.python)) == "clean"
    strange = {"sequence_length": 9, "max_rows": 9, "trainer_cls": "mine.Trainer", "datasets": [entry(weight=2)]}
    verdict = audit.scan(changed_config(config, "strange.yaml", **strange), python=theirs.python).report["verdict"]
    assert verdict["status"] == "incomplete" and "lora_dropuot" not in verdict["text"]
    for words in ("sequence_length (a slip for sequence_len?)", "max_rows", "trainer_cls", "datasets[0].weight"):
        assert words in verdict["text"]


def test_shards_need_a_seed(theirs):
    config = write_config(USUAL | {"sequence_len": 999, "datasets": [entry(shards=2)]})
    assert "Set seed" in audit.scan(config, python=theirs.python).report["verdict"]["text"]


def test_a_prepared_copy_that_is_older_than_the_data_is_named(theirs):
    config = configure(entry(), sequence_len=999, dataset_num_proc=2, dataset_prepared_path="prepared")
    theirs(config)
    assert status(audit.scan(config, python=theirs.python)) == "clean"
    os.utime(next(Path("prepared").glob("*/state.json")), (0, 0))
    assert "Delete that folder" in audit.scan(config, python=theirs.python).report["verdict"]["text"]


def test_another_models_template(theirs):
    write_jsonl("a.jsonl", [{"messages": chat(9, 9)}])
    config = configure(entry(type="chat_template"), chat_template="chatml")
    assert "foreign-template" not in counts(audit.scan(config, python=theirs.python))
    scan = audit.scan(changed_config(config, "other.yaml", chat_template="llama3"), python=theirs.python)
    assert "<|start_header_id|>" in message(scan, "foreign-template") and not scan.ok


def test_a_hub_dataset_beside_a_local_one_is_split_as_a_local_copy_is(theirs, rehearsals, monkeypatch):
    for split, first in (("train", 200), ("test", 300)):
        write_jsonl(f"served/main/{split}.jsonl", rows(first, 12))
    values = {"val_set_size": 4, "base_model": str(model_folder(SMOL))}
    local = configure(entry(), entry("served/main", split="train[:7]+test"), **values)
    audit.scan(changed_config(local, "first.yaml", datasets=[entry()]), python=theirs.python)  # Starts the child.
    expected = [their_rows(theirs(local, split)) for split in (0, 1)]
    with hub_server("served") as address:
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("HF_HUB_CACHE", str(Path("cache").absolute()))
        audit.scan(configure(entry(), entry("org/logs", split="train[:7]+test"), **values), python=theirs.python)
    assert [our_rows(rehearsals, split) for split in ("train", "validation")] == expected

"""A fix leaves each row in the split that LLaMA-Factory's own preparation gave it."""

import json
from collections import Counter
from pathlib import Path

import pytest

import audit
from tests.helpers import SMOL, write_jsonl
from tests.trainers.installed.tools import write_config
from tests.trainers.own_rows import became, expected, rows_fed, tagged_chats

TRAINER = "llamafactory"
NUMBERS = {"a.jsonl": range(20), "b.jsonl": range(20, 26), "c/0.jsonl": range(30, 36), "c/1.jsonl": range(40, 46)}
TAGS = {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"}
CHATS = {"formatting": "sharegpt", "columns": {"messages": "messages"}, "tags": TAGS}
PLACES = {
    "a": {"file_name": "a.jsonl"},
    "b": {"file_name": "b.jsonl"},
    "folder": {"file_name": "c"},
    "head": {"file_name": "a.jsonl", "split": "train[:8]"},
    "tail": {"file_name": "a.jsonl", "split": "train[8:]"},
}
INTERLEAVED = {"dataset": "a,b", "interleave_probs": "0.6,0.4"}


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"strategy": "drop"}, {"dataset": "head", "eval_dataset": "tail"}),
        ({"strategy": "chunk"}, {"dataset": "a,folder", "val_size": 0.25}),
        ({"strategy": "truncate", "emit": "ids"}, {"dataset": "a", "val_size": 5}),
        ({"strategy": "chunk", "format": "parquet"}, {"dataset": "a", "eval_dataset": "b", "max_samples": 5}),
        ({"strategy": "drop"}, INTERLEAVED | {"mix_strategy": "interleave_under"}),
        ({"strategy": "truncate"}, INTERLEAVED | {"mix_strategy": "interleave_over"}),
    ],
)
def test_each_split_keeps_its_own_rows(options, values, theirs):
    for name, numbers in NUMBERS.items():
        write_jsonl(f"data/{name}", tagged_chats(numbers))
    Path("data/dataset_info.json").write_text(json.dumps({name: own | CHATS for name, own in PLACES.items()}))
    usual = {"model_name_or_path": SMOL, "stage": "sft", "template": "chatml", "cutoff_len": 160, "output_dir": "run"}
    config = write_config(usual | values)
    manifest = audit.fix(config, output="fixed", python=theirs.python, **options).manifest
    outputs = became(manifest, NUMBERS)
    before, after = (list(map(rows_fed, theirs.splits(own))) for own in (config, manifest["config"]))
    assert after[0] and list(map(Counter, after)) == [Counter(expected(rows, outputs)) for rows in before]

"""A fix leaves each row in the split that axolotl's own preparation gave it."""

from collections import Counter

import pytest

import audit
from tests.helpers import write_jsonl
from tests.trainers.installed.test_axolotl import USUAL
from tests.trainers.installed.tools import write_config
from tests.trainers.own_rows import became, expected, rows_fed, tagged_chats

TRAINER = "axolotl"
NUMBERS = {"a.jsonl": range(20), "b.jsonl": range(20, 32)}
A, B = ({"path": name, "ds_type": "json", "type": "chat_template", "split": "train"} for name in NUMBERS)
SLICES = {"datasets": [A | {"split": "train[:8]"}], "test_datasets": [A | {"split": "train[8:]"}]}


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"strategy": "drop"}, SLICES),
        ({"strategy": "chunk", "emit": "ids"}, SLICES),
        ({"strategy": "truncate"}, {"datasets": [A, B], "val_set_size": 0.25, "shuffle_merged_datasets": True}),
        ({"strategy": "chunk"}, {"datasets": [A], "val_set_size": 5, "excess_length_strategy": "truncate"}),
        ({"strategy": "drop"}, {"datasets": [A | {"shards": 2, "shards_idx": 1}, B]}),
    ],
)
def test_each_split_keeps_its_own_rows(options, values, theirs):
    for name, numbers in NUMBERS.items():
        write_jsonl(name, tagged_chats(numbers))
    config = write_config(USUAL | {"chat_template": "chatml", "seed": 3} | values)
    manifest = audit.fix(config, output="fixed", python=theirs.python, **options).manifest
    outputs = became(manifest, NUMBERS)
    before, after = (list(map(rows_fed, theirs.splits(own))) for own in (config, manifest["config"]))
    # The long rows that it used to drop may come back, each in one split.
    dropped = outputs.keys() - {*before[0], *before[1]}
    for old, new in zip(before, after, strict=True):
        assert Counter(row for row in new if row not in dropped) == Counter(expected(old, outputs))
    assert after[0] and set(after[0]).isdisjoint(after[1])
    assert len(after[0]) + len(after[1]) == manifest["output_rows"]

"""A label is an error exactly where `datasets`, the collator and the model's loss together raise."""

import pytest
from datasets import load_dataset
from transformers import BertConfig, BertForSequenceClassification, default_data_collator

import audit
from tests.helpers import BERT, write_jsonl
from tests.shapes.tools import write_csv

SCALARS = [([0, 1, 1], 2), ([0, 1, 1.0], 2), ([0.0, 1.0, 2.5], 1), ([0, 1, 2], 1)]
LISTS = [
    ([[0, 2], [1], [1, 2]], 3),
    ([[0, 2], [1, 2], [0, 1]], 3),
    ([[0, 1, 0], [1, 1, 0]], 3),
    ([[0.0, 1.0, 0.0], [1.0, 1.0, 0.0]], 3),
    ([[0.0, 1.0, 0.0], [1.0, 1.0]], 3),
    ([[2], [1]], 3),
]


def trains(path, builder, head):
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    model = BertForSequenceClassification(BertConfig(vocab_size=4, num_labels=head, **sizes))
    rows = load_dataset(builder, data_files=str(path), split="train", cache_dir="cache")
    try:
        model(**default_data_collator([{"input_ids": [1, 2], "labels": row["label"]} for row in rows]))
    except (ValueError, RuntimeError):
        return False
    return True


@pytest.mark.parametrize(
    ("builder", "labels", "head"),
    [*(("json", *case) for case in SCALARS + LISTS), *(("csv", *case) for case in SCALARS)],
)
def test_classes(builder, labels, head):
    rows = [{"text": f"text {n}", "label": label} for n, label in enumerate(labels)]
    path = write_csv(rows) if builder == "csv" else write_jsonl("data.jsonl", rows)
    assert audit.scan(path, model=BERT, num_labels=head).ok == trains(path, builder, head)

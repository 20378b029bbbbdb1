"""What `datasets.load_dataset` makes of the files that are scanned, and of those that `fix` writes."""

import gzip
import json
from contextlib import nullcontext
from pathlib import Path

import datasets
import pyarrow as pa
import pytest

import audit
from tests.helpers import BERT, GPT2, counts, message, write_jsonl

FEATURES = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"]))
ROWS = [{"text": "a", "label": 1}, {"text": "b", "label": 0}]
CARD_FEATURES = [
    {"name": "text", "dtype": "string"},
    {"name": "label", "dtype": {"class_label": {"names": {"0": "bad", "1": "good"}}}},
]


def loads(name):
    try:
        return bool(datasets.load_dataset("json", data_files=name))
    except datasets.exceptions.DatasetGenerationError:
        return False


@pytest.mark.parametrize(
    ("name", "nothing", "rows_before", "fails"),
    [
        ("a.jsonl", None, 105, True),
        ("a.jsonl", None, 104, False),
        ("a.jsonl", [], 105, True),
        ("a.jsonl.gz", None, 105, True),
        ("a.json", None, 110, False),
    ],
)
def test_a_column_with_no_value_in_the_first_ten_megabytes(name, nothing, rows_before, fails):
    row = {"input_ids": [1, 2], "source": "x" * 100_000}
    rows = [row | {"tags": nothing}] * rows_before + [row | {"tags": ["a"]}] * 9
    content = (json.dumps(rows) if name == "a.json" else "\n".join(map(json.dumps, rows))).encode()
    Path(name).write_bytes(gzip.compress(content, 1) if name.endswith("gz") else content)
    assert loads(name) != fails
    result = audit.scan(name, model=GPT2, column="input_ids=input_ids")
    assert ("loader-mismatch" in counts(result)) == fails
    assert not fails or "column tags" in message(result, "loader-mismatch")


@pytest.mark.parametrize(("late", "fails"), [("7", False), (3.0, False), ("b7", True), (3.5, True)])
def test_integers_that_change_type_after_ten_megabytes(late, fails):
    row = {"input_ids": [1, 2], "source": "x" * 100_000}
    write_jsonl("a.jsonl", [row | {"id": 1}] * 105 + [row | {"id": late}] * 3)
    assert loads("a.jsonl") != fails
    result = audit.scan("a.jsonl", model=GPT2, column="input_ids=input_ids")
    assert result.ok != fails and "changes type" in message(result, "loader-mismatch")


@pytest.mark.parametrize(("size", "warns"), [(1_000_000, False), (1_000_001, True)])
def test_a_line_of_more_than_a_megabyte(size, warns):
    """The warning says that pyarrow 27 fails on such a line. It must stay true of the version that is installed."""
    row = {"input_ids": [1, 2], "source": ""}
    write_jsonl("a.jsonl", [row, row | {"source": "x" * (size - len(json.dumps(row)))}])
    result = audit.scan("a.jsonl", model=GPT2, column="input_ids=input_ids")
    assert ("loader-mismatch" in counts(result)) == warns
    names_this_version = warns and f"pyarrow {pa.__version__.partition('.')[0]}" in message(result, "loader-mismatch")
    assert loads("a.jsonl") != names_this_version


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(("first", "later"), [(1, "b2"), (1, "7"), ("a1", 2), (1.5, 2), (1.5, "high")])
def test_a_column_whose_type_differs_between_files(ending, first, later):
    for split, value in (("train", first), ("test", later)):
        rows = datasets.Dataset.from_list([{"text": f"{split} {row}", "id": value} for row in range(3)])
        getattr(rows, f"to_{ending.removesuffix('l')}")(f"d/{split}.{ending}")
    try:
        fails = not datasets.load_dataset("d")
    except (datasets.exceptions.DatasetGenerationError, ValueError):
        fails = True
    assert audit.scan("d", model=BERT).ok != fails


@pytest.mark.parametrize(("rows", "fails"), [('"a b\t1\nc\t2\n', True), ('"a\t1\nb"\t2\nc\t3\n', False)])
def test_a_quote_mark_that_never_closes(rows, fails):
    Path("d").mkdir()
    Path("d/train.tsv").write_text(f"text\tn\nz\t0\n{rows}")
    with pytest.raises(datasets.exceptions.DatasetGenerationError) if fails else nullcontext():
        datasets.load_dataset("d")
    result = audit.scan("d", model=BERT)
    assert result.ok != fails and "quoting=3" in message(result, "loader-mismatch")


def write_card(body="", **card):
    Path("d/README.md").write_text(f"---\n{json.dumps(card)}\n---\n{body}")


def converted(target, **options):
    audit.fix("d", strategy="drop", format=target, model=BERT, num_labels=2, **options)
    return datasets.load_dataset("d-fixed", split="train")


@pytest.mark.parametrize("source", ["saved", "splits", "parquet", "card without features", "plain README"])
def test_class_names_move_from_the_schema_to_the_card(source):
    dataset = datasets.Dataset.from_list(ROWS, FEATURES)
    if source in ("saved", "splits"):
        (dataset if source == "saved" else datasets.DatasetDict(train=dataset, other=dataset)).save_to_disk("d")
    else:
        dataset.to_parquet("d/train.parquet")
    if source == "card without features":
        write_card(configs=[{"config_name": "en", "data_files": "train.parquet"}])
    if source == "plain README":
        Path("d/README.md").write_text("# Mine\n")
    loaded = converted("jsonl")
    assert (loaded.features, loaded.to_list()) == (FEATURES, ROWS)
    assert source != "plain README" or Path("d-fixed/README.md").read_text().endswith("---\n# Mine\n")


@pytest.mark.parametrize(("source", "target"), [("jsonl", "parquet"), ("csv", "parquet"), ("csv", "jsonl")])
def test_the_card_follows_a_conversion(source, target):
    write_jsonl("d/data/train.jsonl", ROWS)
    config = {"config_name": "default", "data_files": [{"split": "train", "path": f"data/train.{source}"}]}
    if source == "csv":
        Path("d/data/train.jsonl").rename("d/data/train.csv").write_text("text;label\na;1\nb;0\n")
        config["sep"] = ";"
    body = "Read `data/train.{0}`, or train.{0}. It came from https://example.org/data/train.{1}\n"
    write_card(body.format(source, source), configs=[config], dataset_info={"features": CARD_FEATURES})
    loaded = converted(target)
    assert (loaded.features, loaded.to_list()) == (FEATURES, ROWS)
    assert Path("d-fixed/README.md").read_text().endswith(body.format(target, source))


def test_features_that_no_longer_hold_are_removed():
    write_jsonl("d/train.jsonl", ROWS)
    write_card(dataset_info={"features": CARD_FEATURES})
    assert "input_ids" in converted("parquet", emit="ids").features

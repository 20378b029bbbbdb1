"""Class numbers, names, lists of either and scores, against the model's head."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import (
    BERT,
    counts,
    fix_checked,
    message,
    prose,
    read_jsonl,
    rows_with,
    run,
    scan_rows,
    write_jsonl,
)
from tests.shapes.tools import SMALL, errors, write_csv
from tests.tasks import tagged


def test_more_tag_names_than_the_head_has_rows():
    rows = [tagged(40, seed, names=True) for seed in range(4)] + [{"tokens": ["Oslo"], "ner_tags": ["B-loc"]}]
    assert errors(scan_rows(rows, model=BERT, num_labels=5)) == {"label-out-of-range": [4]}
    assert scan_rows(rows, model=BERT, num_labels=6).ok


def test_more_names_than_the_head_has_rows():
    for name, labels in (("a", ["good", "bad", "Good "]), ("b", ["bad", "mixed", "mixed", "good"])):
        write_jsonl(f"data/{name}.jsonl", [{"text": f"{name} {n}", "label": label} for n, label in enumerate(labels)])
    result = audit.scan("data", model=BERT, num_labels=3)
    assert counts(result) == {"label-out-of-range": 1} and "'Good '" in result.report["offenders"][0]["detail"]
    assert audit.scan("data", model=BERT, num_labels=4).ok
    assert fix_checked("data", "drop", model=BERT, num_labels=3).dropped == 1


@pytest.mark.parametrize(
    ("labels", "head", "wrong"),
    [
        ([[0, 1, 0], [1, 1, 0], [1, 0]], None, [2]),
        ([[0.0, 1.0, 0.0], [1.0, 1.0, 0.0]], 4, [0, 1]),
        ([[0, 2], [1], [1, 3]], 3, [2]),
        ([["a", "b"], ["a", "b"], ["c"]], 2, [2]),
        ([0.5, 3.5, float("nan")], 1, [2]),
        (["0.5", "3.5", "4.5"], 2, []),
    ],
)
def test_lists_of_labels_and_scores(labels, head, wrong):
    rows = [{"text": f"text {n}", "labels": label} for n, label in enumerate(labels)]
    assert rows_with(scan_rows(rows, model=BERT, num_labels=head), "label-out-of-range") == wrong


def test_labels_counted_from_one_are_named_as_such():
    result = scan_rows([{"text": f"story {n}", "label": 1 + n % 3} for n in range(7)], model=BERT, num_labels=3)
    assert "from 1 to 3, where 0 to 2" in message(result, "label-out-of-range")
    assert "1 (3), 2 (2), 3 (2)" in str(result)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_labels_are_remapped_only_when_asked(kind):
    rows = [{"text": prose(size, size), "label": label} for size, label in ((3, 1), (90, 2), (4, 3), (5, 0))]
    write_jsonl("data.jsonl", rows), write_csv(rows), pq.write_table(pa.Table.from_pylist(rows), "data.parquet")
    options = {"strategy": "truncate", "num_labels": 3, "overwrite": True, "output": "fixed"} | SMALL
    result = audit.fix(f"data.{kind}", remap_labels=["1=0", "2=1", "3=2"], **options)
    assert result.changes["action"].to_list() == ["relabelled", "truncated", "relabelled"]
    assert (result.kept, result.changed) == (1, 3) and result.changes["reason"][2] == "changed the label '3' to '2'"
    audit.fix("fixed", format="jsonl", **options | {"output": "rows"})
    assert [int(row["label"]) for row in read_jsonl("rows/data.jsonl")] == [0, 1, 2, 0]
    with pytest.raises(audit.AuditError, match="OLD=NEW"):
        audit.fix(f"data.{kind}", remap_labels="3", **options)


def test_a_stray_tag_is_remapped_in_every_chunk():
    row = tagged(90, names=True)
    write_jsonl("data.jsonl", [row | {"ner_tags": [tag.replace("B-LOC", "B-loc") for tag in row["ner_tags"]]}])
    run(
        "fix",
        "data.jsonl",
        "--strategy=chunk",
        f"--model={BERT}",
        "--max-length=32",
        "--remap-labels=B-loc=B-LOC",
        "--output=fixed",
    )
    assert [tag for own in read_jsonl("fixed/data.jsonl") for tag in own["ner_tags"]] == row["ner_tags"]


def test_classes_in_a_list_are_checked():
    rows = [{"text": "a", "labels": labels} for labels in ([0, 1], [1, 27], [-100, 2], [-1, 3], [])]
    assert rows_with(scan_rows(rows, model=BERT, num_labels=10), "label-out-of-range") == [1, 3]

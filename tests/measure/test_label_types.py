"""Labels of a type that the trainer's loss cannot take, as its loader would type them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import BERT, SMOL, chat, copy_model, counts, fix_rows, rows_with, scan_rows, write_jsonl
from tests.shapes.tools import shape_read, write_csv


def judged(labels):
    return [{"prompt": f"Day {n}?", "completion": " Fog.", "label": label} for n, label in enumerate(labels)]


def classed(labels):
    return [{"text": f"text {n}", "label": label} for n, label in enumerate(labels)]


@pytest.mark.parametrize("trainer", [None, "trl"])
@pytest.mark.parametrize(
    ("labels", "wrong"),
    [
        (["true", "false", "True"], [0, 1, 2]),
        (["yes", "no"], [0, 1]),
        (["1", "0"], [0, 1]),
        ([1, -1], [1]),
        ([1, 0], []),
        ([True, False] * 40 + ["false", None], [80, 81]),
    ],
)
def test_verdicts(labels, wrong, trainer):
    result = scan_rows(judged(labels), trainer=trainer)
    assert (shape_read(result), rows_with(result, "unusable-label")) == ("kto", wrong)


def test_words_that_may_not_be_verdicts():
    rows = judged(["helpful", "harmful"])
    with pytest.raises(audit.AuditError, match=r"--shape completion\s+--shape kto"):
        scan_rows(rows)
    assert counts(scan_rows(rows, shape="kto")) == counts(scan_rows(rows, trainer="trl")) == {"unusable-label": 2}
    copies = [row | {"completion": f" {row['label']}"} for row in judged(["yes", "no"])]
    for sound in (judged(["sea", "sky", "land"]), judged([3, 5, 4]), copies):
        result = scan_rows(sound)
        assert result.ok and shape_read(result) == "completion"


def test_the_verdict_of_a_chat():
    rows = [{"messages": chat(2, 2, seed=n), "label": label} for n, label in enumerate(["good", "bad"])]
    assert counts(scan_rows(rows, model=SMOL)) == {"unusable-label": 2}


def test_a_csv_file_spells_its_booleans_and_a_conversion_would_keep_the_spelling():
    path = write_csv(judged(["true", "FALSE", "True", "yes"]))
    assert rows_with(audit.scan(path, model=SMOL), "unusable-label") == [3]
    with pytest.raises(audit.AuditError, match="as text"):
        audit.fix(path, strategy="drop", model=SMOL, format="jsonl")


@pytest.mark.parametrize(
    ("labels", "head", "wrong"),
    [
        ([0.0, 1.0], 2, [0, 1]),
        ([0, 1] * 40 + [1.0], 2, [80]),
        ([0.0, 1.0, 2.5], 1, []),
        ([0.5, 2.5], None, []),
        ([[0, 2], [1], [1, 2]], 3, [0, 1, 2]),
        ([[0, 2], [1], []], None, [0, 1, 2]),
        ([[0, 2, 3], [1, 2, 4]], None, [0, 1]),
        ([[0, 1, 0], [1, 1, 0]], 3, [0, 1]),
        ([[0.0, 1.0, 0.0], [1.0, 0.5, 0.0]], 3, []),
        ([[2], [1]], 3, []),
        ([0, 1] * 40 + [[0, 1]], 2, [80]),
        ([["a", "b"], [], ["c"]], 3, []),
    ],
)
def test_classes(labels, head, wrong):
    assert rows_with(scan_rows(classed(labels), model=BERT, num_labels=head), "unusable-label") == wrong


def test_a_config_that_fixes_the_multi_label_loss():
    model = copy_model(BERT, "model", {"problem_type": "multi_label_classification"})
    for labels, wrong in (([0, 1], [0, 1]), ([[0], [1]], [0, 1]), ([[0.0, 1.0], [1.0, 1.0]], [])):
        assert rows_with(scan_rows(classed(labels), model=model, num_labels=2), "unusable-label") == wrong


def test_floats_in_other_formats_and_beside_stored_ids():
    rows = classed([0, 1.0])
    pq.write_table(pa.Table.from_pylist(rows), "data.parquet")
    stored = write_jsonl("ids.jsonl", [{"input_ids": [101, 2000 + n, 102], "labels": 1.0} for n in range(2)])
    for path, wrong in ((write_csv(rows), [1]), ("data.parquet", [0, 1]), (stored, [0, 1])):
        assert rows_with(audit.scan(path, model=BERT, num_labels=2), "unusable-label") == wrong


def test_a_fix_sets_a_stray_aside_and_refuses_a_whole_column():
    _, kept = fix_rows(classed([0, 1, 1.0, 0]), "drop", model=BERT, num_labels=2)
    assert [repr(row["label"]) for row in kept] == ["0", "1", "0"]
    for rows, options in ((classed([0.0, 1.0]), {"num_labels": 2}), (judged(["true", "false"]), {})):
        with pytest.raises(audit.AuditError, match="KTO labels as booleans, classes as whole numbers"):
            audit.fix(write_jsonl("all.jsonl", rows), strategy="truncate", model=SMOL, allow_loss=True, **options)

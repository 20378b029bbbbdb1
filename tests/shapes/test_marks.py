"""Spans of entities and of answers: their faults, and how they follow a cut."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import (
    BERT,
    encode,
    fix_checked,
    fix_rows,
    prose,
    read_jsonl,
    scan_rows,
    write_jsonl,
)
from tests.shapes.tools import SMALL, errors, write_csv
from tests.tasks import answers_of, entities_of, question, selected, spanned, tagged

SPAN_FORMS = {
    "objects": lambda spans: spans,
    "lists": lambda spans: [list(span.values()) for span in spans],
    "columns": lambda spans: {key: [span[key] for span in spans] for key in ("start", "end", "label")},
}


@pytest.mark.parametrize("form", SPAN_FORMS)
def test_spans_follow_a_cut_in_the_form_that_they_have(form):
    source = spanned(120)
    _, rows = fix_rows([source | {"entities": SPAN_FORMS[form](source["entities"])}], "chunk", **SMALL)
    origin = 0
    for row in rows:
        inside = [span for span in source["entities"] if origin <= span["start"] < origin + len(row["text"])]
        moved = [span | {"start": span["start"] - origin, "end": span["end"] - origin} for span in inside]
        assert row["entities"] == SPAN_FORMS[form](moved)
        origin += len(row["text"])
    assert len(rows) > 4 and origin == len(source["text"])


def test_misplaced_spans():
    spans = [{"start": 0, "end": 4, "text": "Oslo"}, {"start": 1, "end": 5, "text": "Oslo"}, {"start": 9, "end": 99}]
    result = scan_rows([{"text": "Oslo is cold.", "entities": [span]} for span in spans], model=BERT)
    assert errors(result) == {"misplaced-span": [1, 2]}
    assert result.examples["detail"][1].startswith("'slo ' stands at 1, not 'Oslo', which is at 0")


def test_spans_that_may_count_something_else_are_not_moved():
    text = f"harbour {prose(90)}"
    spans = [{"start": 2, "end": 4}, {"start": 0, "end": 7, "token_start": 0}, {"start": 0, "end": 7}]
    result, _ = fix_rows([{"text": text, "entities": [span]} for span in spans], "truncate", **SMALL)
    assert result.changes["action"].to_list() == ["dropped", "dropped", "truncated"]
    with pytest.raises(audit.AuditError, match="--copy-column entities"):
        fix_rows([spanned(90) | {"relations": [{"from": 0, "to": 1}]}], "chunk", **SMALL)


def test_faults_of_answers():
    moved, null = question(3, 3), question(3, 3)
    moved["context"] = " " + moved["context"]
    null["answers"]["answer_start"] = [None]
    result = scan_rows(
        [question(3, 3), moved, null, question(3, 60), question(60, 3), question(3, 3, answer="")], **SMALL
    )
    assert errors(result) == {"misplaced-span": [1, 2], "too-long": [3, 4], "answer-cut-off": [4]}


def test_truncation_keeps_a_window_around_the_answer():
    _, rows = fix_rows([question(*sizes) for sizes in ((0, 200), (100, 100), (200, 1))], "truncate", **SMALL)
    assert [answers_of(row) for row in rows] == [["St. Lisbon harbour"]] * 3
    assert 15 < rows[1]["answers"]["answer_start"][0] < len(rows[1]["context"]) - 35
    assert all(len(encode(BERT, (row["question"], row["context"]))) > 26 for row in rows)


def test_windows_without_the_answer_stay_only_where_the_split_has_such_rows():
    long = question(100, 100)
    _, [window] = fix_rows([long], "chunk", **SMALL)
    assert answers_of(window) == long["answers"]["text"]
    # The one unanswerable question lies in another file.
    write_jsonl("both/a.jsonl", [long | {"is_impossible": False}])
    write_jsonl("both/b.jsonl", [question(2, 2, answer="") | {"is_impossible": True}])
    fix_checked("both", "chunk", **SMALL)
    rows = read_jsonl("fixed/a.jsonl")
    assert "".join(row["context"] for row in rows) == long["context"]
    assert [answers_of(row) for row in rows if not row["is_impossible"]] == [long["answers"]["text"]]
    assert not any(answers_of(row) for row in rows if row["is_impossible"])


def test_answers_in_columns_of_their_own():
    row = question(100, 100)
    answers = row.pop("answers")
    source = write_csv([row | {"answer_text": answers["text"][0], "answer_start": answers["answer_start"][0]}])
    fix_checked(source, "truncate", **SMALL)
    [fixed] = csv.DictReader(Path("fixed/data.csv").read_text().splitlines(keepends=True))
    assert fixed["context"][int(fixed["answer_start"]) :].startswith(fixed["answer_text"])


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("row", "meaning"), [(tagged(90), entities_of), (spanned(90), selected), (question(90, 90), answers_of)]
)
def test_annotations_follow_a_cut_in_other_formats(row, meaning, kind):
    pq.write_table(pa.Table.from_pylist([row]), "data.parquet")
    write_csv([row])
    fix_checked(f"data.{kind}", "chunk", **SMALL)
    if kind == "parquet":
        rows = pq.read_table("fixed/data.parquet").to_pylist()
    else:
        cells = csv.DictReader(Path("fixed/data.csv").read_text().splitlines(keepends=True))
        rows = [{key: v if isinstance(row[key], str) else json.loads(v) for key, v in own.items()} for own in cells]
    assert [item for own in rows for item in meaning(own)] == meaning(row)


def test_the_report_speaks_in_the_terms_of_the_task():
    wrong = question(3, 3) | {"context": "It is not where it was said to be, at all."}
    report = scan_rows([question(3, 3), wrong, question(3, 3, answer="")], model=BERT).report
    assert ["supervised", "St. Lisbon harbour"] in report["example"]["parts"]
    start = wrong["answers"]["answer_start"][0]
    assert report["offenders"][0]["excerpt"]["marked"] == wrong["context"][start : start + 18]
    assert report["statistics"]["classes"]["commonest"] == {"answerable": 2, "unanswerable": 1}
    assert "<code>unanswerable</code>" in Path("audit-report/report.html").read_text()

"""What only the whole dataset shows, and silencing or dropping by rule."""

import json
import random
from collections import defaultdict
from pathlib import Path

import pytest

import audit
from tests.helpers import BERT, GPT2, T5, counts, prose, read_jsonl, rows_with, run, scan_rows, write_jsonl


def found(result, rule):
    return {(row["file"], row["row"]): row["detail"] for row in result.examples.to_dicts() if rule in row["findings"]}


def test_examples_are_the_same_when_the_model_is_fed_the_same_ids():
    rows = [{"text": text} for text in ("The fog", "the  FOG", "The tide", "The fog", "", "")]
    assert rows_with(scan_rows(rows, model=BERT), "duplicate-example") == [1, 3]
    assert found(scan_rows(rows), "duplicate-example") == {("data.jsonl", 3): "the same ids as data.jsonl:0"}


@pytest.mark.parametrize(
    ("model", "row", "change"),
    [
        (GPT2, {"prompt": "a", "chosen": " b", "rejected": " c"}, {"rejected": " d"}),
        (T5, {"source": "a", "target": "b"}, {"target": "c"}),
        (T5, {"input_ids": [5, 1], "labels": [6, 1]}, {"labels": [7, 1]}),
        (GPT2, {"input_ids": [0]}, {"input_ids": [0, 0]}),
    ],
)
def test_every_sequence_counts(model, row, change):
    assert rows_with(scan_rows([row, row | change, row], model=model), "duplicate-example") == [2]


def by_hand(files):
    places = defaultdict(list)
    for name, rows in sorted(files.items()):
        for index, row in enumerate(rows):
            places[row["text"]].append((name, index, row["label"]))
    expected = defaultdict(set)
    for group in places.values():
        splits = [name.partition("-")[0] for name, _, _ in group]
        for at, (name, index, label) in enumerate(group):
            if splits[at] in splits[:at]:
                expected["duplicate-example"].add((name, index))
            if splits[at] == "train" and "test" in splits:
                expected["split-overlap"].add((name, index))
            if label != -1 and len({own for _, _, own in group} - {-1}) > 1:
                expected["conflicting-labels"].add((name, index))
    return expected


@pytest.mark.parametrize(("bucket", "workers"), [(10**6, 1), (37, 3)])
def test_the_findings_are_those_of_a_plain_count_however_the_work_is_split(monkeypatch, bucket, workers):
    monkeypatch.setattr("audit.pipeline.copies.ROWS_A_BUCKET", bucket)
    monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total: 900)
    chance = random.Random(0)
    files = {
        name: [{"text": f"story {chance.randrange(150)}", "label": chance.randrange(-1, 2)} for _ in range(90)]
        for name in ("train-0.jsonl", "train-1.jsonl", "test-0.jsonl")
    }
    for name, rows in files.items():
        write_jsonl(f"data/{name}", rows)
    result = audit.scan("data", model=GPT2, workers=workers)
    expected = by_hand(files)
    assert len(expected) == 3 and {rule: set(found(result, rule)) for rule in expected} == expected
    for (name, index), detail in found(result, "conflicting-labels").items():
        other_name, other_index = detail.rpartition("another label than ")[2].split(":")
        row, other = files[name][index], files[other_name][int(other_index)]
        assert row["text"] == other["text"] and other["label"] not in (row["label"], -1)


def test_drop_rule_sets_rows_aside_and_spares_the_test_split():
    train, test = ([{"text": text} for text in own.split()] for own in ("a b a c d", "c e"))
    write_jsonl("data/train.jsonl", train), write_jsonl("data/test.jsonl", test)
    assert audit.fix("data", model=GPT2, strategy="drop", dry_run=True).dropped == 0
    result = audit.fix("data", model=GPT2, strategy="chunk", drop_rule=["duplicate-example", "split-overlap"])
    assert [row["text"] for row in read_jsonl("data-fixed/train.jsonl")] == ["a", "b", "d"]
    assert (
        read_jsonl("data-fixed/test.jsonl") == test
        and audit.scan("data-fixed", model=GPT2, add_eos=True).findings == []
    )
    assert result.changes.select("reason", "detail").rows() == [
        ("duplicate-example", "the same ids as train.jsonl:0"),
        ("split-overlap", "also in another split, as test.jsonl:0"),
    ]


def test_drop_rule_takes_any_warning_about_rows_and_nothing_else():
    write_jsonl("data.jsonl", [{"text": "a"}, {"text": "a <|endoftext|> b"}])
    options = {"model": GPT2, "strategy": "drop", "dry_run": True}
    assert audit.fix("data.jsonl", drop_rule="special-token-in-text", **options).dropped == 1
    for name, words in (("loader-mismatch", "about the set-up"), ("duplicate", "Did you mean duplicate-example")):
        with pytest.raises(audit.AuditError, match=words):
            audit.fix("data.jsonl", drop_rule=name, **options)


def test_what_is_silenced_is_listed_and_a_silenced_error_is_never_ready():
    rows = [{"text": "a"}, {"text": "a"}, {"text": prose(40)}]
    quiet = scan_rows(rows, ignore="duplicate-example", add_eos=True)
    assert counts(quiet) == {} and quiet.report["silenced"] == [{"rule": "duplicate-example", "count": 1}]
    assert "duplicate-example" in " ".join(quiet.report["not_checked"])
    done = run("scan", "data.jsonl", "--model", GPT2, "--max-length", 8, "--ignore", "too-long")
    assert done.returncode == 0 and "Ready" not in done.stdout and "Silenced by --ignore" in done.stdout
    assert json.loads(Path("audit-report/report.json").read_text())["silenced"] == [{"rule": "too-long", "count": 1}]

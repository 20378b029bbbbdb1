"""The errors that a fix reports of its output are those that a scan of it finds."""

import pytest

import audit
from tests.helpers import GPT2, prose, write_jsonl

SHARED = [{"text": prose(6, row)} for row in range(4)]
LONG = {"text": prose(60)}


@pytest.mark.parametrize(("strategy", "rules"), [("drop", ["split-overlap"]), ("truncate", [])])
def test_an_evaluation_split_that_is_left_with_only_training_rows(strategy, rules):
    write_jsonl("data/train.jsonl", [*SHARED, {"text": "Fog."}])
    write_jsonl("data/test.jsonl", [LONG, *SHARED])
    fixed = audit.fix("data", model=GPT2, max_length=32, strategy=strategy, output="fixed")
    assert [own["rule"] for own in fixed.manifest["remaining_errors"]] == rules
    assert audit.scan("fixed", model=GPT2, max_length=32).ok == fixed.ok == (not rules)

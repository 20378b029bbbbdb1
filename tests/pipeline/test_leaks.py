"""An evaluation split that lies wholly in the training data."""

import pytest

import audit
from tests.helpers import GPT2, counts, prose, write_jsonl

ROWS = [{"text": prose(6, row)} for row in range(30)]


def overlap(held_out, name="test", **options):
    write_jsonl("d/train.jsonl", ROWS[:20])
    write_jsonl(f"d/{name}.jsonl", held_out)
    result = audit.scan("d", model=GPT2, **options)
    return result.ok, [own["severity"] for own in result.report["findings"] if own["rule"] == "split-overlap"]


@pytest.mark.parametrize("name", ["test", "validation"])
def test_a_whole_split_is_an_error(name):
    assert overlap(ROWS[5:12], name) == (False, ["error"])


@pytest.mark.parametrize("held_out", [ROWS[14:21], ROWS[20:21] + ROWS[:6], ROWS[:2], ROWS[:1] * 5])
def test_a_part_or_a_tiny_split_is_a_warning(held_out):
    assert overlap(held_out) == (True, ["warning"])


def test_it_can_be_ignored_or_mended():
    assert overlap(ROWS[5:12], ignore="split-overlap") == (True, [])
    fixed = audit.fix("d", model=GPT2, strategy="drop", drop_rule="split-overlap")
    assert fixed.manifest["dropped"] == 7 and not fixed.manifest["remaining_errors"]
    assert "split-overlap" not in counts(audit.scan(fixed.output, model=GPT2))

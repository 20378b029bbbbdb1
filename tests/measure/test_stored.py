"""Stored ids with their labels, masks and answer positions."""

import pytest

import audit
from tests.helpers import (
    GPT2,
    T5,
    rows_with,
    run,
    scan_rows,
)
from tests.shapes.tools import SMALL, errors, write_csv


def test_stored_answer_positions():
    positions = [(1, 2), (0, 0), (None, None), (2, 1), (3, 40), (35, 36)]
    rows = [{"input_ids": [5] * 40, "start_positions": start, "end_positions": end} for start, end in positions]
    result = scan_rows(rows, **SMALL)
    assert (rows_with(result, "misplaced-span"), rows_with(result, "answer-cut-off")) == ([2, 3, 4], [5])


def test_an_encoder_decoders_stored_labels_are_not_ragged():
    result = scan_rows([{"input_ids": [5, 6, 1], "labels": [7, 1]}], model=T5)
    assert result.findings == [] and result.examples["target_length"][0] == 2


@pytest.mark.parametrize("column", ["labels", "completion_mask"])
def test_labels_past_the_last_id_supervise_nothing(column):
    rows = [{"input_ids": [5, 6, 7], column: [1] * size} for size in (3, 9)]
    result = scan_rows(rows)
    assert rows_with(result, "ragged-columns") == [1] and result.examples["supervised_tokens"].to_list() == [2, 2]
    assert "ragged-columns" in run("show", "data.jsonl:1", "--model", GPT2).stdout


def test_a_mask_of_floats_in_json_text_has_its_length():
    rows = [{"input_ids": [5, 6, n], "attention_mask": [1, 1, 1]} for n in range(2000)]
    rows[-1]["attention_mask"] = [1.0, 1.0, 0.5]
    assert not errors(audit.scan(write_csv(rows), model=GPT2))

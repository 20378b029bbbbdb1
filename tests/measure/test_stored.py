"""Stored ids with their labels, masks and answer positions."""

import pytest

import audit
from tests.helpers import BERT, GPT2, ROBERTA, SMOL, T5, encode, rows_with, run, scan_rows, write_jsonl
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


SENTENCES = [
    f"{who} {what} the {thing}, although nobody in Winterbourne expected anything so extraordinary{end}"
    for who, end in (("Margaret", "."), ("An engineer", "!"), ("Yesterday we", " today"))
    for what in ("repaired", "photographed")
    for thing in ("lighthouse", "greengrocer's bicycle")
]


@pytest.mark.parametrize(("maker", "model"), [(BERT, GPT2), (BERT, SMOL), (ROBERTA, GPT2)])
@pytest.mark.parametrize("padding", [0, 3])
def test_ids_in_the_marks_of_another_tokenizer(maker, model, padding):
    rows = [{"input_ids": encode(maker, text) + [int(maker == ROBERTA)] * padding} for text in SENTENCES]
    assert len(rows_with(scan_rows(rows, model=model), "foreign-token-ids")) == len(rows)
    assert not rows_with(scan_rows(rows, model=maker), "foreign-token-ids")


def test_one_row_of_berts_among_sound_ones():
    rows = [{"input_ids": encode(BERT if number == 5 else GPT2, text)} for number, text in enumerate(SENTENCES)]
    result = scan_rows(rows)
    assert rows_with(result, "foreign-token-ids") == [5] and not result.ok


@pytest.mark.parametrize("parts", [['"{}"'], ["# {}!"], ["Question: {} ", "Yes", "!"], ["{}", "\n", "\n", "!"]])
def test_text_that_always_starts_or_ends_alike_is_not_foreign(parts):
    rows = [{"input_ids": [own for part in parts for own in encode(GPT2, part.format(text))]} for text in SENTENCES]
    assert scan_rows(rows).ok


def test_ids_beside_their_text():
    text = "Fog came in over the harbour. " + "1 + 2 = 3; " * 40
    sound = [encode(GPT2, text)[20:], [50256] * 60 + encode(GPT2, text)[30:], encode(GPT2, SENTENCES[0] + text.upper())]
    rows = [{"text": text, "input_ids": ids} for ids in (*sound, encode(T5, text)[:8])]
    assert rows_with(scan_rows(rows), "foreign-token-ids") == [3]
    with pytest.raises(audit.AuditError, match="tokenize the text again"):
        audit.fix(write_jsonl("a.jsonl", rows[3:]), strategy="drop", model=GPT2)

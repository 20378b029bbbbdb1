"""A fix that stops gives the remedy of the reason that took the most rows."""

import pytest

import audit
from tests.helpers import BERT, GPT2, SMOL, chat, prose, write_jsonl

LONG = prose(60)
CASES = {
    "a rule's usual cause": ({"text": None}, {"text": "a"}, GPT2, "empty-example. The wrong column was probably"),
    "an error beside the length": (
        {"input_ids": [1] * 60, "labels": [1]},
        {"input_ids": [1, 2], "labels": [1, 2]},
        GPT2,
        "too-long, ragged-columns. `audit rules ragged-columns` says what to do.",
    ),
    "an answer": ({"messages": chat(1, 90)}, {"messages": chat(1, 1, system="a")}, SMOL, "or pass --cut-answers."),
    "a span, which --cut-answers would not shorten": (
        {"text": LONG, "spans": [{"start": 0, "end": len(LONG), "label": "A"}]},
        {"text": "a b", "spans": [{"start": 0, "end": 1, "label": "A"}]},
        BERT,
        "which is never cut, does not fit. The limit is probably too low for this data.",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_remedy_is_that_of_the_commonest_reason(case):
    lost, kept, model, words = CASES[case]
    path = write_jsonl("data.jsonl", [kept] + [lost] * 9)
    with pytest.raises(audit.AuditError, match=r"^Most of the dataset would be set aside: 9 of 10") as refusal:
        audit.fix(path, strategy="truncate", model=model, max_length=56)
    assert words in str(refusal.value)


def test_a_dataset_with_no_row_left_gets_the_remedy_too():
    path = write_jsonl("data.jsonl", [{"input_ids": [1, 60_000]}])
    with pytest.raises(audit.AuditError, match=r"left \(1 row: id-out-of-range\)\. Another tokenizer .*--vocab-size"):
        audit.fix(path, strategy="drop", model=GPT2, allow_loss=True)

"""Which shape a file's columns suggest, and what is said where they suggest none."""

import pytest

import audit
from tests.helpers import (
    BERT,
    GPT2,
    SMOL,
    T5,
    chat,
    encode,
    prose,
    scan_rows,
)
from tests.shapes.tools import shape_read
from tests.tasks import question

EOS = "<|endoftext|>"


@pytest.mark.parametrize(
    ("row", "options", "shape", "text"),
    [
        ({"id": "x1", "body": "some words"}, {}, "text", "some words"),
        ({" Text ": "some words", "note": "other"}, {}, "text", "some words"),
        ({"sentence": "good", "label": 1}, {}, "classification", "good"),
        ({"prompt": "Say", "answer": "4"}, {}, "prompt", "Say"),
        ({"prompt": "Say", "completion": "ing"}, {}, "completion", "Saying" + EOS),
        ({"prompt": "Say", "completion": " x", "label": True}, {}, "kto", "Say x" + EOS),
        ({"instruction": "Add", "input": "1 2", "output": "3"}, {}, "completion", "Add\n1 23" + EOS),
        ({"instruction": "Add", "input": "", "output": "3"}, {}, "completion", "Add3" + EOS),
        ({"instruction": "Add", "answer": "3"}, {}, "completion", "Add3" + EOS),
        ({"prompt": "Add", "input": "1 2", "output": "3"}, {}, "completion", "Add\n1 23" + EOS),
        ({"input": "Q", "chosen": " a", "rejected": " b"}, {}, "preference", "Q a" + EOS),
        ({"prompt": "Q", "chosen": " a", "rejected": " b c d"}, {}, "preference", "Q b c d" + EOS),
        ({"chosen": "Q is a b", "rejected": "Q is c"}, {}, "preference", "Q is a b" + EOS),
        ({"q": "Why", "a": 4}, {"template": r"Q: {q}\nA: {a}"}, "completion", "Q: Why\nA: 4" + EOS),
        ({"q": "Why"}, {"template": "Q: {q}", "shape": "prompt"}, "prompt", "Q: Why"),
        ({"a": "Why", "b": " so"}, {"column": {"prompt": "a", "completion": "b"}}, "completion", "Why so" + EOS),
        ({"translation": {"en": "one", "de": "eins zwei"}}, {"column": "translation.de"}, "text", "eins zwei"),
        ({"text": "own", "input_ids": [1, 2, 3]}, {"column": "text=text"}, "text", "own"),
    ],
)
def test_string_shapes(row, options, shape, text):
    report = scan_rows([row], **options).report
    assert (report["shapes"][0]["shape"], report["tokens"]) == (shape, len(encode(GPT2, text)))


@pytest.mark.parametrize(
    ("row", "options", "advice"),
    [
        ({"question": "a", "answer": "b"}, {}, r"(?s)question \(text\), answer \(text\).*--column text=question"),
        ({"instruction": "a", "output": "b", "text": "c"}, {}, "--shape text, or --shape completion"),
        ({"count": 3}, {}, "holds no text"),
        ({"text": "a"}, {"column": "text=body"}, "has no column body. Its columns are text"),
        ({"text": "a"}, {"column": "colour=text"}, "no role colour"),
        ({"a": "x", "b": "y"}, {"column": "chosen=a"}, "--column rejected=NAME"),
        ({"text": "a"}, {"template": "{text.__class__}"}, "has no column"),
        ({"text": "a"}, {"template": "{text"}, "malformed"),
        ({"messages": chat(1, 1)}, {}, "--chat-template"),
    ],
)
def test_what_cannot_be_detected_names_the_flag(row, options, advice):
    with pytest.raises(audit.AuditError, match=advice):
        scan_rows([row], **options)


def test_text_and_summary_for_an_encoder_decoder():
    assert scan_rows([{"text": "a", "summary": "b"}], model=T5).report["shapes"][0]["shape"] == "seq2seq"


def test_an_encoder_is_offered_a_pair():
    with pytest.raises(audit.AuditError, match="--column text=question --column text_pair=passage"):
        scan_rows([{"question": "a", "passage": "b c", "answer": True}], model=BERT)


def test_messages_win_over_a_copy_that_trl_would_not_read():
    for names, shape in ((("instruction", "response"), "chat"), (("prompt", "completion"), "completion")):
        row = dict.fromkeys(names, "a") | {"messages": chat(1, 1)}
        assert scan_rows([row], model=SMOL).report["shapes"][0]["shape"] == shape


def test_keywords_are_not_tags():
    rows = [{"text": prose(30, n), "words": ["fog", "reef", "tide"], "tags": ["sea"]} for n in range(3)]
    assert shape_read(scan_rows(rows)) == "text"


def test_an_encoder_decoder_is_not_taken_to_extract():
    with pytest.raises(audit.AuditError, match="--column source="):
        scan_rows([question(9, 9)], model=T5)


def test_a_prompt_beside_choices_is_what_a_language_model_reads():
    assert (
        shape_read(scan_rows([{"prompt": "Fog?", "question": "Fog?", "choices": ["a", "b"], "answer": 1}])) == "prompt"
    )

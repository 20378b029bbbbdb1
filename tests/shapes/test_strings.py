"""How plain strings become an example: prompts, pairs, sources and `--template`."""

import pytest

import audit
from tests.helpers import (
    BERT,
    GPT2,
    T5,
    counts,
    encode,
    rows_with,
    scan_rows,
)

EOS = "<|endoftext|>"


def test_the_answer_starts_where_the_tokens_part():
    result = scan_rows(
        [
            {"prompt": "A: ", "completion": "yes"},
            {"prompt": "A:", "completion": " yes"},
            {"prompt": "A:", "completion": ""},
        ]
    )
    assert result.examples["supervised_tokens"].to_list()[:2] == [2, 2]
    assert rows_with(result, "no-supervised-tokens") == [2]


def test_source_and_target_have_their_own_limits():
    rows = [{"source": "a " * source, "target": "the " * target} for source, target in ((1, 1), (30, 1), (1, 30))]
    result = scan_rows(rows, model=T5, max_length=40, max_target_length=10)
    assert result.examples["target_length"].to_list() == [2, 2, 31]
    assert (rows_with(result, "too-long"), rows_with(result, "answer-cut-off")) == ([1, 2], [2])


def test_a_pair_has_its_separators():
    assert scan_rows([{"sentence1": "a b", "sentence2": "c", "label": 0}], model=BERT).report["tokens"] == 6


def test_a_template_keeps_the_label_checked():
    rows = [{"a": "x", "b": "y", "label": label} for label in (1, 7)]
    for template in ("query: {a}", "{a} [SEP] {b}"):
        assert rows_with(scan_rows(rows, model=BERT, num_labels=2, template=template), "label-out-of-range") == [1]


@pytest.mark.parametrize("template", ["summarize: {article}", "summarize: {article} {highlights}"])
def test_a_template_for_an_encoder_decoder_makes_the_source(template):
    result = scan_rows([{"article": "a long text", "highlights": "in brief"}], model=T5, template=template)
    expected = len(encode(T5, "summarize: a long text")), len(encode(T5, "in brief"))
    assert result.examples.select("length", "target_length").row(0) == expected


def test_a_missing_target_is_said_to_be_unchecked():
    assert any(note.startswith("Targets") for note in scan_rows([{"text": "a"}], model=T5).report["not_checked"])


def test_a_role_that_a_template_cannot_use_is_refused():
    with pytest.raises(audit.AuditError, match="no role chosen"):
        scan_rows([{"a": "x", "b": "y"}], template="{a}", column="chosen=b")


@pytest.mark.parametrize(
    ("extra", "lead"), [({"system": "Be brief."}, "Be brief.\n"), ({"history": [["a", "b"]]}, "a\nb\n")]
)
def test_the_preamble_of_an_alpaca_row_is_measured(extra, lead):
    rows = [{"instruction": "Add", "output": " 3"}] * 99
    lengths = scan_rows([*rows, rows[0] | extra]).examples["length"].to_list()
    assert lengths[-2:] == [len(encode(GPT2, f"{start}Add 3{EOS}")) for start in ("", lead)]
    assert counts(scan_rows([rows[0] | {"system": "", "history": []}])) == {}


def test_a_system_column_can_join_a_prompt():
    row = {"system": "Be brief.", "instruction": "Add", "input": "1 2", "output": " 3"}
    result = scan_rows([row], column="system=system")
    assert result.findings == [] and result.report["tokens"] == len(encode(GPT2, "Be brief.\nAdd\n1 2 3" + EOS))


def test_a_field_inside_an_encoder_decoders_template_stays_in_the_source():
    row = {"document": "a b", "summary": "c d", "answer": "yes"}
    result = scan_rows([row], model=T5, template="{document} Summary: {summary} Is it true?")
    expected = len(encode(T5, "a b Summary: c d Is it true?")), len(encode(T5, "yes"))
    assert result.examples.select("length", "target_length").row(0) == expected


def test_a_template_keeps_the_width_of_a_label_checked():
    rows = [{"a": f"text {n}", "labels": labels} for n, labels in enumerate(([0, 1, 0], [1, 1, 0], [1, 0]))]
    assert rows_with(scan_rows(rows, model=BERT, template="query: {a}"), "label-out-of-range") == [2]

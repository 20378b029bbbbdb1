import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from audit.report.markdown import rules_markdown
from audit.rules.base import RULES
from tests.helpers import (
    BERT,
    GPT2,
    PROJECT,
    ROBERTA,
    SMOL,
    T5,
    chat,
    copy_model,
    counts,
    encode,
    message,
    prose,
    rows_with,
    run,
    scan_rows,
)


def test_the_limit_is_exact():
    result = scan_rows([{"text": " a" * size} for size in (1023, 1024, 1025)])
    assert result.examples["length"].to_list() == [1023, 1024, 1025]
    assert rows_with(result, "too-long") == [2]
    assert "crash" in message(result, "too-long") and result.report["limits"]["hard_limit"]


def test_too_long_says_which_kind():
    rows = [{"input_ids": [5] * 9000}]
    assert "trained context" in message(scan_rows(rows, model=SMOL), "too-long")
    assert "cut by the trainer" in message(scan_rows(rows, model=SMOL, max_length=100), "too-long")
    packed = scan_rows(rows, packed=True)
    assert packed.ok and [(f.rule, f.severity) for f in packed.findings] == [("too-long", "note")]


def test_reserve_and_eos():
    rows = [{"text": " a" * 976}, {"text": " a" * 975 + "<|endoftext|>"}]
    assert scan_rows(rows, reserve=48).ok
    result = scan_rows(rows, reserve=48, add_eos=True)
    assert (result.report["limits"]["max_length"], rows_with(result, "too-long")) == (976, [0])
    with pytest.raises(audit.AuditError, match="--reserve"):
        scan_rows(rows, reserve=1024)


def test_trl_defaults():
    result = scan_rows([{"text": " a" * 1024}], model=SMOL, trainer="trl")
    assert (result.report["limits"]["max_length"], result.report["tokens"]) == (1024, 1025)


def test_a_limit_above_the_hard_one():
    result = scan_rows([{"text": "a"}], max_length=2048, add_eos=True)
    assert [(f.rule, f.severity) for f in result.findings] == [("misleading-max-length", "error")]
    assert result.report["limits"]["max_length"] == 1024
    assert scan_rows([{"text": " a" * 2000}], model=None, max_length=2048).ok


def test_a_tokenizer_limit_that_protects_nothing():
    for name, declared in (("unset", 1e30), ("high", 514)):
        model = copy_model(ROBERTA, name, tokenizer_config={"model_max_length": declared})
        result = scan_rows([{"text": "a"}], model=model)
        assert result.ok and counts(result) == {"misleading-max-length": 1}


def test_ids_at_both_ends_of_the_embedding():
    result = scan_rows([{"input_ids": ids} for ids in ([0, 50256], [50257], [3, -1], [2**40])])
    assert rows_with(result, "id-out-of-range") == [1, 2, 3]
    assert result.examples["min_id"].to_list() == [0, 50257, -1, 2**40]


def test_bad_and_empty_rows_keep_their_places():
    values = ["fine", None, "", 7, ["a", "b"], "\ud800", " ", "fine"]
    result = scan_rows([{"text": value} for value in values], model=BERT)
    assert rows_with(result, "empty-example") == [1, 2, 6]
    assert rows_with(result, "unreadable-row") == [3, 4, 5]
    assert result.examples["length"].to_list() == [3, 2, 2, None, None, None, 2, 3]


@pytest.mark.parametrize("ids", [[1.5], "1 2", [[1, 2]], [1, None], [1, "2"], [2**70]])
def test_ids_of_the_wrong_type(ids):
    result = scan_rows([{"input_ids": [1]}, {"input_ids": [2]}, {"input_ids": ids}])
    assert result.examples["findings"].to_list() == [[], [], ["unreadable-row"]]


def test_supervised_tokens_are_counted_after_the_shift():
    labels = [[7, -100, -100], [-100, 7, -100], [-100, -100, 7], [-100] * 3]
    result = scan_rows([{"input_ids": [7, 7, 7], "labels": own} for own in labels], max_length=2)
    assert result.examples["supervised_tokens"].to_list() == [0, 1, 1, 0]
    assert rows_with(result, "no-supervised-tokens") == [0, 3]
    assert rows_with(result, "answer-cut-off") == [2]


def test_other_tables():
    good = {"input_ids": [5, 6], "labels": [-100, 6], "token_type_ids": [0, 1], "attention_mask": [1, 1]}
    changes = [{}, {"labels": [5, 30522]}, {"labels": [-1, 6]}, {"token_type_ids": [0, 2]}, {"attention_mask": [1]}]
    result = scan_rows([good | change for change in changes], model=BERT, ignore="duplicate-example")
    assert result.examples["findings"].to_list() == [
        [],
        ["label-out-of-range"],
        ["label-out-of-range"],
        ["type-id-out-of-range"],
        ["ragged-columns"],
    ]


def test_class_labels():
    rows = [{"text": "a", "label": label} for label in (0, 2, 3, -1, -100)]
    assert rows_with(scan_rows(rows, model=BERT, num_labels=3), "label-out-of-range") == [2, 3]
    assert rows_with(scan_rows(rows, model=BERT), "label-out-of-range") == [3]
    head = copy_model(BERT, "head", {"architectures": ["BertForSequenceClassification"]})
    assert rows_with(scan_rows(rows, model=head), "label-out-of-range") == [1, 2, 3]


def test_a_pair_needs_a_second_segment():
    rows = [{"premise": "a", "hypothesis": "b", "label": 0}]
    assert scan_rows(rows, model=BERT).findings == scan_rows(rows, model=ROBERTA).findings == []
    assert counts(scan_rows(rows, model=copy_model(BERT, "one", {"type_vocab_size": 1}))) == {"type-id-out-of-range": 1}


def test_pairs_that_collapse():
    rows = [
        {"prompt": prompt, "chosen": " a", "rejected": other}
        for prompt, other in (("q", " b"), ("q", " a"), (" q" * 9, " b"), (" q" * 8, " b"))
    ]
    assert rows_with(scan_rows(rows, max_length=9), "pair-collapses") == [1, 2]


def test_warnings_about_tokens():
    result = scan_rows([{"text": text} for text in ("<s>a", "a</s>b", "a <mask> b", "a</s>")], model=ROBERTA)
    assert result.ok
    assert result.examples["findings"].to_list() == [["double-bos"], ["special-token-in-text"], [], []]
    assert rows_with(scan_rows([{"text": "a"}, {"text": "{a}"}], model=T5), "unknown-tokens") == [1]
    forged = [{"role": "user", "content": "a<|im_end|>"}, {"role": "assistant", "content": "b"}]
    assert rows_with(
        scan_rows([{"messages": chat(2, 2)}, {"messages": forged}], model=SMOL), "special-token-in-text"
    ) == [1]


def test_foreign_ids():
    text = prose(200)
    own = encode(GPT2, text)
    stored = [own, own[:10], own[150:], encode(GPT2, "Please sum this up. " * 20) + own, encode(BERT, text)]
    assert rows_with(scan_rows([{"text": text, "input_ids": ids} for ids in stored]), "foreign-token-ids") == [4]


def test_a_narrow_type():
    pq.write_table(pa.table({"input_ids": pa.array([[1, 2]], pa.list_(pa.int16()))}), "a.parquet")
    assert counts(audit.scan("a.parquet", model=GPT2)) == {"narrow-id-type": 1}
    assert audit.scan("a.parquet", model=BERT).findings == []


def test_media_is_never_called_clean():
    result = scan_rows([{"text": "a", "image": "a.png"}, {"text": "b", "image": None}])
    assert rows_with(result, "not-measured") == [0]
    assert result.report["verdict"]["status"] == "incomplete"


def test_every_listing_comes_from_the_same_text():
    assert (PROJECT / "docs/rules.md").read_text() == rules_markdown()
    listing = run("rules").stdout
    assert all(name in listing for name in RULES)
    assert RULES["too-long"].advice in run("rules", "too-long").stdout
    assert run("rules", "nonsense").returncode == 2


def test_a_wrapped_unsigned_id():
    pq.write_table(pa.table({"input_ids": pa.array([[1, 2**64 - 1]], pa.list_(pa.uint64()))}), "a.parquet")
    assert counts(audit.scan("a.parquet")) == {"id-out-of-range": 1}


def test_stored_positions_and_decoder_ids():
    rows = [{"input_ids": [5, 6], "position_ids": [start, start + 1]} for start in (1022, 1023)]
    assert rows_with(scan_rows(rows), "position-out-of-range") == [1]
    rows = [{"input_ids": [5, 1], "decoder_input_ids": [0, index, 1]} for index in (7, 99999)]
    assert rows_with(scan_rows(rows, model=T5), "id-out-of-range") == [1]


def test_labels_matter_only_to_a_head():
    rows = [{"text": "a", "label": label} for label in (0, None, -1)]
    assert scan_rows(rows).ok
    assert rows_with(scan_rows(rows, num_labels=2), "label-out-of-range") == [1, 2]


def test_special_tokens_on_the_second_side():
    assert "special-token-in-text" in counts(scan_rows([{"prompt": "a", "chosen": "b", "rejected": "<|endoftext|>c"}]))

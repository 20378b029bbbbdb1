import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import BERT, GPT2, SMOL, T5, chat, encode, fix_rows, prose, read_jsonl, smol_length, write_jsonl


def test_columns_stay_aligned_inside_the_frame():
    body = list(range(1000, 1100))
    ids = [101, *body, 102]
    row = {"input_ids": ids, "labels": ids, "attention_mask": [1] * 102, "position_ids": list(range(102))}
    _, rows = fix_rows([row | {"words": list(map(str, ids)), "pair": [1, 2]}], "chunk", model=BERT, max_length=32)
    assert [token for row in rows for token in row["input_ids"][1:-1]] == body
    for row in rows:
        ids = row["input_ids"]
        assert (ids[0], ids[-1]) == (101, 102) and row["labels"] == ids and row["words"] == list(map(str, ids))
        assert row["position_ids"] == list(range(len(ids))) and row["pair"] == [1, 2]


def test_truncation_and_overlap():
    rows = [{"input_ids": list(range(20))}]
    assert fix_rows(rows, "truncate", max_length=8)[1] == [{"input_ids": list(range(8))}]
    assert fix_rows(rows, "truncate", max_length=8, side="left")[1] == [{"input_ids": list(range(12, 20))}]
    _, chunks = fix_rows(rows, "chunk", max_length=8, overlap=2)
    assert [chunk["input_ids"] for chunk in chunks] == [list(range(start, start + 8)) for start in (0, 6, 12)]


def test_padding_is_removed_before_anything_else():
    row = {"input_ids": [0] * 30 + [5, 6, 7], "attention_mask": [0] * 30 + [1] * 3}
    assert fix_rows([row], "chunk", max_length=8)[1] == [{"input_ids": [5, 6, 7], "attention_mask": [1, 1, 1]}]


def test_windows_with_nothing_to_learn_are_set_aside():
    row = {"input_ids": list(range(24)), "labels": [-100] * 16 + list(range(16, 24))}
    result, rows = fix_rows([row], "chunk", max_length=8)
    assert [row["input_ids"] for row in rows] == [list(range(16, 24))]
    assert "2 windows with nothing supervised" in result.changes["reason"][0]
    result, _ = fix_rows([{"input_ids": [1, 2], "labels": [1, 2]}, row], "truncate", max_length=8)
    assert result.changes["reason"].to_list() == ["no supervised token is left after the cut"]


def test_ids_are_never_clamped():
    bad = {"input_ids": [1] * 20 + [60000]}
    result, rows = fix_rows([{"input_ids": [1]}, bad], "chunk", max_length=8)
    assert rows == [{"input_ids": [1]}] and "id-out-of-range" in result.changes["reason"][0]
    assert read_jsonl("fixed/.audit/dropped/data.jsonl") == [bad]


def test_a_stored_target_is_cut_only_on_request():
    rows = [{"input_ids": [5] * 20 + [1], "labels": [6, 1]}, {"input_ids": [5, 1], "labels": [6] * 20 + [1]}]
    options = {"model": T5, "max_length": 4, "max_target_length": 3}
    assert fix_rows(rows, "chunk", **options)[1] == [{"input_ids": [5, 5, 5, 1], "labels": [6, 1]}]
    assert fix_rows(rows, "truncate", cut_answers=True, **options)[1][1] == {"input_ids": [5, 1], "labels": [6, 6, 1]}


def emit(rows, **options):
    audit.fix(write_jsonl("data.jsonl", rows), strategy="truncate", emit="ids", **{"model": GPT2} | options)
    assert audit.scan("data-fixed", model=options.get("model", GPT2), max_length=options.get("max_length")).ok
    return read_jsonl("data-fixed/data.jsonl")


def test_emit_masks_the_prompt():
    [row] = emit([{"prompt": prose(99), "completion": " yes"}], max_length=40)
    answer = encode(GPT2, " yes<|endoftext|>")
    assert row["labels"] == [-100] * (len(row["input_ids"]) - 2) + answer and row["input_ids"][-2:] == answer


def test_emit_supervises_the_assistant():
    messages = chat(3, 4, 5, 6)
    [row] = emit([{"messages": messages}], model=SMOL)
    assert len(row["input_ids"]) == smol_length(messages)
    expected = [token for m in messages[1::2] for token in encode(SMOL, m["content"] + "<|im_end|>\n")]
    assert [label for label in row["labels"] if label != -100] == expected


def test_emit_for_a_pair_with_a_class():
    [row] = emit([{"premise": "a", "hypothesis": "b", "label": 1}], model=BERT)
    assert row == {"input_ids": encode(BERT, ("a", "b")), "token_type_ids": [0, 0, 0, 1, 1], "labels": 1}


def test_emit_for_an_encoder_decoder():
    assert emit([{"source": "a", "target": "b c"}], model=T5) == [
        {"input_ids": encode(T5, "a"), "labels": encode(T5, "b c")}
    ]


def test_emit_from_a_format_without_lists(tmp_path):
    (tmp_path / "data.csv").write_text("text\nhello there\n")
    audit.fix("data.csv", strategy="drop", emit="ids", model=GPT2)
    ids = encode(GPT2, "hello there")
    assert pq.read_table("data-fixed/data.parquet").to_pylist() == [{"input_ids": ids, "labels": ids}]


def test_emit_refuses_preference_pairs():
    with pytest.raises(audit.AuditError, match="preference"):
        emit([{"prompt": "a", "chosen": "b", "rejected": "c"}])


def test_stored_lengths_follow_the_cut():
    _, rows = fix_rows([{"input_ids": [5] * 100, "length": 100, "seq_lengths": [40, 60]}], "chunk", max_length=64)
    assert [(row["length"], row["seq_lengths"]) for row in rows] == [(64, [40, 24]), (36, [36])]


@pytest.mark.parametrize("label", [0.5, [0, 1, 0]])
def test_emit_keeps_scores_and_several_labels(label):
    audit.fix(write_jsonl("a.jsonl", [{"text": "a b c d", "labels": label}]), strategy="drop", emit="ids", model=BERT)
    assert read_jsonl("a-fixed/a.jsonl")[0]["labels"] == label


def test_emit_sets_a_lone_token_aside():
    assert len(emit([{"text": "Hello"}, {"text": "Hello there"}])) == 1


def test_padding_without_a_mask():
    row = {"input_ids": [101, 5, 6, 102] + [0] * 60, "label": 1}
    assert fix_rows([row], "chunk", model=BERT, max_length=16)[1] == [{"input_ids": [101, 5, 6, 102], "label": 1}]
    assert fix_rows([{"input_ids": list(range(20))}], "truncate", model=BERT, max_length=4)[1][0]["input_ids"][0] == 0


def test_a_padded_target_loses_only_padding():
    row = {"input_ids": [5, 1], "labels": [6, 1] + [-100] * 20}
    result, rows = fix_rows([row], "truncate", model=T5, max_target_length=3)
    assert rows == [{"input_ids": [5, 1], "labels": [6, 1, -100]}] and result.manifest["answers_lost"] == 0


@pytest.mark.parametrize(("strategy", "side"), [("chunk", "right"), ("truncate", "left")])
def test_answer_positions_stay_on_their_tokens(strategy, side):
    ids = [0, 0, 0, 101, *range(1000, 1040), 102]
    rows = [{"input_ids": ids, "start_positions": start, "end_positions": start + 1} for start in (9, 17)]
    result, [row] = fix_rows(rows, strategy, model=BERT, max_length=16, side=side)
    assert row["input_ids"][row["start_positions"] : row["end_positions"] + 1] == ids[9:11] and result.dropped == 1


def test_the_summary_says_what_a_cut_could_not_follow():
    result, _ = fix_rows([{"input_ids": [5] * 20}], "chunk", model=None, max_length=8)
    assert "No tokenizer was loaded" in " ".join(result.manifest["notes"])

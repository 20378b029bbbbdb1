"""Text that lies in lists and objects is measured and cut there."""

import pytest

from tests.helpers import GPT2, encode, fix_rows, prose, run, scan_rows, write_jsonl

EOS = "<|endoftext|>"
SENTENCES = [f"{prose(9, seed)}." for seed in range(30)]


@pytest.mark.parametrize(
    ("row", "columns", "text"),
    [
        ({"s": ["One.", "Two."]}, "text=s", "One. Two."),
        ({"s": [{"t": "One."}, {"t": "Two."}]}, "text=s.t", "One. Two."),
        ({"s": [{"t": "One."}, {"t": "Two."}]}, "text=s[-1].t", "Two."),
        ({"q": "Why?", "a": {"text": [" So.", " No."]}}, ["prompt=q", "completion=a.text[0]"], f"Why? So.{EOS}"),
        ({"t": ["Why?", " So."]}, ["prompt=t.0", "completion=t[1]"], f"Why? So.{EOS}"),
    ],
)
def test_a_column_may_be_a_list_or_an_item_of_one(row, columns, text):
    assert scan_rows([row], column=columns).report["tokens"] == len(encode(GPT2, text))


def test_a_missing_item_is_an_empty_example():
    result = scan_rows([{"s": ["a", "b"]}, {"s": ["a"]}], column="text=s[1]")
    assert result.examples["detail"].to_list() == [None, "s[1] is null or missing"]


def test_a_list_of_sentences_is_chunked_as_a_list():
    _, rows = fix_rows([{"s": SENTENCES}], "chunk", column="text=s", max_length=40)
    assert len(rows) > 3 and all(isinstance(row["s"], list) for row in rows)
    assert " ".join(item for row in rows for item in row["s"]).split() == " ".join(SENTENCES).split()


def test_the_oldest_history_goes_first():
    history = [[prose(20, n), prose(20, -n)] for n in range(1, 5)]
    _, [row] = fix_rows([{"instruction": "Go on.", "output": " Yes.", "history": history}], "truncate", max_length=128)
    assert row["history"] == history[-2:]


def test_limits_that_are_unknown_reach_the_verdict_and_show():
    write_jsonl("data.jsonl", [{"input_ids": [1, 2]}])
    write_jsonl("model/config.json", [{"model_type": "unheard-of"}])
    for arguments in (["scan", "data.jsonl"], ["show", "data.jsonl:0"]):
        printed = run(*arguments, "--model", "model").stdout
        assert "Pass --max-length" in printed and "Pass --vocab-size" in printed and "Ready" not in printed

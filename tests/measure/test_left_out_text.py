"""Exit 0 means that the example was measured."""

import re
import shlex

import pytest

import audit
from tests.helpers import GPT2, SMOL, chat, encode, fix_rows, prose, run, scan_rows, write_jsonl

EOS = "<|endoftext|>"
SENTENCES = [f"{prose(9, seed)}." for seed in range(30)]
LEFT_OUT = {
    "sentences": {"title": "On harbours", "source": SENTENCES},
    "nested": {"text": "On harbours", "doc": {"parts": [{"n": 1, "words": sentence} for sentence in SENTENCES]}},
    "answer": {"prompt": "Why?", "rejoinder": prose(300)},
    "system": {"prompt": "Why?", "completion": " So.", "system_prompt": prose(300)},
}


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_left_out_text_stops_the_scan_and_each_remedy_works(kind):
    write_jsonl("data.jsonl", [LEFT_OUT[kind]] * 3)
    scan = ["scan", "data.jsonl", "--model", GPT2, "--max-length", 128]
    refused = run(*scan)
    assert refused.returncode == 2 and "is not part of the detected example" in refused.stderr
    remedies = re.findall(r"^  (--.*)", refused.stderr, re.MULTILINE)
    assert remedies and all(run(*scan, *shlex.split(remedy)).returncode == 1 for remedy in remedies)
    assert run(*scan, *refused.stderr.rpartition("add: ")[2].split()).returncode == 0


def test_text_in_a_late_row_is_not_missed():
    rows = [{"prompt": "Why?", "completion": " So."}] * 5000
    with pytest.raises(audit.AuditError, match="the column history"):
        scan_rows([*rows, rows[0] | {"history": [["a", "b"]]}])
    with pytest.raises(audit.AuditError, match="the column context"):
        scan_rows([*rows, rows[0] | {"context": prose(900)}])


def test_titles_addresses_and_copies_are_not_left_out_text():
    text, messages = prose(30), chat(40, 40)
    extras = {"title": "On the harbours of the north", "url": "https://example.org/" + "a" * 200}
    assert scan_rows([{"text": text, "original": text, "words": text.split()} | extras]).ok
    pair = {"prompt": messages[0]["content"], "chosen": messages, "rejected": chat(40, 9), "messages": messages}
    assert scan_rows([pair], model=SMOL).ok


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

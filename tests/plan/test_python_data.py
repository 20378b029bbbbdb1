"""What only Python can pass: a formatting function, a stream, and a template as a string."""

from itertools import count

import pytest
from datasets import Dataset, IterableDataset

import audit
from tests.helpers import GPT2, chat, encode, prose, rows_with, write_jsonl

ROWS = [{"q": "Why?", "a": prose(size)} for size in (3, 40)]


def formatted(row):
    return f"Q: {row['q']}\nA: {row['a']}"


def test_a_formatting_function_makes_the_text():
    table = Dataset.from_list(ROWS)
    for dataset in (table, table.to_iterable_dataset(), write_jsonl("data.jsonl", ROWS)):
        result = audit.scan(dataset, model=GPT2, max_length=32, formatting_func=formatted)
        assert result.examples["length"].to_list() == [len(encode(GPT2, formatted(row))) for row in ROWS]
        assert rows_with(result, "too-long") == [1]
    assert result.examples["file"][0] == "data.jsonl"
    with pytest.raises(audit.AuditError, match=r"raised KeyError on data\.jsonl:0"):
        audit.scan("data.jsonl", model=GPT2, formatting_func=lambda row: row["text"])


def endless():
    return ({"text": f"row {number}"} for number in count())


def test_a_stream_that_was_not_read_to_its_end_is_never_ready():
    result = audit.scan(IterableDataset.from_generator(endless), model=GPT2, stream_rows=50)
    assert result.report["examples"] == 50 and result.report["verdict"]["status"] == "incomplete"
    assert "first 50 rows" in result.report["verdict"]["text"]
    whole = audit.scan(IterableDataset.from_generator(endless).take(50), model=GPT2, stream_rows=50, add_eos=True)
    assert whole.report["verdict"]["status"] == "clean"


def test_a_chat_template_may_be_given_as_its_text():
    messages = chat(3, 3)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
    result = audit.scan(write_jsonl("data.jsonl", [{"messages": messages}]), model=GPT2, chat_template=template)
    assert result.report["tokens"] == len(
        encode(GPT2, "".join(f"{m['role']}: {m['content']}<|endoftext|>" for m in messages))
    )

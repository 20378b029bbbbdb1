"""`loader-mismatch` is an error exactly where `datasets.load_dataset` raises."""

import json
from contextlib import suppress
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import GPT2, prose


def lines(*more):
    return "".join(json.dumps({"input_ids": [5, number]} | own) + "\n" for number, own in enumerate(more)).encode()


def late(early, later):
    return lines({"source": "x" * 900_000, "id": early}) * 12 + lines({"source": "x", "id": later})


def parquet(**more):
    pq.write_table(pa.table({"input_ids": [[5, 6]], **more}), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def card(**options):
    return (
        f"---\n{json.dumps({'configs': [{'config_name': 'default', 'data_files': 'a.csv'} | options]})}\n---\n".encode()
    )


CASES = {
    "a stray byte in JSON Lines": lambda: {"a.jsonl": b'{"text": "un caf\xe9 noir"}\n{"text": "b"}\n'},
    "in an array": lambda: {"a.json": b'[{"text": "un caf\xe9 noir"}]'},
    "in CSV": lambda: {"a.csv": b"text,id\nun caf\xe9 noir,1\n"},
    "in text": lambda: {"a.txt": b"un caf\xe9 noir\n"},
    "an encoding in the card": lambda: {"a.csv": b"text,id\nun caf\xe9 noir,1\n", "README.md": card(encoding="cp1252")},
    "semicolons": lambda: {"a.csv": b"text;id\na b;1\nc d;2\n"},
    "semicolons and commas": lambda: {"a.csv": b"text;id\na b;1\nc, d, e;2\n"},
    "a separator in the card": lambda: {"a.csv": b"text;id\na b;1\nc, d, e;2\n", "README.md": card(sep=";")},
    "a title": lambda: {"a.csv": b"My rows\ntext,id\na b,1\nc d,2\n"},
    "two titles": lambda: {"a.csv": b"My rows\nof May\ntext,id\na b,1\nc d,2\n"},
    "a word for null": lambda: {"a.csv": b"text,id\nNone,1\nb,2\n"},
    "a last comma": lambda: {"a.json": b'[{"text": "a"}, {"text": "b"},]'},
    "NaN in lines": lambda: {"a.jsonl": lines({"score": float("nan")}, {"score": 1.0})},
    "NaN in an array": lambda: {"a.json": b'[{"text": "a", "score": NaN}, {"text": "b", "score": 1.0}]'},
    "mixed types": lambda: {"a.jsonl": lines({"id": 1}, {"id": "x"})},
    "late text": lambda: {"a.jsonl": late(1, "x")},
    "a late fraction": lambda: {"a.jsonl": late(1, 1.5)},
    "a late integer": lambda: {"a.jsonl": late(1.5, 1)},
    "a late number": lambda: {"a.jsonl": late("x", 1)},
    "an empty CSV": lambda: {"a.csv": b"text\na\n", "b.csv": b""},
    "an empty text": lambda: {"a.txt": b"a\n", "b.txt": b""},
    "two formats": lambda: {"a.jsonl": b'{"text": "a"}\n', "b.csv": b"text\nb\n"},
    "a format a split": lambda: {"train.jsonl": b'{"text": "a"}\n', "test.csv": b"text\nb\n"},
    "a new column": lambda: {"a.jsonl": lines({}), "b.jsonl": lines({"id": 1})},
    "a sparse column": lambda: {"a.jsonl": lines(*[{}] * 5000, {"id": 1}), "b.jsonl": lines({"id": 1})},
    "a test split with more": lambda: {"train.jsonl": lines({}), "test.jsonl": lines({"id": 1})},
    "a test split with less": lambda: {"train.jsonl": lines({"id": 1}), "test.jsonl": lines({})},
    "CSV with less": lambda: {"a.csv": b"text,id\na,1\n", "b.csv": b"text\nb\n"},
    "a CSV split with less": lambda: {"train.csv": b"text,id\na,1\n", "test.csv": b"text\nb\n"},
    "Parquet with more": lambda: {"a.parquet": parquet(), "b.parquet": parquet(id=[1])},
    "Parquet with less": lambda: {"a.parquet": parquet(id=[1]), "b.parquet": parquet()},
    "a Parquet split with less": lambda: {"train.parquet": parquet(id=[1]), "test.parquet": parquet()},
}


def write(files):
    Path("d").mkdir()
    for name, content in files.items():
        Path("d", name).write_bytes(content)


def loads(folder):
    with suppress(datasets.exceptions.DatasetGenerationError, ValueError):
        return bool(datasets.load_dataset(str(Path(folder).absolute()), cache_dir="cache"))
    return False


@pytest.mark.parametrize("case", CASES)
def test_an_error_where_the_loader_raises(case):
    write(CASES[case]())
    errors = [own.rule for own in audit.scan("d", model=GPT2, out=None).findings if own.severity == "error"]
    assert errors == ([] if loads("d") else ["loader-mismatch"])


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("target", [None, "jsonl"])
def test_a_fix_says_whether_its_output_loads(target, dry_run):
    write(CASES["in CSV"]())
    result = audit.fix("d", strategy="drop", format=target, dry_run=dry_run, model=GPT2, out=None)
    assert result.ok == bool(target) and (dry_run or result.ok == loads("d-fixed"))


def test_chunks_mend_a_line_that_was_too_long_to_load():
    write({"a.jsonl": json.dumps({"text": prose(210_000)}).encode() + b"\n" + b'{"text": "a"}\n'})
    assert not loads("d")
    assert audit.fix("d", strategy="chunk", model=GPT2, out=None).ok and loads("d-fixed")

"""What is kept between runs never outlives its inputs, and is never taken from another user."""

import json
import os
import pickle
from pathlib import Path

import pytest

import audit
from audit.core import remembered as cache
from tests.helpers import GPT2, copy_model, write_jsonl


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("AUDIT_CACHE", str(tmp_path / "cache"))


def kept():
    return sorted(Path("cache/built").iterdir())


def test_a_value_is_built_once_for_each_set_of_inputs():
    keys = [["a", b"b"], ["a", b"b"], ["ab"], [b"a", b"b"], ["\ud800"]]
    assert [cache.remembered(key, lambda n=n: n) for n, key in enumerate(keys)] == [0, 0, 2, 3, 4]


@pytest.mark.parametrize("content", [b"", b"\x80\x04junk", pickle.dumps("old")[:-2]])
def test_a_damaged_entry_is_built_again(content):
    cache.remembered(["a"], lambda: "old")
    kept()[0].write_bytes(content)
    assert cache.remembered(["a"], lambda: "new") == cache.remembered(["a"], lambda: "newer") == "new"


def test_an_entry_that_another_user_could_have_written_is_not_loaded(monkeypatch):
    cache.remembered(["a"], lambda: 1)
    os.chmod("cache/built", 0o770)
    assert cache.remembered(["a"], lambda: 2) == 2
    os.chmod("cache/built", 0o700)
    assert cache.remembered(["a"], lambda: 3) == 2
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert cache.remembered(["a"], lambda: 4) == 4


def test_a_cache_that_cannot_be_written_is_passed_over():
    Path("cache").write_text("a file")
    assert [cache.remembered(["a"], lambda n=n: n) for n in range(2)] == [0, 1]


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MOST_KEPT", 3)
    for number in range(5):
        cache.remembered([str(number)], int)
    assert len(kept()) == 3


def test_an_edit_to_a_file_of_the_tokenizer_is_seen():
    model, data = copy_model(GPT2, "model"), write_jsonl("a.jsonl", [{"text": "keeper <|reef|>"}])
    before = audit.scan(data, model=model, out=None).report["tokens"]
    assert audit.scan(data, model=model, out=None).report["tokens"] == before > 3
    (model / "added_tokens.json").write_text(json.dumps({"<|reef|>": 50257}))
    assert audit.scan(data, model=model, out=None).report["tokens"] == 3

"""A shortcut that is found wrong late in a run has nothing of its earlier work kept."""

from dataclasses import replace

import pytest

import audit
from audit.plan import chosen_model
from tests.helpers import T5, encode, prose, read_jsonl, write_jsonl
from tests.tokenizing.test_shortcuts import Forced

# No check of a sample finds the one wrong row at the start. All those at the end are wrong.
TEXTS = [prose(60, seed) + " late" * (seed == 700 or seed > 3600) for seed in range(5400)]
SETTINGS = {"model": T5, "max_length": 512}


@pytest.fixture(autouse=True)
def _a_shortcut_that_loses_an_id(monkeypatch, tmp_path):
    def load(*arguments, load=chosen_model.load_tokenizer):
        spec = load(*arguments)
        return replace(spec, shortcut=Forced(spec.shortcut, lambda text, row: row[:-4] if "late" in text else row))

    monkeypatch.setattr(chosen_model, "load_tokenizer", load)
    monkeypatch.setattr("audit.tokenizing.checked_shortcut.encoding_thread_count", lambda: 1)
    monkeypatch.setenv("AUDIT_CACHE", str(tmp_path / "cache"))
    write_jsonl("data.jsonl", [{"text": text} for text in TEXTS])


@pytest.mark.parametrize("workers", [1, 2])
def test_a_scan_and_its_saved_work(workers):
    for reused in (False, True):
        result = audit.scan("data.jsonl", workers=workers, **SETTINGS)
        assert result.examples["length"][700] == len(encode(T5, TEXTS[700]))
        assert result.examples["length"][-1] == len(encode(T5, TEXTS[-1]))
        assert bool(result.report["run"]["reused_pieces"]) == reused


def test_a_fix():
    limit = len(encode(T5, TEXTS[700])) - 1
    audit.fix("data.jsonl", strategy="drop", output="fixed", allow_loss=True, model=T5, max_length=limit)
    assert {"text": TEXTS[700]} not in read_jsonl("fixed/data.jsonl")

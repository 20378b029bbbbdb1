"""The warnings about what a whole dataset lacks."""

import audit
from tests.helpers import BERT, SMOL, counts, scan_rows, write_jsonl


def test_kto_rows_of_one_kind():
    def rows(labels, word):
        return [{"prompt": f"{word} {n}?", "completion": " Fog.", "label": label} for n, label in enumerate(labels)]

    write_jsonl("data/train.jsonl", rows([True, True], "Day"))
    write_jsonl("data/test.jsonl", rows([True, False], "Night"))
    result = audit.scan("data", model=SMOL)
    assert result.ok and counts(result) == {"one-sided-labels": 1}
    write_jsonl("data/train-2.jsonl", rows([False], "Week"))
    assert counts(audit.scan("data", model=SMOL)) == {}


def test_plain_text_that_never_ends():
    def rules(text, **options):
        return [finding.rule for finding in scan_rows([{"text": text}], **options).findings]

    assert rules("Fog.") == ["unended-text"]
    assert rules("Fog.<|endoftext|>") == rules("Fog.", add_eos=True) == rules("Fog.", trainer="trl") == []
    assert rules("Fog.", model=BERT) == rules("Fog.", packed=True) == []

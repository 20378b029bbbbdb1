"""Words with tags: their faults, and how the tags follow a cut."""

import pytest

import audit
from tests.helpers import (
    BERT,
    fix_rows,
    scan_rows,
)
from tests.shapes.tools import SMALL, errors, shape_read
from tests.tasks import entities_of, tagged


def test_faults_of_words_and_tags():
    rows = [(["Oslo", "is"], [1, 0]), (["Oslo", "is"], [1]), (["Oslo"], [7]), (["a", "\a", "b"], [0, 0, 1]), ([], [])]
    result = scan_rows([{"tokens": words, "ner_tags": tags} for words, tags in rows], model=BERT, num_labels=3)
    expected = {"ragged-columns": [1], "label-out-of-range": [2], "word-without-token": [3], "empty-example": [4]}
    assert errors(result) == expected and result.report["examples_with_errors"] == 3


@pytest.mark.parametrize("names", [False, True])
def test_chunks_keep_entities_whole_and_other_tags_in_step(names):
    row = tagged(200, names=names)
    row["pos_tags"] = [len(word) for word in row["tokens"]]
    _, rows = fix_rows([row], "chunk", **SMALL)
    assert [entity for own in rows for entity in entities_of(own)] == entities_of(row)
    assert all([value for own in rows for value in own[name]] == row[name] for name in row)


def test_numbers_in_alphabetical_order_keep_entities_whole():
    row = tagged(200, names=True)
    order = sorted(set(row["ner_tags"]))
    _, rows = fix_rows([row | {"ner_tags": list(map(order.index, row["ner_tags"]))}], "chunk", **SMALL)
    assert len(rows) > 9 and not any(order[own["ner_tags"][0]].startswith("I-") for own in rows)


def test_an_entity_longer_than_the_limit_is_set_aside():
    long = {"tokens": ["fog"] * 50, "ner_tags": ["B-LOC"] + ["I-LOC"] * 49}
    for strategy in ("chunk", "truncate"):
        result, _ = fix_rows([tagged(3, names=True), long], strategy, **SMALL)
        assert result.dropped == 1 and "entity" in result.changes["reason"][0]


def test_heads_of_words_stop_a_cut():
    rows = [row | {"head": list(range(len(row["tokens"])))} for row in (tagged(60), tagged(70))]
    with pytest.raises(audit.AuditError, match="--copy-column head"):
        fix_rows(rows, "chunk", **SMALL)


def test_the_sentence_beside_the_words_follows_a_cut():
    row = tagged(90)
    row["text"] = "  ".join(row["tokens"])
    _, rows = fix_rows([row], "chunk", **SMALL)
    assert len(rows) > 3 and all(own["text"] == "  ".join(own["tokens"]) for own in rows)
    assert shape_read(scan_rows([row], out="for-gpt2")) == "text"

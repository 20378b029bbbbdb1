"""Multiple choice and texts to compare, in which a row's texts compete."""

import pytest

from tests.helpers import (
    BERT,
    counts,
    encode,
    fix_rows,
    message,
    prose,
    rows_with,
    scan_rows,
)
from tests.shapes.tools import SMALL, errors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.mark.parametrize(
    "row",
    [
        {"sent1": "fog", "sent2": "it", "ending0": "lifts", "ending1": "stays all day", "label": 1},
        {"ctx": "fog", "endings": ["it lifts", "it stays all day"], "label": "1"},
        {"question": "fog", "choices": ["it lifts", "it stays all day"], "answer": "B"},
        {"question": "fog", "options": ["it lifts", "it stays all day"], "answer": "it lifts"},
        {"question": "fog", "choices": {"text": ["a", "it stays all day"], "label": ["1", "2"]}, "answerKey": "2"},
    ],
)
def test_the_longest_choice_counts(row):
    label = list(row)[-1]
    result = scan_rows([row, row | {label: 2 if row[label] == 1 else "3"}], model=BERT)
    assert result.examples["length"].to_list() == [len(encode(BERT, ("fog", "it stays all day")))] * 2
    assert errors(result) == {"label-out-of-range": [1]}


def test_choices_that_a_cut_makes_the_same():
    def row(context, alike, last=("rises", "falls", "falls")):
        return {"context": prose(context), "choices": [f"{'fog ' * alike}{word}" for word in last], "label": 0}

    rows = [row(60, 2), row(60, 18), row(2, 2, ("Falls", "falls"))]
    assert errors(scan_rows(rows, **SMALL)) == {"too-long": [0, 1], "pair-collapses": [1, 2]}
    _, fixed = fix_rows(rows, "truncate", side="left", **SMALL)
    assert [own["choices"] for own in fixed] == [own["choices"] for own in rows[:2]]


def test_each_text_of_a_triplet_is_encoded_alone():
    rows = [{"anchor": "fog " * 250, "positive": "reef " * 250, "negative": "tide " * size} for size in (254, 255)]
    result = scan_rows(rows, model=MINILM)
    assert result.examples["length"].to_list() == [256, 257] and errors(result) == {"too-long": [1]}
    named = scan_rows(rows, model=MINILM, column=["text=anchor", "text_pair=positive"], metadata="negative")
    assert named.ok and named.examples["length"].to_list() == [252, 252]


def test_an_embedding_model_reads_columns_by_their_order():
    rows = [{"id": "a1", "title": "fog", "body": "reef tide", "other": text} for text in ("boat", "Reef tide")]
    result = scan_rows(rows, model=MINILM)
    assert result.ok and counts(result) == {"positive-equals-negative": 1, "id-read-as-text": 1}
    assert "feed id as text" in message(result, "id-read-as-text")


def test_a_cross_encoder_joins_its_pair():
    rows = [{"sentence1": "fog fog", "sentence2": "reef reef reef", "score": 0.5}]
    assert scan_rows(rows, model=BERT).report["tokens"] == 5
    assert scan_rows(rows, model=BERT, num_labels=1).report["tokens"] == 8


def test_each_text_is_cut_alone():
    source = {"query": "fog", "pos": [prose(90)], "neg": [prose(90, 1), "reef", prose(50, 2)]}
    alike = {"query": "fog", "pos": [f"{prose(90)} yes"], "neg": [f"{prose(90)} no"]}
    assert rows_with(scan_rows([source, alike], **SMALL), "pair-collapses") == [1]
    result, [row] = fix_rows([source, alike], "truncate", **SMALL)
    assert (row["query"], row["neg"][1]) == ("fog", "reef") and "same as the positive" in result.changes["reason"][1]
    assert all(26 < len(encode(BERT, text)) <= 32 for text in (*row["pos"], *row["neg"][::2]))

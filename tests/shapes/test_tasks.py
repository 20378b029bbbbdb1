"""Tagging, spans, question answering, choices, embeddings, classes and judged chats."""

import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import (
    BERT,
    SMOL,
    T5,
    chat,
    counts,
    encode,
    fix_checked,
    fix_rows,
    message,
    prose,
    read_jsonl,
    rows_with,
    run,
    scan_rows,
    write_jsonl,
)
from tests.tasks import answers_of, entities_of, question, selected, spanned, tagged

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMALL = {"model": BERT, "max_length": 32}


def shape_read(result):
    return result.report["statistics"]["files"][0]["shape"]


def errors(result):
    """Made-up rows repeat, which is beside the point."""
    rules = counts(result).keys() - {"duplicate-example", "conflicting-labels"}
    return {rule: rows_with(result, rule) for rule in rules}


def write_csv(rows):
    with open("data.csv", "w", newline="") as stream:
        cells = ([json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()] for row in rows)
        csv.writer(stream).writerows([rows[0], *cells])
    return "data.csv"


def test_faults_of_words_and_tags():
    rows = [(["Oslo", "is"], [1, 0]), (["Oslo", "is"], [1]), (["Oslo"], [7]), (["a", "\a", "b"], [0, 0, 1]), ([], [])]
    result = scan_rows([{"tokens": words, "ner_tags": tags} for words, tags in rows], model=BERT, num_labels=3)
    expected = {"ragged-columns": [1], "label-out-of-range": [2], "word-without-token": [3], "empty-example": [4]}
    assert errors(result) == expected and result.report["examples_with_errors"] == 3


def test_more_tag_names_than_the_head_has_rows():
    rows = [tagged(40, seed, names=True) for seed in range(4)] + [{"tokens": ["Oslo"], "ner_tags": ["B-loc"]}]
    assert errors(scan_rows(rows, model=BERT, num_labels=5)) == {"label-out-of-range": [4]}
    assert scan_rows(rows, model=BERT, num_labels=6).ok


def test_keywords_are_not_tags():
    rows = [{"text": prose(30, n), "words": ["fog", "reef", "tide"], "tags": ["sea"]} for n in range(3)]
    assert shape_read(scan_rows(rows)) == "text"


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


SPAN_FORMS = {
    "objects": lambda spans: spans,
    "lists": lambda spans: [list(span.values()) for span in spans],
    "columns": lambda spans: {key: [span[key] for span in spans] for key in ("start", "end", "label")},
}


@pytest.mark.parametrize("form", SPAN_FORMS)
def test_spans_follow_a_cut_in_the_form_that_they_have(form):
    source = spanned(120)
    _, rows = fix_rows([source | {"entities": SPAN_FORMS[form](source["entities"])}], "chunk", **SMALL)
    origin = 0
    for row in rows:
        inside = [span for span in source["entities"] if origin <= span["start"] < origin + len(row["text"])]
        moved = [span | {"start": span["start"] - origin, "end": span["end"] - origin} for span in inside]
        assert row["entities"] == SPAN_FORMS[form](moved)
        origin += len(row["text"])
    assert len(rows) > 4 and origin == len(source["text"])


def test_misplaced_spans():
    spans = [{"start": 0, "end": 4, "text": "Oslo"}, {"start": 1, "end": 5, "text": "Oslo"}, {"start": 9, "end": 99}]
    result = scan_rows([{"text": "Oslo is cold.", "entities": [span]} for span in spans], model=BERT)
    assert errors(result) == {"misplaced-span": [1, 2]}
    assert result.examples["detail"][1].startswith("'slo ' stands at 1, not 'Oslo', which is at 0")


def test_spans_that_may_count_something_else_are_not_moved():
    text = f"harbour {prose(90)}"
    spans = [{"start": 2, "end": 4}, {"start": 0, "end": 7, "token_start": 0}, {"start": 0, "end": 7}]
    result, _ = fix_rows([{"text": text, "entities": [span]} for span in spans], "truncate", **SMALL)
    assert result.changes["action"].to_list() == ["dropped", "dropped", "truncated"]
    with pytest.raises(audit.AuditError, match="--copy-column entities"):
        fix_rows([spanned(90) | {"relations": [{"from": 0, "to": 1}]}], "chunk", **SMALL)


def test_faults_of_answers():
    moved, null = question(3, 3), question(3, 3)
    moved["context"] = " " + moved["context"]
    null["answers"]["answer_start"] = [None]
    result = scan_rows(
        [question(3, 3), moved, null, question(3, 60), question(60, 3), question(3, 3, answer="")], **SMALL
    )
    assert errors(result) == {"misplaced-span": [1, 2], "too-long": [3, 4], "answer-cut-off": [4]}


def test_stored_answer_positions():
    positions = [(1, 2), (0, 0), (None, None), (2, 1), (3, 40), (35, 36)]
    rows = [{"input_ids": [5] * 40, "start_positions": start, "end_positions": end} for start, end in positions]
    result = scan_rows(rows, **SMALL)
    assert (rows_with(result, "misplaced-span"), rows_with(result, "answer-cut-off")) == ([2, 3, 4], [5])


def test_truncation_keeps_a_window_around_the_answer():
    _, rows = fix_rows([question(*sizes) for sizes in ((0, 200), (100, 100), (200, 1))], "truncate", **SMALL)
    assert [answers_of(row) for row in rows] == [["St. Lisbon harbour"]] * 3
    assert 15 < rows[1]["answers"]["answer_start"][0] < len(rows[1]["context"]) - 35
    assert all(len(encode(BERT, (row["question"], row["context"]))) > 26 for row in rows)


def test_windows_without_the_answer_stay_only_where_the_split_has_such_rows():
    long = question(100, 100)
    _, [window] = fix_rows([long], "chunk", **SMALL)
    assert answers_of(window) == long["answers"]["text"]
    # The one unanswerable question lies in another file.
    write_jsonl("both/a.jsonl", [long | {"is_impossible": False}])
    write_jsonl("both/b.jsonl", [question(2, 2, answer="") | {"is_impossible": True}])
    fix_checked("both", "chunk", **SMALL)
    rows = read_jsonl("fixed/a.jsonl")
    assert "".join(row["context"] for row in rows) == long["context"]
    assert [answers_of(row) for row in rows if not row["is_impossible"]] == [long["answers"]["text"]]
    assert not any(answers_of(row) for row in rows if row["is_impossible"])


def test_answers_in_columns_of_their_own():
    row = question(100, 100)
    answers = row.pop("answers")
    source = write_csv([row | {"answer_text": answers["text"][0], "answer_start": answers["answer_start"][0]}])
    fix_checked(source, "truncate", **SMALL)
    [fixed] = csv.DictReader(Path("fixed/data.csv").read_text().splitlines(keepends=True))
    assert fixed["context"][int(fixed["answer_start"]) :].startswith(fixed["answer_text"])


def test_an_encoder_decoder_is_not_taken_to_extract():
    with pytest.raises(audit.AuditError, match="--column source="):
        scan_rows([question(9, 9)], model=T5)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("row", "meaning"), [(tagged(90), entities_of), (spanned(90), selected), (question(90, 90), answers_of)]
)
def test_annotations_follow_a_cut_in_other_formats(row, meaning, kind):
    pq.write_table(pa.Table.from_pylist([row]), "data.parquet")
    write_csv([row])
    fix_checked(f"data.{kind}", "chunk", **SMALL)
    if kind == "parquet":
        rows = pq.read_table("fixed/data.parquet").to_pylist()
    else:
        cells = csv.DictReader(Path("fixed/data.csv").read_text().splitlines(keepends=True))
        rows = [{key: v if isinstance(row[key], str) else json.loads(v) for key, v in own.items()} for own in cells]
    assert [item for own in rows for item in meaning(own)] == meaning(row)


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
    _, fixed = fix_rows(rows, "truncate", **SMALL)
    assert [own["choices"] for own in fixed] == [own["choices"] for own in rows[:2]]


def test_each_text_of_a_triplet_is_encoded_alone():
    rows = [{"anchor": "fog " * 250, "positive": "reef " * 250, "negative": "tide " * size} for size in (254, 255)]
    result = scan_rows(rows, model=MINILM)
    assert result.examples["length"].to_list() == [256, 257] and errors(result) == {"too-long": [1]}
    named = scan_rows(rows, model=MINILM, column=["text=anchor", "text_pair=positive"])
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


def test_more_names_than_the_head_has_rows():
    for name, labels in (("a", ["good", "bad", "Good "]), ("b", ["bad", "mixed", "mixed", "good"])):
        write_jsonl(f"data/{name}.jsonl", [{"text": f"{name} {n}", "label": label} for n, label in enumerate(labels)])
    result = audit.scan("data", model=BERT, num_labels=3)
    assert counts(result) == {"label-out-of-range": 1} and "'Good '" in result.report["offenders"][0]["detail"]
    assert audit.scan("data", model=BERT, num_labels=4).ok
    assert fix_checked("data", "drop", model=BERT, num_labels=3).dropped == 1


@pytest.mark.parametrize(
    ("labels", "head", "wrong"),
    [
        ([[0, 1, 0], [1, 1, 0], [1, 0]], None, [2]),
        ([[0.0, 1.0, 0.0], [1.0, 1.0, 0.0]], 4, [0, 1]),
        ([[0, 2], [1], [1, 3]], 3, [2]),
        ([["a", "b"], ["a", "b"], ["c"]], 2, [2]),
        ([0.5, 3.5, float("nan")], 1, [2]),
        (["0.5", "3.5", "4.5"], 2, []),
    ],
)
def test_lists_of_labels_and_scores(labels, head, wrong):
    rows = [{"text": f"text {n}", "labels": label} for n, label in enumerate(labels)]
    assert rows_with(scan_rows(rows, model=BERT, num_labels=head), "label-out-of-range") == wrong


def test_only_the_judged_answer_is_learnt():
    weightless = chat(2, 2)
    weightless[1]["weight"] = 0
    talks = [chat(2, 30, 2, 2), chat(2, 2, 2), weightless]
    result = scan_rows([{"messages": messages, "label": True} for messages in talks], model=SMOL)
    assert rows_with(result, "no-supervised-tokens") == [1, 2]
    assert result.examples["supervised_tokens"][0] == len(encode(SMOL, f"{talks[0][-1]['content']}<|im_end|>\n"))
    with pytest.raises(audit.AuditError, match="--emit ids"):
        audit.fix("data.jsonl", strategy="drop", model=SMOL, emit="ids", output="ids")


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        ({"tokens": ["Oslo", "is"], "ner_tags": ["B-LOC", "O"]}, "Oslo/⟦B-LOC⟧ is/⟦O⟧"),
        ({"text": "To Oslo.", "entities": [[3, 7, "LOC"]]}, "LOC, characters 3 to 7\nTo ⟦Oslo⟧."),
        (question(0, 1), "⟦st|.|lisbon|harbour⟧|"),
        ({"question": "a", "choices": ["b", "c"], "answer": 1}, "choice 1\n[CLS]|a|[SEP]|c|[SEP]|"),
        ({"query": "a", "pos": ["b"], "neg": ["c", "d"]}, "neg[1]\n[CLS]|d|[SEP]|"),
    ],
)
def test_show_speaks_in_the_terms_of_the_task(row, shown):
    write_jsonl("data.jsonl", [row])
    assert shown in run("show", "data.jsonl:0", "--model", BERT).stdout


def test_the_report_speaks_in_the_terms_of_the_task():
    wrong = question(3, 3) | {"context": "It is not where it was said to be, at all."}
    report = scan_rows([question(3, 3), wrong, question(3, 3, answer="")], model=BERT).report
    assert ["supervised", "St. Lisbon harbour"] in report["example"]["parts"]
    start = wrong["answers"]["answer_start"][0]
    assert report["offenders"][0]["excerpt"]["marked"] == wrong["context"][start : start + 18]
    assert report["statistics"]["classes"]["commonest"] == {"answerable": 2, "unanswerable": 1}
    assert "<code>unanswerable</code>" in Path("audit-report/report.html").read_text()


def test_labels_counted_from_one_are_named_as_such():
    result = scan_rows([{"text": f"story {n}", "label": 1 + n % 3} for n in range(7)], model=BERT, num_labels=3)
    assert "from 1 to 3, where 0 to 2" in message(result, "label-out-of-range")
    assert "1 (3), 2 (2), 3 (2)" in str(result)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_labels_are_remapped_only_when_asked(kind):
    rows = [{"text": prose(size, size), "label": label} for size, label in ((3, 1), (90, 2), (4, 3), (5, 0))]
    write_jsonl("data.jsonl", rows), write_csv(rows), pq.write_table(pa.Table.from_pylist(rows), "data.parquet")
    options = {"strategy": "truncate", "num_labels": 3, "overwrite": True, "output": "fixed"} | SMALL
    result = audit.fix(f"data.{kind}", remap_labels=["1=0", "2=1", "3=2"], **options)
    assert result.changes["action"].to_list() == ["relabelled", "truncated", "relabelled"]
    assert (result.kept, result.changed) == (1, 3) and result.changes["reason"][2] == "changed the label '3' to '2'"
    audit.fix("fixed", format="jsonl", **options | {"output": "rows"})
    assert [int(row["label"]) for row in read_jsonl("rows/data.jsonl")] == [0, 1, 2, 0]
    with pytest.raises(audit.AuditError, match="OLD=NEW"):
        audit.fix(f"data.{kind}", remap_labels="3", **options)


def test_a_stray_tag_is_remapped_in_every_chunk():
    row = tagged(90, names=True)
    write_jsonl("data.jsonl", [row | {"ner_tags": [tag.replace("B-LOC", "B-loc") for tag in row["ner_tags"]]}])
    run(
        "fix",
        "data.jsonl",
        "--strategy=chunk",
        f"--model={BERT}",
        "--max-length=32",
        "--remap-labels=B-loc=B-LOC",
        "--output=fixed",
    )
    assert [tag for own in read_jsonl("fixed/data.jsonl") for tag in own["ner_tags"]] == row["ner_tags"]


def test_the_sentence_beside_the_words_follows_a_cut():
    row = tagged(90)
    row["text"] = "  ".join(row["tokens"])
    _, rows = fix_rows([row], "chunk", **SMALL)
    assert len(rows) > 3 and all(own["text"] == "  ".join(own["tokens"]) for own in rows)
    assert shape_read(scan_rows([row], out="for-gpt2")) == "text"


def test_a_prompt_beside_choices_is_what_a_language_model_reads():
    assert (
        shape_read(scan_rows([{"prompt": "Fog?", "question": "Fog?", "choices": ["a", "b"], "answer": 1}])) == "prompt"
    )


def test_a_sound_judged_chat_has_no_finding():
    assert not scan_rows([{"messages": chat(2, 3, 4, 5), "label": False}], model=SMOL).findings

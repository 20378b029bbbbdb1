"""A fix keeps what a row means, or refuses."""

import csv
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import audit
from tests.helpers import BERT, GPT2, SMOL, T5, chat, fix_rows, prose, read_jsonl, run, write_jsonl


def annotated(seed, words=80):
    """A text with a name in it, and the name's place in characters and in words."""
    chance = random.Random(seed)
    pieces = prose(words + chance.randrange(20), seed).split()
    at = chance.randrange(1, len(pieces))
    pieces[at] = f"Lisbon{seed}"
    start = len(" ".join(pieces[:at])) + 1
    return " ".join(pieces), start, start + len(pieces[at]), at


# Each gives the columns that depend on the text.
TIES = {
    "named": lambda text, start, end, at: {"notes": [{"start": start, "end": end, "kind": "LOC"}]},
    "deep": lambda text, start, end, at: {"notes": {"v1": [{"value": {"beginOffset": start, "len": end - start}}]}},
    "triples": lambda text, start, end, at: {"notes": [[start, end, "LOC"]]},
    "unnamed": lambda text, start, end, at: {"notes": {"a": start, "b": end}},
    "pair": lambda text, start, end, at: {"notes": [start, end]},
    "quoted": lambda text, start, end, at: {"notes": {"says": [text[start:end]], "at": [start]}},
    "word-pairs": lambda text, start, end, at: {"notes": [{"p": at, "q": at + 1}]},
    "word-quoted": lambda text, start, end, at: {"notes": at, "name": text[start:end]},
    "alone": lambda text, start, end, at: {"notes": start},
    "spelt": lambda text, start, end, at: {"notes": f"{start}-{end}"},
    "spelt-list": lambda text, start, end, at: {"notes": f"0-1;{at}-{at + 1}"},
    "as-json": lambda text, start, end, at: {"notes": json.dumps([{"start": start, "end": end}])},
    "as-python": lambda text, start, end, at: {"notes": repr([(start, end, "LOC")])},
    "tags": lambda text, start, end, at: {"notes": [int(n == at) for n in range(len(text.split()))]},
    "weights": lambda text, start, end, at: {"notes": {"per": [0.5 + (n == at) for n in range(len(text.split()))]}},
    "tag-string": lambda text, start, end, at: {"notes": " ".join("OX"[n == at] for n in range(len(text.split())))},
    "characters": lambda text, start, end, at: {"notes": [start <= n < end for n in range(len(text))]},
    "pieces": lambda text, start, end, at: {"notes": [text[n : n + 7] for n in range(0, len(text), 7)]},
}


def metadata(seed):
    chance = random.Random(seed)
    return {
        "id": seed,
        "url": f"https://example.org/{seed}",
        "date": f"2024-01-{1 + seed % 28:02}",
        "quality_score": chance.random(),
        "tags": chance.sample(["sea", "fog", "boats", "tides"], chance.randint(1, 3)),
        "embedding": [chance.random() for _ in range(16)],
        "topic": "card_arrival_estimate",
        "size": [240, 320],
        "meta": {"year": 1990 + seed, "page": chance.randint(1, 40), "views": chance.randint(41, 300)},
    }


def fix(rows, strategy, **options):
    options = {"model": GPT2, "max_length": 32, "overwrite": True} | options
    return audit.fix(write_jsonl("data.jsonl", rows), strategy=strategy, output="fixed", **options)


def tied_rows(kind, seeds):
    return [{"text": found[0]} | TIES[kind](*found) for found in map(annotated, seeds)]


@pytest.mark.parametrize("kind", TIES)
def test_a_column_that_depends_on_the_text_stops_a_cut(kind):
    rows = tied_rows(kind, range(6))
    with pytest.raises(audit.AuditError, match=r"data.jsonl:0 .* notes.*--strategy drop.*--copy-column notes"):
        fix(rows, "chunk", metadata="notes")
    assert not Path("fixed").exists()
    fix(rows, "truncate", copy_column="notes", metadata="notes")
    assert [row["notes"] for row in read_jsonl("fixed/data.jsonl")] == [row["notes"] for row in rows]


def test_ties_are_seen_in_csv_and_parquet_too():
    rows = [{"text": text, "from_": start, "until": end} for text, start, end, _ in map(annotated, range(8))]
    pq.write_table(pa.Table.from_pylist(rows), "data.parquet")
    with open("data.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([rows[0], *(row.values() for row in rows)])
    for name in ("data.parquet", "data.csv"):
        done = run("fix", name, "--strategy", "truncate", "--model", GPT2, "--max-length", 32)
        assert done.returncode == 2 and "--copy-column from_" in done.stderr and not Path("data-fixed").exists()


def test_a_row_with_no_annotation_may_be_cut():
    text, start, end, _ = annotated(1, words=3)
    rows = [{"text": text, "notes": [[start, end, "LOC"]]}, {"text": prose(200), "notes": []}]
    assert fix(rows, "chunk", max_length=64).changed == 1


def test_positions_in_stored_ids_stop_a_cut():
    with pytest.raises(audit.AuditError, match="--copy-column answer_start"):
        fix([{"input_ids": [5] * 40, "answer_start": 3}], "chunk")


@pytest.mark.parametrize("count", [1, 2, 12])
def test_ordinary_metadata_is_repeated_with_no_flag(count):
    _, rows = fix_rows([{"text": prose(90, seed)} | metadata(seed) for seed in range(count)], "chunk", max_length=32)
    assert len(rows) > 2 * count and all(row == row | metadata(row["id"]) for row in rows)


IDS = {
    "id": lambda n: f"0-{n}",
    "doc_id": lambda n: f"{n * 7 % 5}:{n * 11 % 13 + 5}",
    "origin": lambda n: f"{n // 4}-{n + 3}",
    "source": lambda n: f"1-{n * 5 % 12 + 2}",
    "key": lambda n: f"{n * 5 % 12}-{n * 7 % 12 + 12}",
    "parent_ids": lambda n: [f"0-{n}", f"1-{n + 1}"],
    "qid": lambda n: [n * 5 % 12, n + 12],
    "span_id": lambda n: n,
    "age_range": lambda n: f"{n * 5 % 12}-{n + 18}",
    "page_start": lambda n: n + 1,
}


@pytest.mark.parametrize("long_rows", [1, 12])
def test_an_id_is_no_span(long_rows):
    ids = [{name: make(n) for name, make in IDS.items()} for n in range(12)]
    rows = [{"text": prose(90 if n >= 12 - long_rows else 9, n)} | own for n, own in enumerate(ids)]
    result = fix(rows, "chunk")
    assert (result.changed, result.dropped) == (long_rows, 0)
    assert all(row == row | ids[row["span_id"]] for row in read_jsonl("fixed/data.jsonl"))


@pytest.mark.parametrize("kind", ["named", "alone", "tags"])
def test_ties_past_the_opening_are_found_whatever_the_pieces(kind, monkeypatch):
    monkeypatch.setattr("audit.pipeline.ties._OPENING_LONG_ROWS", 10)
    rows = [{"text": prose(60, seed)} for seed in range(40)]
    rows[12::4] = tied_rows(kind, range(7))
    for size in (10**6, 300):
        monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total, size=size: size)
        scan = audit.scan(write_jsonl("data.jsonl", rows), model=GPT2, max_length=32)
        assert scan.report["strategies"]["chunk"]["obstacle"] is None
        changes = fix(rows, "chunk", workers=1).changes
        dropped = changes.filter(changes["action"] == "dropped")
        assert dropped["row"].to_list() == list(range(12, 40, 4)) and "notes" in dropped["reason"][0]


def test_a_scan_knows_what_a_fix_would_refuse_whatever_the_pieces(monkeypatch):
    rows = [{"text": prose(60, seed)} for seed in range(120)]
    rows[50::10] = tied_rows("alone", range(7))
    for size in (10**6, 300):
        monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total, size=size: size)
        report = audit.scan(write_jsonl("data.jsonl", rows), model=GPT2, max_length=32).report
        assert "notes" in report["strategies"]["chunk"]["obstacle"]
        with pytest.raises(audit.AuditError, match=r"data.jsonl:50 .*--copy-column notes"):
            fix(rows, "chunk", workers=1)


@pytest.mark.parametrize(("kind", "usual"), [("tags", [1, 2]), ("quoted", {"says": ["fog"], "at": [3]})])
def test_one_tied_row_is_not_outvoted(kind, usual):
    rows = [{"text": prose(60, seed), "notes": usual} for seed in range(60)] + tied_rows(kind, [1])
    changes = fix(rows, "chunk").changes
    assert changes.filter(changes["action"] == "dropped")["row"].to_list() == [60]


def test_a_list_of_objects_is_cut_with_its_text():
    rows = [{"a": [{"b": prose(9, n), "by": f"hand {n}"} for n in range(size)]} for size in (14, 20, 25)]
    result, fixed = fix_rows(rows, "truncate", max_length=32, column="text=a[*].b")
    assert result.changed == 3 and all(row["a"][:2] == rows[0]["a"][:2] for row in fixed)
    tagged = [{"a": [own | {"tags": ["O"] * 9} for own in row["a"]]} for row in rows]
    with pytest.raises(audit.AuditError, match="--copy-column a"):
        fix(tagged, "truncate", column="text=a[*].b")


def test_ordinary_metadata_does_not_judge_a_chat():
    rows = [{"messages": chat(*[9] * 6, seed=seed)} | metadata(seed) for seed in range(3)]
    result, fixed = fix_rows(rows, "chunk", model=SMOL, max_length=80)
    assert result.manifest["answers_lost"] == 0 and all(row == row | metadata(row["id"]) for row in fixed)


@given(
    kind=st.sampled_from(sorted(TIES)),
    seeds=st.sets(st.integers(0, 999), min_size=6, max_size=9),
    strategy=st.sampled_from(["truncate", "chunk", "drop"]),
    side=st.sampled_from(["right", "left", "middle"]),
    limit=st.integers(60, 130),
)
def test_annotations_still_select_the_same_text(kind, seeds, strategy, side, limit):
    found = [annotated(seed, words=10 + 90 * (index % 2)) for index, seed in enumerate(sorted(seeds))]
    rows = [{"id": index, "text": own[0]} | TIES[kind](*own) for index, own in enumerate(found)]
    try:
        fix(rows, strategy, side=side, max_length=limit, metadata="notes")
    except audit.AuditError as error:
        assert strategy != "drop" and "--copy-column" in str(error)
        return
    for row in read_jsonl("fixed/data.jsonl"):
        text, start, end, _ = found[row["id"]]
        at = row["text"].find(text[start:end])
        assert at >= 0 and row == row | TIES[kind](row["text"], at, at + end - start, len(row["text"][:at].split()))


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
@pytest.mark.parametrize("judgement", [{"reward": 0.2}, {"ok": False}, {"review": {"stars": 2}}, {"mark": "bad"}])
def test_a_judged_answer_stays_last_and_whole(strategy, judgement):
    sources = [chat(3, 3, 200, 9), chat(*[9] * 8), chat(3, 3, 3, 200)]
    rows = [{"messages": messages} | judgement for messages in sources]
    result, fixed = fix_rows(rows, strategy, model=SMOL, max_length=96, cut_answers=True)
    assert [row["messages"][-1] for row in fixed] == [messages[-1] for messages in sources[:2]]
    assert result.dropped == 1


def test_a_score_for_each_turn_stops_a_cut():
    rows = [{"messages": chat(*[20] * (2 * count)), "stars": [3] * count} for count in (2, 3)]
    with pytest.raises(audit.AuditError, match="stars has a value for each turn"):
        fix(rows, "chunk", model=SMOL, max_length=96)


def test_an_annotated_message_is_never_cut():
    messages = chat(200, 3, 3, 3)
    messages[0]["marks"] = [{"start": 900, "end": 904}]
    _, [row] = fix_rows([{"messages": messages}], "chunk", model=SMOL, max_length=96)
    assert row["messages"] == messages[2:]


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
@pytest.mark.parametrize("mark", [{"weight": 0}, {"train": False}])
def test_every_output_holds_an_answer_that_is_trained_on(strategy, mark):
    messages = chat(3, 3, 200, 3)
    messages[1] |= mark
    _, rows = fix_rows([{"messages": messages}], strategy, model=SMOL, max_length=96)
    assert [row["messages"][-1] for row in rows] == [messages[-1]]


RENDERINGS = {
    "chatml": "<|im_start|>{role}\n{content}<|im_end|>\n",
    "llama3": "<|start_header_id|>{role}<|end_header_id|>\n\n{content}<|eot_id|>",
    "zephyr": "<|{role}|>\n{content}</s>\n",
    "plain": "{Role}: {content}\n\n",
    "hashes": "### {Role}:\n{content}\n\n",
}


@pytest.mark.parametrize("form", RENDERINGS)
def test_a_rendered_chat_keeps_its_answers(form):
    def rendered(messages):
        return "".join(RENDERINGS[form].format(**message, Role=message["role"].title()) for message in messages)

    long_system, long_answer, many = chat(2, 2, system=prose(300)), chat(2, 300), chat(*[8] * 12, system="Be brief.")
    rows = [{"id": index, "text": rendered(own)} for index, own in enumerate([long_system, long_answer, many])]
    result, fixed = fix_rows(rows, "chunk", max_length=160)
    assert fixed[0]["text"].endswith(rendered(long_system[1:])) and result.dropped == 1
    chunks = [row["text"] for row in fixed if row["id"] == 2]
    assert len(chunks) > 1 and all(chunk.startswith(rendered(many[:1]).rstrip()) for chunk in chunks)
    for at in range(1, len(many), 2):
        assert sum(rendered(many[at : at + 2]).strip() in chunk for chunk in chunks) == 1


def test_a_written_question_keeps_its_answer():
    _, [row] = fix_rows([{"text": f"Question: {prose(200)}\nAnswer: Four."}], "chunk", max_length=48)
    assert row["text"].startswith("Question: ") and row["text"].endswith("\nAnswer: Four.")


def test_a_start_and_an_end_in_columns_of_any_name():
    rows = [{"text": text, "p": start, "q": end} for text, start, end, _ in map(annotated, range(2))]
    with pytest.raises(audit.AuditError, match="--copy-column p"):
        fix(rows, "chunk")


@pytest.mark.parametrize("cue", ["\nAssistant:", "\n\n### Response:\n", " TL;DR: ", "\nYour answer, in brief:", " ->"])
def test_a_prompt_keeps_its_closing_cue(cue):
    _, [row] = fix_rows([{"prompt": prose(200) + cue, "completion": " Yes."}], "truncate", max_length=48)
    _, [pair] = fix_rows([{"source": prose(200) + cue, "target": "Yes."}], "truncate", max_length=48, model=T5)
    assert pair["source"].endswith(cue)
    assert row["prompt"].endswith(cue) and row["prompt"].startswith(prose(200)[:40])


@pytest.mark.parametrize(
    "recording", [{"audio": "a.wav"}, {"path": "clips/a.mp3"}, {"clip": {"array": [0.5] * 9, "sampling_rate": 16000}}]
)
def test_a_transcript_is_never_cut_apart_from_its_recording(recording):
    result = fix([{"text": "Short."} | recording, {"text": prose(200)} | recording], "chunk")
    assert (result.kept, result.dropped) == (1, 1) and "recording" in result.changes["reason"][0]


@pytest.mark.parametrize("side", ["right", "left"])
def test_no_cut_starts_a_cell_with_a_formula(side):
    text = "".join(f"{prose(7, n)}.\n{'=+-@'[n % 4]}SUM(A{n}) " for n in range(12))
    with open("data.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([["text"], [text]])
    for limit in range(14, 24):
        strategy = "chunk" if side == "right" else "truncate"
        audit.fix("data.csv", strategy=strategy, side=side, model=GPT2, max_length=limit, output="out", overwrite=True)
        with open("out/data.csv", newline="") as stream:
            cells = [row["text"] for row in csv.DictReader(stream)]
        assert not any(cell.lstrip()[0] in "=+-@" for cell in cells)
        assert text.endswith("".join(cells))


def test_labels_counted_from_one_stop_a_fix():
    rows = [{"text": "a story", "label": 1 + n % 4} for n in range(8)]
    with pytest.raises(audit.AuditError, match=r"from 1 to 4, where 0 to 3 are needed.*--allow-loss"):
        fix(rows, "drop", model=BERT, num_labels=4)
    assert fix(rows, "drop", model=BERT, num_labels=4, allow_loss=True).dropped == 2


def test_a_whole_class_is_not_set_aside_unasked():
    rows = [{"text": "short", "label": "note"}] * 9 + [{"text": prose(99), "label": "essay"}] * 3
    with pytest.raises(audit.AuditError, match=r"Every row of the class essay.*truncate or chunk"):
        fix(rows, "drop", model=BERT)
    # Rows with no label are no class.
    assert fix([{"text": "a", "label": n % 3 - 1} for n in range(12)], "drop", model=BERT, num_labels=2).dropped == 4


def test_most_of_the_dataset_is_not_set_aside_unasked():
    rows = [{"input_ids": [1, 60_000 * (n > 4)]} for n in range(20)]
    with pytest.raises(audit.AuditError, match=r"15 of 20 rows \(75%\).*--vocab-size.*--allow-loss"):
        fix(rows, "drop")
    assert not Path("fixed").exists() and fix(rows, "drop", allow_loss=True).dropped == 15

"""A cut can make two rows the same. A fix that removes copies removes those too."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import GPT2, SMOL, chat, counts, prose, read_jsonl, write_jsonl

RULES = ["duplicate-example", "split-overlap"]
OPENING = prose(200, 1)


def fixed(model=GPT2, output="fixed", drop_rule=RULES, **options):
    shared = {"model": model, "max_length": 64, "out": None}
    result = audit.fix("data", output=output, drop_rule=drop_rule, allow_loss=True, **shared, **options)
    after = audit.scan(output, **shared)
    assert not counts(after).keys() & set(drop_rule) and after.report["examples"] == result.manifest["output_rows"]
    assert result.kept + result.changed + result.dropped == result.manifest["rows"]
    return result, counts(after)


def texts(path, *own):
    write_jsonl(path, [{"text": text} for text in own])


def test_the_first_of_the_rows_that_a_cut_makes_alike_stays():
    texts("data/train.jsonl", f"{OPENING} One.", prose(9), f"{OPENING} Two.", prose(200, 2))
    assert fixed(strategy="truncate", output="all", drop_rule=["split-overlap"])[1]["duplicate-example"] == 1
    result, _ = fixed(strategy="truncate")
    aside = result.changes.filter(action="dropped")
    assert aside.select("row", "reason").rows() == [(2, "duplicate-example after the cut")]
    assert read_jsonl("fixed/.audit/dropped/train.jsonl") == [{"text": f"{OPENING} Two."}]


def test_a_sound_training_file_loses_the_row_that_a_test_row_is_cut_to():
    texts("data/test.jsonl", OPENING, prose(8, 3), prose(8, 4))
    fixed(strategy="truncate", output="cut")
    texts("data/train.jsonl", prose(9), read_jsonl("cut/test.jsonl")[0]["text"])
    fixed(strategy="truncate")
    assert (read_jsonl("fixed/train.jsonl"), len(read_jsonl("fixed/test.jsonl"))) == ([{"text": prose(9)}], 3)


def test_a_row_loses_only_the_chunks_that_another_has():
    texts("data/train.jsonl", *(f"{OPENING} {prose(99, seed)}" for seed in (2, 3)))
    result, _ = fixed(strategy="chunk")
    first, second = result.changes["output_rows"].list.len()
    assert 0 < second < first and "left out" in result.changes["reason"][1]
    assert read_jsonl("fixed/train.jsonl")[-1]["text"].endswith(prose(99, 3)[-9:])


@pytest.mark.parametrize("trainer", [None, "trl"])
def test_turns_that_lose_what_told_them_apart(trainer):
    rows = [{"messages": chat(25, 5, seed=seed) + chat(12, 5, seed=9), "id": seed} for seed in range(3)]
    write_jsonl("data/README.md", [])
    pq.write_table(pa.Table.from_pylist(rows), "data/train.parquet")
    shared = {"model": SMOL, "max_length": 96, "out": None, "trainer": trainer}
    result = audit.fix("data", output="fixed", split_turns=True, drop_rule=RULES, **shared)
    assert result.manifest["output_rows"] == 4 and "duplicate-example" not in counts(audit.scan("fixed", **shared))


def labelled(*rows):
    write_jsonl("data/train.jsonl", [{"text": text, "label": label} for text, label in rows])


def test_rows_whose_labels_conflict_only_after_a_cut_are_set_aside():
    labelled((f"{OPENING} Good.", 1), (prose(9), 0), (f"{OPENING} Bad.", 0), (prose(200, 2), 1))
    assert fixed(strategy="truncate", output="all", drop_rule=["split-overlap"])[1]["conflicting-labels"] == 2
    result, _ = fixed(strategy="truncate", drop_rule=["conflicting-labels"])
    assert result.changes.filter(action="dropped")["row"].to_list() == [0, 2]


@pytest.mark.parametrize("text", [prose(9), OPENING], ids=["whole", "cut"])
@pytest.mark.parametrize(("pairs", "kept"), [(["2=1"], [1, 1, 0]), (["1=0", "2=1"], [0])])
def test_labels_conflict_as_they_are_once_renamed(text, pairs, kept):
    labelled((text + " Good." * (text == OPENING), 1), (text, 2), (prose(9, 5), 0))
    fixed(strategy="truncate", drop_rule=["conflicting-labels"], remap_labels=pairs)
    assert [row["label"] for row in read_jsonl("fixed/train.jsonl")] == kept


def test_the_answers_of_a_removed_copy_are_not_lost():
    short, long = chat(5, 5, seed=1), chat(5, 200, seed=2)
    write_jsonl("data/train.jsonl", [{"messages": own} for own in (short, short, long, short)])
    result, _ = fixed(SMOL, strategy="drop")
    assert (result.dropped, result.manifest["answers_lost"]) == (3, 1)


def test_an_answer_that_only_its_cut_makes_a_copy_is_lost():
    asked = {"role": "user", "content": "Why?"}
    chats = [[asked, {"role": "assistant", "content": f"{OPENING} {end}"}] for end in ("Fog.", "Rain.")]
    write_jsonl("data/train.jsonl", [{"messages": own} for own in chats])
    result, _ = fixed(SMOL, strategy="truncate", cut_answers=True)
    assert (result.dropped, result.manifest["answers_lost"]) == (1, 2)

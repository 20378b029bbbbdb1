from itertools import accumulate, pairwise

import pytest
import regex

import audit
from tests.helpers import BERT, GPT2, ROBERTA, T5, XLMR, encode, fix_rows, prose, write_jsonl

MODELS = [GPT2, BERT, XLMR]
TEXTS = {
    "prose": prose(3000),
    "chinese": "灯塔的守护人每天记录潮水，也记录经过的船。" * 120,
    "emoji": "👩‍👩‍👧‍👦 🇳🇴🇳🇿e\u0301 ok👍🏽" * 150,
    "code": "def f(x):\n        return {x: [1,   2]}\r\n\r\n" * 150,
    "unbroken": "ab12-" * 900,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", TEXTS)
def test_chunks_fit_rejoin_and_fill(model, kind):
    text = TEXTS[kind]
    _, rows = fix_rows([{"id": 7, "text": text}], "chunk", model=model, max_length=128)
    chunks = [row["text"] for row in rows]
    sizes = [len(encode(model, chunk)) for chunk in chunks]
    assert "".join(chunks) == text and {row["id"] for row in rows} == {7}
    assert max(sizes) <= 128 and min(sizes) >= 8
    assert sum(sizes[:-1]) / len(sizes[:-1]) >= 0.9 * 128
    assert set(accumulate(map(len, chunks))) <= {found.end() for found in regex.finditer(r"\X", text)}


@pytest.mark.parametrize("model", MODELS)
def test_one_token_too_many_leaves_no_sliver(model):
    text = "the " * (128 - len(encode(model, ""))) + "end"
    _, rows = fix_rows([{"text": text}], "chunk", model=model, max_length=128)
    first, last = (len(encode(model, row["text"])) for row in rows)
    assert first >= 116 and last >= 10


@pytest.mark.parametrize(
    ("near", "ending"), [(".\n\nthe. the the", ".\n\n"), (". the the the", "."), (" the the", "the")]
)
def test_the_best_boundary_wins(near, ending):
    _, rows = fix_rows([{"text": "the" + " the" * 91 + near + " northernmost" * 99}], "truncate", max_length=100)
    assert rows[0]["text"].removesuffix(" northernmost" * rows[0]["text"].count("most")).endswith(ending)


@pytest.mark.parametrize("model", MODELS)
def test_truncation_from_either_side(model):
    text = prose(900)
    for side, keeps in (("right", text.startswith), ("left", text.endswith)):
        _, rows = fix_rows([{"text": text}], "truncate", model=model, max_length=100, side=side)
        assert keeps(rows[0]["text"]) and 88 <= len(encode(model, rows[0]["text"])) <= 100
        assert set(regex.findall(r"\w+", rows[0]["text"])) <= set(regex.findall(r"\w+", text))


@pytest.mark.parametrize("model", MODELS)
def test_overlap_and_the_change_log(model):
    text = prose(900)
    result, rows = fix_rows(
        [{"text": "short"}, {"text": None}, {"text": text}], "chunk", model=model, max_length=64, overlap=16
    )
    dropped, change = result.changes.to_dicts()
    assert (dropped["row"], dropped["action"], dropped["reason"]) == (1, "dropped", "empty-example")
    assert (change["file"], change["row"], change["line"]) == ("data.jsonl", 2, 3)
    assert change["output_rows"] == list(range(1, len(rows)))
    spans = [(span["start"], span["stop"]) for span in change["spans"]]
    assert [text[start:stop] for start, stop in spans] == [row["text"] for row in rows[1:]]
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    for (_, stop), (start, _) in pairwise(spans):
        assert 8 <= len(encode(model, text[start:stop], False)) <= 17


def test_chunks_leave_room_for_eos():
    _, rows = fix_rows([{"text": " a" * 100}], "chunk", max_length=10, add_eos=True)
    assert max(len(encode(GPT2, row["text"])) for row in rows) == 9


def test_a_grapheme_longer_than_the_limit_is_set_aside():
    for strategy in ("chunk", "truncate"):
        result, rows = fix_rows([{"text": "ok"}, {"text": "e" + "\u0301" * 99}], strategy, max_length=16)
        assert (result.dropped, rows) == (1, [{"text": "ok"}])


def test_characters_without_tokens_are_not_lost():
    text = prose(40) + "\x01" * 400 + " " * 300 + prose(40) + "\x01" * 500
    _, rows = fix_rows([{"text": text}], "chunk", model=BERT, max_length=24)
    assert "".join(row["text"] for row in rows) == text


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
def test_the_prompt_gives_way_to_the_answer(strategy):
    answer = " " + prose(30)
    rows = [{"prompt": prose(300), "completion": answer}, {"prompt": "Why?", "completion": prose(300)}]
    result, fixed = fix_rows(rows, strategy, max_length=64)
    assert len(fixed) == 1 and fixed[0]["completion"] == answer and len(fixed[0]["prompt"]) < len(rows[0]["prompt"])
    assert "answer alone" in result.changes["reason"][1]
    assert ("cannot be chunked" in str(result)) == (strategy == "chunk")
    _, cut = fix_rows(rows, strategy, max_length=64, cut_answers=True)
    assert cut[0] == fixed[0] and cut[1]["prompt"] == "Why?" and rows[1]["completion"].startswith(cut[1]["completion"])


def test_alpaca_and_templates_lose_their_longest_field():
    _, [row] = fix_rows(
        [{"instruction": "Sum this up.", "input": prose(300), "output": "Fog."}], "truncate", max_length=50
    )
    assert (row["instruction"], row["output"]) == ("Sum this up.", "Fog.")
    _, [row] = fix_rows([{"q": prose(300), "a": "Fog."}], "truncate", max_length=50, template="Q: {q}\nA: {a}")
    assert row["a"] == "Fog." and 40 < len(encode(GPT2, f"Q: {row['q']}\nA: Fog.<|endoftext|>")) <= 50


def test_both_sides_of_a_pair_keep_the_same_prompt():
    prompt = prose(300)
    _, [row] = fix_rows(
        [{"prompt": prompt, "chosen": " yes", "rejected": " no, never"}], "truncate", max_length=50, side="left"
    )
    assert prompt.endswith(row["prompt"]) and (row["chosen"], row["rejected"]) == (" yes", " no, never")
    _, [row] = fix_rows([{"chosen": prompt + " yes", "rejected": prompt + " yet no"}], "truncate", max_length=50)
    assert row["chosen"].removesuffix(" yes") == row["rejected"].removesuffix(" yet no") != row["chosen"]


def test_a_cut_never_makes_a_pair_equal():
    rows = [
        {"prompt": "Q", "chosen": " a", "rejected": " b"},
        {"prompt": "Q", "chosen": " a" * 90 + " b", "rejected": " a" * 91},
    ]
    result, _ = fix_rows(rows, "truncate", max_length=20, cut_answers=True)
    assert result.changes["reason"].to_list() == ["pair-collapses after the cut"]


def test_the_source_is_cut_and_the_target_is_not():
    rows = [{"source": prose(200), "target": "fog"}, {"source": "fog", "target": prose(200)}]
    options = {"model": T5, "max_length": 40, "max_target_length": 20}
    result, fixed = fix_rows(rows, "truncate", **options)
    assert (result.changed, result.dropped, fixed[0]["target"]) == (1, 1, "fog")
    _, fixed = fix_rows(rows, "truncate", cut_answers=True, **options)
    assert fixed[1]["source"] == "fog" and 15 <= len(encode(T5, fixed[1]["target"])) <= 20


def test_classification():
    pair = {"premise": prose(200), "hypothesis": "It is foggy.", "label": 2}
    _, [row] = fix_rows([pair], "truncate", model=BERT, max_length=40)
    assert row["hypothesis"] == pair["hypothesis"]
    _, rows = fix_rows([pair], "chunk", model=BERT, max_length=40)
    assert "".join(row["premise"] for row in rows) == pair["premise"] and {row["label"] for row in rows} == {2}
    _, [row] = fix_rows([pair | {"hypothesis": prose(150)}], "truncate", model=BERT, max_length=60)
    assert abs(len(encode(BERT, row["premise"])) - len(encode(BERT, row["hypothesis"]))) < 6


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({"strategy": "drop"}, "No row of the dataset would be left .1 row: too-long"),
        ({"strategy": "chunk", "overlap": 16}, "--overlap 16 leaves no room"),
        ({"strategy": "truncate", "overlap": 2}, "only to --strategy chunk"),
        ({}, "--strategy"),
    ],
)
def test_refusals_leave_nothing_behind(options, refusal, tmp_path):
    with pytest.raises(audit.AuditError, match=refusal):
        audit.fix(write_jsonl("data.jsonl", [{"text": prose(99)}]), model=GPT2, max_length=16, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["data.jsonl"]


@pytest.mark.parametrize(
    ("side", "text"), [("right", "\n" * 400 + prose(99)), ("left", prose(99) + "\n" * 400)], ids=["right", "left"]
)
def test_truncation_keeps_words_and_not_only_whitespace(side, text):
    _, [row] = fix_rows([{"text": text}], "truncate", max_length=32, side=side)
    assert row["text"] in text and len(row["text"].split()) > 15


@pytest.mark.parametrize("model", MODELS)
def test_a_long_run_of_invisible_characters(model):
    text = "hello " + "\u200b" * 3000 + prose(99)
    _, rows = fix_rows([{"text": text}], "chunk", model=model, max_length=32)
    assert "".join(row["text"] for row in rows) == text


def test_a_shared_cue_stays_whole():
    start = f"Human: {prose(99)}\n\nAssistant:"
    _, [row] = fix_rows([{"chosen": f"{start} Yes.", "rejected": f"{start} No."}], "truncate", max_length=40)
    assert row["chosen"].endswith("\n\nAssistant: Yes.")


@pytest.mark.parametrize("after", ["\r\n" * 6, "\r\n" * 40 + " and the fog"], ids=["at the end", "in the middle"])
def test_blank_lines_that_fill_a_chunk_do_not_cost_a_question_its_row(after):
    answers = {"text": ["Oslo"], "answer_start": [3]}
    row = {"question": "Where?", "context": f"in Oslo{after}\r\n", "answers": answers}
    result, [chunk] = fix_rows([row], "chunk", model=ROBERTA, max_length=20)
    assert chunk["context"].strip() == "in Oslo" and chunk["answers"] == answers
    assert "with nothing to learn" in result.changes["reason"][0]

"""The three promises, over generated shapes, strategies and limits, against an independent count of tokens."""

import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import audit
from tests.helpers import BERT, GPT2, SMOL, T5, encode, fix_checked, read_jsonl, smol_length, write_jsonl

EOS = "<|endoftext|>"
atoms = st.sampled_from(
    [
        "the",
        " tide",
        " turned",
        ". ",
        "\n",
        "\n\n",
        "\r\n",
        "   ",
        "灯塔",
        "。",
        "👩‍👧",
        "e\u0301",
        "1234",
        "a-b_c",
        '"',
        "\\",
        "\u2028",
        "\n\nHuman: why",
        "\n\nAssistant: so",
    ]
)
words = st.lists(st.tuples(atoms, st.integers(1, 9)), min_size=1, max_size=25).map(
    lambda runs: "".join(atom * times for atom, times in runs)
)
cells = st.one_of(words, words, words, words, words, st.sampled_from(["", None]))
exchanges = st.lists(st.tuples(words, words), min_size=1, max_size=4).map(
    lambda pairs: [
        {"role": role, "content": text[:120]}
        for pair in pairs
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
)
stored = st.lists(st.tuples(st.integers(0, 50300), st.booleans()), max_size=150).map(
    lambda pairs: {"input_ids": [i for i, _ in pairs], "labels": [i if learned else -100 for i, learned in pairs]}
)


def record(**fields):
    return st.fixed_dictionaries(fields)


# The model, a row that always fits, generated rows, and the length by hand.
SHAPES = {
    "text": (GPT2, {"text": "a"}, record(text=cells), lambda r: len(encode(GPT2, r["text"]))),
    "wordpiece": (BERT, {"text": "a"}, record(text=cells), lambda r: len(encode(BERT, r["text"]))),
    "unigram": (T5, {"text": "a"}, record(text=cells), lambda r: len(encode(T5, r["text"]))),
    "pair": (
        BERT,
        {"premise": "a", "hypothesis": "b", "label": 0},
        record(premise=cells, hypothesis=cells, label=st.integers(0, 2)),
        lambda r: len(encode(BERT, (r["premise"], r["hypothesis"]))),
    ),
    "completion": (
        GPT2,
        {"prompt": "a", "completion": " b"},
        record(prompt=cells, completion=cells),
        lambda r: len(encode(GPT2, r["prompt"] + r["completion"] + EOS)),
    ),
    "preference": (
        GPT2,
        {"prompt": "a", "chosen": " b", "rejected": " c"},
        record(prompt=cells, chosen=cells, rejected=cells),
        lambda r: max(len(encode(GPT2, r["prompt"] + r[side] + EOS)) for side in ("chosen", "rejected")),
    ),
    "implicit": (
        GPT2,
        {"chosen": "a b", "rejected": "a c"},
        st.tuples(words, words, words).map(lambda t: {"chosen": t[0] + t[1][:30], "rejected": t[0] + t[2][:30]}),
        lambda r: max(len(encode(GPT2, r[side] + EOS)) for side in ("chosen", "rejected")),
    ),
    "seq2seq": (
        T5,
        {"source": "a", "target": "b"},
        record(source=cells, target=cells),
        lambda r: len(encode(T5, r["source"])),
    ),
    "chat": (
        SMOL,
        {"messages": [{"role": role, "content": "a"} for role in ("system", "user", "assistant")]},
        record(messages=exchanges),
        lambda r: smol_length(r["messages"]),
    ),
    "ids": (GPT2, {"input_ids": [1, 2], "labels": [1, 2]}, stored, lambda r: len(r["input_ids"])),
}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("shape", SHAPES)


@given(
    choices=st.data(),
    strategy=st.sampled_from(["truncate", "chunk", "chunk", "drop"]),
    limit=st.integers(20, 140),
    side=st.sampled_from(["right", "left"]),
    overlap=st.sampled_from([0, 0, 3, 12]),
    cut_answers=st.booleans(),
)
def test_the_promises(shape, choices, strategy, limit, side, overlap, cut_answers):
    model, anchor, generated, length_of = SHAPES[shape]
    rows = [anchor, *choices.draw(st.lists(generated, min_size=1, max_size=6))]
    source = write_jsonl("data.jsonl", rows).read_bytes()
    options = {"model": model, "max_length": limit, "max_target_length": limit}
    overlap *= strategy == "chunk"

    table = audit.scan("data.jsonl", out=None, **options).examples
    for row, measured in zip(rows, table["length"], strict=True):
        assert None in row.values() or measured == length_of(row)

    result = fix_checked("data.jsonl", strategy, side=side, overlap=overlap, cut_answers=cut_answers, **options)
    fixed = read_jsonl("fixed/data.jsonl")
    assert max(map(length_of, fixed)) <= limit

    assert Path("data.jsonl").read_bytes() == source
    changes = {change["row"]: change for change in result.changes.to_dicts()}
    replaced = {index for change in changes.values() for index in change["output_rows"]}
    untouched = [row for index, row in enumerate(fixed) if index not in replaced]
    assert untouched == [row for index, row in enumerate(rows) if index not in changes]
    aside = [rows[index] for index, change in changes.items() if change["action"] == "dropped"]
    assert aside == (read_jsonl("fixed/.audit/dropped/data.jsonl") if aside else [])
    for index, change in changes.items():
        outputs = [fixed[number] for number in change["output_rows"]]
        if "text" in anchor and strategy != "drop" and "empty-example" not in table["findings"][index]:
            assert outputs, change["reason"]
            assert strategy != "chunk" or overlap or "".join(row["text"] for row in outputs) == rows[index]["text"]
        for answer in anchor.keys() & {"completion", "target"} if not cut_answers else ():
            assert all(json.dumps(row[answer]) == json.dumps(rows[index][answer]) for row in outputs)

"""For every shape: generated rows, their length counted by hand, and what a repair must keep of them."""

from collections.abc import Callable
from typing import NamedTuple

from hypothesis import strategies as st

from tests.helpers import BERT, GPT2, ROBERTA, SMOL, T5, encode, smol_length
from tests.media_files import WHISPER
from tests.tasks import answers_of, entities_of, question, selected, spanned, tagged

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
# With an answer in it, a text is a rendered chat, which is repaired as one and has tests of its own.
prose_cells = cells.map(lambda text: text and text.replace("Assistant:", "Assistant"))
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


class Fix(NamedTuple):
    is_lossless: bool  # chunks with no overlap
    cut_answers: bool


class Case(NamedTuple):
    shape: str
    model: str
    anchor: dict  # a row that always fits
    rows: st.SearchStrategy
    length: Callable[[dict], int]
    check_meaning: Callable[[dict, list[dict], Fix], None]  # given a row, and those that replace it


def parts_of(*cut, answers=()):
    """The columns in `cut` may lose their ends, the answers too if that was asked for, and the rest stay."""

    def check(row, outputs, fix):
        for output in outputs:
            for name, value in row.items():
                may_be_cut = name in cut or (fix.cut_answers and name in answers)
                assert _is_part(output[name], value) if may_be_cut else output[name] == value
        if fix.is_lossless and cut == ("text",):
            assert "".join(output["text"] for output in outputs) == row["text"]

    return check


def _is_part(part, whole):
    if isinstance(whole, list):
        return len(part) == len(whole) and all(map(_is_part, part, whole))
    remaining = iter(whole)
    return all(character in remaining for character in part)


def keeps_whole(items_of):
    def check(row, outputs, fix):
        kept = [item for output in outputs for item in items_of(output)]
        assert kept == items_of(row) if fix.is_lossless else set(kept) <= set(items_of(row))

    return check


def keeps_the_answer(row, outputs, fix):
    assert all(answers_of(output) == output["answers"]["text"] for output in outputs)
    assert {text for output in outputs for text in answers_of(output)} == set(row["answers"]["text"])
    assert all(output["question"] == row["question"] and output["context"] in row["context"] for output in outputs)


def keeps_answers(row, outputs, fix):
    answers = [turn["content"] for turn in row["messages"] if turn["role"] == "assistant"]
    for output in outputs:
        assert output["messages"][-1]["role"] == "assistant"
        for turn in (turn["content"] for turn in output["messages"] if turn["role"] == "assistant"):
            assert any(turn in answer for answer in answers) if fix.cut_answers else turn in answers


def keeps_the_judged_answer(row, outputs, fix):
    [output] = outputs
    assert output["messages"][-1] == row["messages"][-1] and output | {"messages": row["messages"]} == row


def keeps_the_difference(row, outputs, fix):
    [output] = outputs
    assert output["chosen"] != output["rejected"]
    assert fix.cut_answers or all(output[side][-1] == row[side][-1] for side in row)


def keeps_labels_on_their_ids(row, outputs, fix):
    pairs = set(zip(row["input_ids"], row["labels"], strict=True))
    assert all(set(zip(output["input_ids"], output["labels"], strict=True)) <= pairs for output in outputs)


def _with_answer_in(before, answer, after):
    answers = {"text": [answer], "answer_start": [len(before)]}
    return {"id": "q", "question": "Where?", "context": before + answer + after, "answers": answers}


def _text_case(model):
    return Case(
        "text",
        model,
        {"text": "a"},
        record(text=prose_cells),
        lambda r: len(encode(model, r["text"])),
        parts_of("text"),
    )


def _tagging_case(model, space, names):
    rows = st.builds(tagged, sizes, seeds, st.just(names))
    length = lambda r: 2 + sum(len(encode(model, space + word, False)) for word in r["tokens"])  # noqa: E731
    anchor = {"tokens": ["a"], "ner_tags": ["O" if names else 0]}
    return Case("tagging", model, anchor, rows, length, keeps_whole(entities_of))


def _question_case(model):
    rows = st.one_of(
        st.builds(question, sizes, sizes, seeds, st.sampled_from(["St. Lisbon harbour", "灯塔", ""])),
        st.builds(_with_answer_in, words, st.sampled_from(["Oslo", "a. b", "1990"]), words),
    )
    length = lambda r: len(encode(model, (r["question"], r["context"])))  # noqa: E731
    return Case("qa", model, question(1, 1), rows, length, keeps_the_answer)


def _completion_length(row):
    return len(encode(GPT2, row["prompt"] + row["completion"] + EOS))


def _chat_case(shape, check, **judgement):
    anchor = {"messages": [{"role": role, "content": "a"} for role in ("system", "user", "assistant")]} | judgement
    rows = record(messages=exchanges, **{name: st.just(value) for name, value in judgement.items()})
    return Case(shape, SMOL, anchor, rows, lambda r: smol_length(r["messages"]), check)


sizes, seeds = st.integers(1, 120), st.integers(0, 999)
CASES = {
    "text": _text_case(GPT2),
    "wordpiece": _text_case(BERT),
    "unigram": _text_case(T5),
    "pair": Case(
        "classification",
        BERT,
        {"premise": "a", "hypothesis": "b", "label": 0},
        record(premise=cells, hypothesis=cells, label=st.integers(0, 2)),
        lambda r: len(encode(BERT, (r["premise"], r["hypothesis"]))),
        parts_of("premise", "hypothesis"),
    ),
    "prompt": Case(
        "prompt",
        GPT2,
        {"prompt": "a"},
        record(prompt=cells),
        lambda r: len(encode(GPT2, r["prompt"])),
        parts_of("prompt"),
    ),
    "completion": Case(
        "completion",
        GPT2,
        {"prompt": "a", "completion": " b"},
        record(prompt=cells, completion=cells),
        _completion_length,
        parts_of("prompt", answers=["completion"]),
    ),
    "kto": Case(
        "kto",
        GPT2,
        {"prompt": "a", "completion": " b", "label": True},
        record(prompt=cells, completion=cells, label=st.booleans()),
        _completion_length,
        parts_of("prompt", answers=["completion"]),
    ),
    "preference": Case(
        "preference",
        GPT2,
        {"prompt": "a", "chosen": " b", "rejected": " c"},
        record(prompt=cells, chosen=cells, rejected=cells),
        lambda r: max(len(encode(GPT2, r["prompt"] + r[side] + EOS)) for side in ("chosen", "rejected")),
        parts_of("prompt", answers=["chosen", "rejected"]),
    ),
    "implicit": Case(
        "preference",
        GPT2,
        {"chosen": "a b", "rejected": "a c"},
        st.tuples(words, words, words).map(lambda t: {"chosen": t[0] + t[1][:30], "rejected": t[0] + t[2][:30]}),
        lambda r: max(len(encode(GPT2, r[side] + EOS)) for side in ("chosen", "rejected")),
        keeps_the_difference,
    ),
    "seq2seq": Case(
        "seq2seq",
        T5,
        {"source": "a", "target": "b"},
        record(source=cells, target=cells),
        lambda r: len(encode(T5, r["source"])),
        parts_of("source", answers=["target"]),
    ),
    "chat": _chat_case("chat", keeps_answers),
    "kto-chat": _chat_case("kto-chat", keeps_the_judged_answer, label=False),
    "reward-chat": _chat_case("reward-chat", keeps_the_judged_answer, reward=0.5),
    "speech": Case(
        "speech",
        WHISPER,
        {"audio": "clips/a.wav", "sentence": "a"},
        record(audio=st.just("clips/a.wav"), sentence=cells),
        lambda r: len(encode(WHISPER, r["sentence"])),
        parts_of(),
    ),
    "ids": Case(
        "tokens",
        GPT2,
        {"input_ids": [1, 2], "labels": [1, 2]},
        stored,
        lambda r: len(r["input_ids"]),
        keeps_labels_on_their_ids,
    ),
    "tag-numbers": _tagging_case(BERT, "", names=False),
    "tag-names": _tagging_case(ROBERTA, " ", names=True),
    "spans": Case(
        "spans",
        BERT,
        {"text": "Oslo", "entities": [{"start": 0, "end": 4, "label": "LOC"}]},
        st.builds(spanned, sizes, seeds),
        lambda r: len(encode(BERT, r["text"])),
        keeps_whole(selected),
    ),
    "qa": _question_case(BERT),
    "qa-bytes": _question_case(ROBERTA),
    "choices": Case(
        "choices",
        BERT,
        {"context": "a", "choices": ["b", "c"], "label": 0},
        record(context=cells, choices=st.lists(words.map(lambda text: text[:20]), min_size=2), label=st.integers(0, 2)),
        lambda r: max(len(encode(BERT, (r["context"], choice))) for choice in r["choices"]),
        parts_of("context"),
    ),
    "triplets": Case(
        "embedding",
        BERT,
        {"anchor": "a", "positive": "b", "negatives": ["c"]},
        record(anchor=cells, positive=cells, negatives=st.lists(words, max_size=3)),
        lambda r: max(len(encode(BERT, text)) for text in (r["anchor"], r["positive"], *r["negatives"])),
        parts_of("anchor", "positive", "negatives"),
    ),
}

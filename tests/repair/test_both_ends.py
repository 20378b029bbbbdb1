"""A cut keeps the question: a long prompt loses its middle."""

import random
from pathlib import Path

import pytest
import regex

import audit
from tests.helpers import BERT, GPT2, SMOL, T5, chat, fix_rows, prose, read_jsonl, write_jsonl

OPENING, QUESTION = "Read the log below.", "Where did the keeper leave the lantern?"
LONG = f"{OPENING} {prose(400)}. {QUESTION}"


def said(role, content):
    return {"role": role, "content": content}


def asked(prompt):
    return [said("system", "Be brief."), *chat(30, 30), said("user", prompt)]


YES, NO = [said("assistant", "By the door.")], [said("assistant", "Nowhere.")]
# How to make a row of a prompt, how to find the prompt in it, and the options that it needs.
KINDS = {
    "chat": (lambda p: {"messages": asked(p) + YES}, lambda row: row["messages"][-2]["content"], {}),
    "rl": (lambda p: {"prompt": asked(p)}, lambda row: row["prompt"][-1]["content"], {}),
    "prompt": (lambda p: {"prompt": p}, lambda row: row["prompt"], {}),
    "completion": (lambda p: {"prompt": p, "completion": " Here."}, lambda row: row["prompt"], {}),
    "instruction": (lambda p: {"instruction": p, "input": "", "output": "Here."}, lambda row: row["instruction"], {}),
    "input": (lambda p: {"instruction": "Answer.", "input": p, "output": "Here."}, lambda row: row["input"], {}),
    "template": (lambda p: {"q": p, "a": "Here."}, lambda row: row["q"], {"template": "Q: {q}\\nA: {a}"}),
    "pair": (lambda p: {"prompt": asked(p), "chosen": YES, "rejected": NO}, lambda r: r["prompt"][-1]["content"], {}),
    "shared": (
        lambda p: {"chosen": asked(p) + YES, "rejected": asked(p) + NO},
        lambda row: row["rejected"][-2]["content"],
        {},
    ),
    "kto": (lambda p: {"prompt": p, "completion": " Here.", "label": len(p) % 2 == 0}, lambda row: row["prompt"], {}),
    "source": (lambda p: {"source": p, "target": "Here."}, lambda row: row["source"], {"model": T5}),
}


def random_prompt(chance):
    """With the sentences that open and close it."""
    fillers = [
        prose(300, chance.randrange(99)),
        "灯台守は港に戻った。" * 60,
        "e\u0301👩‍👩‍👧 🇵🇹 " * 60,
        "a line\r\n" * 200,
    ]
    first, last = (f"Note {chance.randrange(999)}: " + "fog " * chance.randrange(12) + end for end in ("ends.", "why?"))
    return first, chance.choice(" \n").join([first, chance.choice(fillers) + ".", last]), last


@pytest.mark.parametrize("kind", KINDS)
def test_both_ends_of_the_last_question_survive(kind):
    make, prompt_of, options = KINDS[kind]
    chance = random.Random(kind)
    prompts, limit = [random_prompt(chance) for _ in range(24)], chance.randrange(90, 140)
    if kind == "source":  # T5 has no tokens for most scripts.
        prompts = [own for own in prompts if own[1].isascii()]
    rows, strategy = [make(text) for _, text, _ in prompts], chance.choice(["truncate", "chunk"])
    options = {"model": SMOL, "max_length": limit, "output": "fixed"} | options
    result = audit.fix(write_jsonl("data.jsonl", rows), strategy="truncate" if kind == "chat" else strategy, **options)
    assert result.changed == len(rows) and result.manifest["settings"]["side"] == "middle"
    changes = result.changes.iter_rows(named=True)
    for (first, text, last), row, change in zip(prompts, read_jsonl("fixed/data.jsonl"), changes, strict=True):
        kept = prompt_of(row)
        assert kept.startswith(first) and kept.endswith(last)
        assert 0.8 * limit <= change["output_lengths"][0] <= limit
        spans = [(span["start"], span["stop"]) for span in change["spans"] if span["unit"] == "characters"]
        assert kept == "".join(text[start:stop] for start, stop in spans)
        assert {edge for span in spans for edge in span} <= {0, *(own.end() for own in regex.finditer(r"\X", text))}
        assert not text.isascii() or set(kept.split()) <= set(text.split())


def test_each_chunk_of_a_chat_keeps_its_question():
    messages = [said("user", LONG), *YES] * 2
    _, rows = fix_rows([{"messages": messages}], "chunk", model=SMOL, max_length=100)
    questions = [row["messages"][0]["content"] for row in rows]
    assert len(questions) == 2 and all(own.startswith(OPENING) and own.endswith(QUESTION) for own in questions)


def test_a_question_keeps_the_choices_after_it():
    ending = f"{QUESTION}\n" + "\n".join(f"{letter}) by the {prose(6, ord(letter))}" for letter in "ABCD")
    _, [row] = fix_rows([{"prompt": f"{prose(400)}. {ending}"}], "truncate", max_length=80)
    assert row["prompt"].endswith(ending)


def test_a_prompt_that_would_ask_nothing_is_set_aside():
    one_sentence = "Why " + "did the old keeper " * 7 + "leave?"
    rows = [{"prompt": prompt, "completion": " yes" * 50} for prompt in ("Why?", LONG, one_sentence)]
    result, _ = fix_rows(rows, "truncate", max_length=62)
    assert result.dropped == 2 and all("no longer ask" in reason for reason in result.changes["reason"])


def test_no_cut_falls_inside_a_special_token():
    rows = [{"text": "ab[MASK]" * 80}]
    for side in ("right", "left", "middle"):
        audit.fix(
            write_jsonl("data.jsonl", rows), strategy="truncate", side=side, model=BERT, max_length=21, output=side
        )
        assert set(read_jsonl(f"{side}/data.jsonl")[0]["text"].replace("[MASK]", "")) <= set("ab")


def test_plain_text_loses_its_end_unless_told_otherwise():
    result, [row] = fix_rows([{"text": LONG}], "truncate", max_length=40)
    assert LONG.startswith(row["text"]) and result.manifest["settings"]["side"] == "right"
    _, [row] = fix_rows([{"text": LONG}], "truncate", max_length=40, side="middle")
    assert row["text"].startswith(OPENING) and row["text"].endswith(QUESTION)


def test_an_explicit_side_is_obeyed_for_a_prompt():
    result, [row] = fix_rows([{"prompt": LONG}], "truncate", max_length=40, side="right")
    assert LONG.startswith(row["prompt"]) and any("--side right" in note for note in result.manifest["notes"])
    assert LONG.endswith(fix_rows([{"prompt": LONG}], "truncate", max_length=40, side="left")[1][0]["prompt"])


def test_stored_ids_lose_their_middle_in_step():
    row = {"input_ids": list(range(10, 30)), "labels": [-100] * 18 + [28, 29]}
    _, [fixed] = fix_rows([row], "truncate", max_length=6, side="middle")
    assert fixed == {"input_ids": [10, 11, 12, 27, 28, 29], "labels": [-100] * 4 + [28, 29]}


@pytest.mark.parametrize(
    "row",
    [
        {"tokens": ["fog"] * 60, "ner_tags": ["O"] * 60},
        {"question": "Where?", "context": LONG, "answers": {"text": ["Read"], "answer_start": [0]}},
        {"input_ids": [2000] * 60, "start_positions": 3, "end_positions": 4},
    ],
)
def test_columns_that_cannot_follow_a_middle_cut_refuse_it(row):
    with pytest.raises(audit.AuditError, match="--side middle cannot be obeyed"):
        fix_rows([row], "truncate", model=BERT, max_length=32, side="middle")
    assert not Path("fixed").exists()


def test_emitted_ids_hold_the_question():
    rows = write_jsonl("data.jsonl", [{"prompt": LONG, "completion": " Here."}])
    audit.fix(rows, strategy="truncate", model=GPT2, max_length=40, emit="ids", output="ids")
    audit.fix(
        write_jsonl("end.jsonl", [{"prompt": f" {QUESTION}"}]), strategy="drop", model=GPT2, emit="ids", output="q"
    )
    [row], [question] = read_jsonl("ids/data.jsonl"), read_jsonl("q/end.jsonl")
    assert row["input_ids"][: row["labels"].count(-100)][-len(question["input_ids"]) :] == question["input_ids"]


def test_the_page_shows_all_that_went():
    row = {"instruction": f"{OPENING} {prose(90, 1)}", "input": f"{prose(90, 2)}. {QUESTION}", "output": "Here."}
    result, [fixed] = fix_rows([row], "truncate", max_length=80)
    stretches = result.manifest["sample_cuts"][0]["text"]
    assert "".join(stretches) == f"{row['instruction']}\n\n{row['input']}"
    assert "".join(stretches[::2]) == f"{fixed['instruction']}\n\n{fixed['input']}"
    assert Path("fixed/.audit/report.html").read_text().count("<del>") == len(stretches[1::2]) >= 2


def test_a_column_that_repeats_the_text_is_cut_with_it():
    alpaca = {"instruction": LONG, "output": "Here.", "text": f"### Instruction:\n{LONG}\n\n### Response:\nHere."}
    _, [row] = fix_rows([alpaca | {"original_instruction": LONG}], "truncate", max_length=60, shape="completion")
    assert row["text"] == alpaca["text"].replace(LONG, row["instruction"]) and row["original_instruction"] == LONG

    messages = chat(*[20] * 6)
    _, rows = fix_rows([{"prompt": messages[0]["content"], "messages": messages}], "chunk", model=SMOL, max_length=120)
    assert len(rows) > 1 and all(row["prompt"] == row["messages"][0]["content"] for row in rows)

    chosen, rejected = ([said("user", LONG), *answer] for answer in (YES, NO))
    pair = {"prompt": LONG, "chosen": chosen, "rejected": rejected, "messages": chosen}
    _, [row] = fix_rows([pair], "truncate", model=SMOL, max_length=90)
    assert row["messages"] == row["chosen"] != chosen and row["prompt"] == row["chosen"][0]["content"]

    _, rows = fix_rows([{"text": LONG, "raw_content": LONG}], "chunk", max_length=120)
    assert len(rows) > 1 and all(row["raw_content"] == row["text"] for row in rows)

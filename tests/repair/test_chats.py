import json
from itertools import pairwise
from pathlib import Path

import pytest

from tests.helpers import SMOL, chat, fix_rows, prose, scan_rows, smol_length


def fix(messages, strategy, limit, **options):
    rows = [{"messages": chat(1, 1)}, {"messages": messages}]
    result, fixed = fix_rows(rows, strategy, model=SMOL, max_length=limit, **options)
    assert all(smol_length(row["messages"]) <= limit for row in fixed)
    return result, [row["messages"] for row in fixed[1:]]


def test_truncation_keeps_as_many_whole_turns_as_fit():
    messages = chat(*[10] * 12, system="Be brief.")
    limit = smol_length(messages[:7]) + 5
    assert fix(messages, "truncate", limit, side="right")[1] == [messages[:7]]
    newest = messages[:1] + messages[-4:]
    assert fix(messages, "truncate", smol_length(newest), side="left")[1] == [newest]
    assert fix(messages, "truncate", smol_length(newest))[1] == [newest]


def test_an_unanswered_last_turn_is_left_out():
    messages = chat(10, 10, 200)
    assert fix(messages, "truncate", 100, side="left")[1] == [messages[:2]]


def test_content_is_shortened_only_when_no_exchange_fits():
    messages = chat(300, 10, 10, 10)
    assert fix(messages, "truncate", 100)[1] == [messages[2:]]
    [[question, answer]] = fix(messages[:2], "truncate", 100, side="right")[1]
    assert answer == messages[1] and messages[0]["content"].startswith(question["content"])
    assert smol_length([question, answer]) > 85


def test_an_answer_that_cannot_fit():
    result, fixed = fix(chat(5, 300), "truncate", 100)
    assert fixed == [] and "answer alone" in result.changes["reason"][0]
    [[question, answer]] = fix(chat(5, 300), "truncate", 100, cut_answers=True)[1]
    assert question == chat(5)[0] and chat(5, 300)[1]["content"].startswith(answer["content"])


def test_chunks_repeat_the_system_prompt_and_hold_every_turn_once():
    system, *turns = chat(*[12] * 20, system="Be brief.")
    _, chunks = fix([system, *turns], "chunk", 120)
    assert len(chunks) > 2 and all(chunk[0] == system for chunk in chunks)
    assert [turn for chunk in chunks for turn in chunk[1:]] == turns


def test_overlap_repeats_the_exchanges_that_fit_in_it():
    turns = chat(*[5] * 20, system="Be brief.")
    _, chunks = fix(turns, "chunk", 130, overlap=40)
    assert all(later[1:3] == earlier[-2:] != later[3:5] for earlier, later in pairwise(chunks))
    assert fix(turns, "chunk", 130, overlap=5)[1] == fix(turns, "chunk", 130)[1]


def test_a_lost_exchange_is_recorded():
    result, chunks = fix(chat(5, 5, 5, 300, 5, 5), "chunk", 100)
    assert len(chunks) == 2 and result.manifest["answers_lost"] == 1
    assert "left out 2 messages" in result.changes["reason"][0]


def test_sharegpt_stays_sharegpt_and_calls_keep_their_results():
    def exchange(size):
        values = ("Look it up.", json.dumps({"name": "tide"}), prose(size), "Here it is.")
        return [
            {"from": who, "value": value}
            for who, value in zip(("human", "function_call", "observation", "gpt"), values, strict=True)
        ]

    row = {"conversations": exchange(20) + exchange(400) + exchange(20), "tools": '[{"name": "tide"}]'}
    _, chunks = fix_rows([row], "chunk", model=SMOL, max_length=128, metadata="tools")
    assert len(chunks) == 3
    for chunk in chunks:
        assert chunk["tools"] == row["tools"]
        assert [turn["from"] for turn in chunk["conversations"]] == ["human", "function_call", "observation", "gpt"]
        assert json.loads(chunk["conversations"][1]["value"]) == {"name": "tide"}


def test_messages_stored_as_json_text_stay_text():
    _, rows = fix_rows([{"messages": json.dumps(chat(*[12] * 8))}], "chunk", model=SMOL, max_length=100)
    assert [turn for row in rows for turn in json.loads(row["messages"])] == chat(*[12] * 8)


def test_content_parts_are_shortened_in_place():
    with open("parts.jinja", "w") as stream:
        stream.write(
            "{% for m in messages %}<{{ m.role }}>{% for p in m.content %}{{ p.text }}{% endfor %}"
            "{{ eos_token }}{% endfor %}"
        )
    messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in chat(300, 5)]
    _, [row] = fix_rows([{"messages": messages}], "truncate", max_length=60, chat_template="parts.jinja")
    assert row["messages"][1] == messages[1]
    before, after = (own[0]["content"][0]["text"] for own in (messages, row["messages"]))
    assert len(after) < len(before) and (after[:20], after[-20:]) == (before[:20], before[-20:])


def test_a_prompt_loses_its_oldest_turns_first():
    *history, answer = chat(*[20] * 8, system="Be brief.")
    other = {"role": "assistant", "content": "No."}
    _, [row] = fix_rows([{"prompt": history, "completion": [answer]}], "truncate", model=SMOL, max_length=170)
    assert row == {"prompt": history[:1] + history[-3:], "completion": [answer]}
    _, [row] = fix_rows(
        [{"chosen": [*history, answer], "rejected": [*history, other]}], "chunk", model=SMOL, max_length=65
    )
    assert row["chosen"][:-1] == row["rejected"][:-1] and (row["chosen"][-1], row["rejected"][-1]) == (answer, other)


def test_a_greeting_alone_is_not_kept():
    messages = [{"role": "assistant", "content": "Hello."}, *chat(300, 5)]
    [kept] = fix(messages, "truncate", 100)[1]
    assert (kept[0], kept[2]) == (messages[0], messages[2])


def test_an_agents_long_run_keeps_its_last_calls():
    steps = [{"role": role, "content": f"step {n}"} for n in range(30) for role in ("assistant", "tool")]
    request, answer = chat(5, 5)
    result, [kept] = fix([request, *steps, answer], "chunk", 150)
    assert len(kept) > 4 and kept == [request, *steps[2 - len(kept) :], answer] and kept[1]["role"] == "assistant"
    assert result.manifest["answers_lost"] == 31 - len(kept) // 2


def test_what_is_never_cut_is_not_blamed_on_the_answer():
    Path("t.jinja").write_text(
        "{{ tools }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{{ eos_token }}{% endfor %}"
    )
    rows = [{"messages": chat(1, 1)}, {"messages": chat(9, 9), "tools": [{"description": prose(200)}]}]
    result, _ = fix_rows(rows, "truncate", chat_template="t.jinja", max_length=60)
    assert "tools" in result.changes["reason"][0] and "--cut-answers" not in result.changes["reason"][0]


def test_reasoning_is_part_of_the_answer():
    Path("t.jinja").write_text(
        "{% for m in messages %}[{{ m.role }}]{{ m.thinking }}{{ m.content }}{{ eos_token }}{% endfor %}"
    )
    question, answer = chat(3, 3)
    rows = [{"messages": chat(1, 1)}, {"messages": [question, answer | {"reasoning": prose(200)}]}]
    options = {"chat_template": "t.jinja", "max_length": 60}
    assert "answer alone" in fix_rows(rows, "truncate", **options)[0].changes["reason"][0]
    result, [_, fixed] = fix_rows(rows, "truncate", cut_answers=True, **options)
    assert prose(200).startswith(fixed["messages"][1].pop("reasoning")) and fixed["messages"] == [question, answer]
    assert result.changes["reason"][0] == "shortened 1 exchange; cut 1 answer"
    assert "reasoning" in scan_rows(rows, model=SMOL).examples["detail"][1]


def test_images_are_never_parted_from_their_placeholders():
    messages = [m | {"content": "<image>" * (m["role"] == "user") + m["content"]} for m in chat(*[20] * 6)]
    rows = [
        {"messages": messages, "images": ["a", "b", "c"]},
        {"messages": messages[:2] + chat(99, 9), "images": ["a"]},
    ]
    result, fixed = fix_rows(rows, "truncate", model=SMOL, max_length=120)
    assert fixed[-1] == {"messages": messages[:2], "images": ["a"]}
    assert result.dropped == 1 and "images" in result.changes["reason"][0]


def test_a_sample_shows_a_next_chunk_only_where_there_is_one():
    for sizes, is_kept in (((20, 20, 20, 20), True), ((20, 20, 5, 300), False)):
        [sample] = fix(chat(*sizes), "chunk", 120)[0].manifest["sample_cuts"]
        assert sample["next_chunk"] == is_kept and sample["text"][1].startswith("user: turn 2")


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_prompt_that_is_written_out_keeps_its_markers(side):
    start, end = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n"
    row = {"prompt": start + prose(200) + end, "completion": "Fog."}
    result, [fixed] = fix_rows([row], "truncate", model=SMOL, max_length=48, side=side)
    [span] = result.changes["spans"][0]
    assert fixed == row | {"prompt": start + row["prompt"][span["start"] : span["stop"]] + end}
    assert span["stop"] - span["start"] > 80


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_transcript_loses_its_oldest_exchanges_and_keeps_both_answers(side):
    exchanges = [f"\n\nHuman: Question {n}?\n\nAssistant: {prose(20, n)}" for n in range(12)]
    short, long = (f"\n\nHuman: {question}\n\nAssistant: The answer is" for question in ("Is it foggy?", prose(200)))
    rows = [
        {"chosen": f"{p} yes.", "rejected": f"{p} no."} for p in ("".join(exchanges) + end for end in (short, long))
    ]
    _, fixed = fix_rows(rows, "truncate", max_length=110, side=side)
    assert fixed[0]["chosen"] == "".join(exchanges[-2:]) + f"{short} yes."
    assert fixed[1]["chosen"].count("Human: ") == 1 and fixed[1]["chosen"].endswith("\n\nAssistant: The answer is yes.")
    assert all(row["rejected"] == row["chosen"][:-4] + "no." for row in fixed)


def test_a_written_out_prompt_keeps_its_system_turn_and_its_newest():
    turns = [f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in chat(*[20] * 9, system="Be brief.")]
    cue = "<|im_start|>assistant\n"
    _, [fixed] = fix_rows([{"prompt": "".join(turns) + cue}], "truncate", model=SMOL, max_length=140)
    assert fixed["prompt"] == "".join([turns[0], *turns[-3:], cue])

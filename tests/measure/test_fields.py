"""Every field of every row is fed, is metadata, or is named as content that is left out."""

import csv
import json
import random
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from audit.measure.fields import evidence, ledger
from audit.measure.fields.stored_turns import outlines_of_turns
from audit.measure.fields.structure import outlines, places_of
from tests.helpers import BERT, GPT2, SMOL, chat, counts, encode, message, prose, rows_with, run, scan_rows, write_jsonl

RULE = "content-left-out"
ASKED = {"prompt": "Why is the tide late?", "completion": " The moon is."}
CALL = {"id": "call_1", "type": "function", "function": {"name": "look_up", "arguments": {"what": "tide"}}}
TOOL = {"type": "function", "function": {"name": "look_up", "description": "Looks a thing up.", "parameters": {}}}
SENTENCES = [f"{prose(9, seed)}." for seed in range(30)]


def fates(result, fate="left-out"):
    return {own["field"]: own["rows"] for own in result.report["fields"] if own["fate"] == fate}


def with_template(source, rows, **options):
    Path("t.jinja").write_text(f"{{% for m in messages %}}{source}<|endoftext|>{{% endfor %}}")
    return scan_rows(rows, chat_template="t.jinja", **options)


@pytest.mark.parametrize(
    ("row", "field"),
    [
        ({"instruction": "Describe the lantern.", "output": {"name": "lantern"}}, "output"),
        ({"instruction": "Count the boats.", "output": {"boats": 3}}, "output"),
        ({"passage": {"text": prose(90), "questions": [{"question": "Who left?", "idx": 0}]}}, "passage.questions"),
        ({"passage": {"text": prose(90)}, "qas": [{"query": "It was @placeholder", "idx": 0}]}, "qas[*].query"),
        (ASKED | {"system_prompt": "Brief"}, "system_prompt"),
        ({"prompt": "Name the capital.", "target": "Paris"}, "target"),
        ({"prompt": "Count the boats.", "expected_output": 3}, "expected_output"),
        ({"prompt": "Who left?", "document": prose(40), "ground_truth": "Ann"}, "document"),
        (ASKED | {"blood_test": prose(20)}, "blood_test"),
        ({"input_ids": [504, 505, 506], "completion": prose(20)}, "completion"),
        ({"input_ids": [504, 505, 506], "rejected_input_ids": [504, 507]}, "rejected_input_ids"),
        (ASKED | {"source": SENTENCES}, "source"),
        (ASKED | {"verse": [prose(4, seed) for seed in range(12)]}, "verse"),
        ({"instruction": "Describe the lantern.", "answer": {"name": "lantern"}}, "answer"),
        (ASKED | {"notes": json.dumps({"why": prose(12, 5)})}, "notes"),
        (ASKED | {"notes": {prose(12, 5): 1}}, "notes"),
        (ASKED | {"notes": "潮の流れが変わり、小さな船が港を出た。"}, "notes"),
        ({"messages": chat(3, 3), "abilities": [TOOL]}, "abilities[*].function.description"),
    ],
)
def test_content_that_nothing_reads_is_named(row, field):
    options = {"model": SMOL} | ({"column": "text=passage.text"} if "passage" in row else {})
    result = scan_rows([row], **options)
    assert not result.ok and fates(result) == {field: 1} and field in message(result, RULE)
    assert scan_rows([row], metadata=field, **options).ok


@pytest.mark.parametrize(
    "row",
    [
        {"text": "On harbours", "doc": {"parts": [{"n": 1, "words": sentence} for sentence in SENTENCES]}},
        {"prompt": "Why?", "rejoinder": prose(300)},
        ASKED | {"system_prompt": prose(300)},
    ],
)
def test_the_remedy_feeds_the_field(row):
    remedy = re.search("feeds it, pass (.*?);", message(scan_rows([row], max_length=128), RULE))[1]
    printed = run("scan", "data.jsonl", "--model", GPT2, "--max-length", 128, *shlex.split(remedy)).stdout
    assert "too-long" in printed and RULE not in printed


def test_the_extras_of_public_datasets_need_no_flag():
    messages, text = chat(40, 40), prose(30)
    alpaca = {"instruction": "Name a tide.", "input": "In spring", "output": "The spring tide is the highest."}
    rendered = (
        "Below is an instruction that describes a task, paired with an input that provides further context. Write a "
        "response that appropriately completes the request.\n\n### Instruction:\n{instruction}\n\n### Input:\n{input}"
        "\n\n### Response:\n{output}"
    ).format(**alpaca)
    web = {"title": "On the harbours of the north and their keepers", "url": "https://example.org/" + "a" * 200}
    web |= {"date": "Mon, 12 Jan 2020 10:00:00 GMT", "score": 0.5, "meta": json.dumps({"set": "Common Crawl"})}
    asked = messages[0]["content"]
    for row, options in [
        ({"text": text, "words": text.split(), "embedding": [0.5] * 64} | web, {}),
        ({"prompt": asked, "prompt_id": "a1" * 32, "messages": messages, "category": "Open QA"}, {}),
        ({"prompt": asked, "chosen": messages, "rejected": chat(40, 9), "messages": messages}, {}),
        (alpaca | {"text": rendered}, {"shape": "completion"}),
        (alpaca | {"category": "closed_qa", "area": "Health and Fitness"}, {}),
        (ASKED | {"test": "def check(f):\n    assert f(1) == 2 # as one and one make two", "entry_point": "f"}, {}),
        ({"messages": [turn | {"id": "m1", "weight": 1, "name": "Ann Lee"} for turn in messages], "answer": "42"}, {}),
        ({"prompt": messages[:1], "answer": "42"}, {}),
        (alpaca | {"text": rendered}, {"trainer": "trl"}),
        (ASKED | {"meta": "x" * 5000}, {}),
        (ASKED | {"marks": "O O B-PER I-PER O O O", "header": {"user-agent": "Mozilla (X11; like Gecko) a b c"}}, {}),
        ({"prompt": messages[:1], "solution": text}, {"shape": "prompt"}),
        ({"prompt": messages[:1], "reward_model": {"ground_truth": "4"}, "extra_info": {"answer": prose(90)}}, {}),
        ({"question": prose(40, 1), "answer": text}, {"column": "text=answer"}),
    ]:
        result = scan_rows([row], model=SMOL, **options)
        assert result.ok and not fates(result), row


@pytest.mark.parametrize("kept", [slice(None), slice(12), slice(-12, None), slice(20, 40)])
@pytest.mark.parametrize("model", [GPT2, BERT])
def test_the_text_that_stored_ids_were_made_from_is_metadata(model, kept):
    texts = [f"Café {prose(70, seed)}" for seed in range(4)]
    rows = [{"input_ids": encode(model, text)[kept], "id": "a", "chat": [{"said": text}]} for text in texts]
    assert fates(scan_rows(rows, model=model), "metadata") == {"id": 4, "chat": 4}


def test_a_declared_field_may_leave_with_the_rows_that_a_fix_sets_aside():
    write_jsonl("data.jsonl", [ASKED, ASKED | {"prompt": "Why?"}, ASKED | {"prompt": prose(200), "remark": prose(12)}])
    audit.fix("data.jsonl", strategy="drop", model=GPT2, max_length=64, metadata="remark", output="fixed")
    rescan = json.loads(Path("fixed/.audit/manifest.json").read_text())["next_command"]
    assert "--metadata remark" in rescan and run(*shlex.split(rescan)[1:]).returncode == 0


def test_a_system_prompt_is_not_offered_as_the_question():
    with pytest.raises(audit.AuditError, match="--column prompt=question --column completion=response"):
        scan_rows([{"system_prompt": prose(30), "question": "Why is the tide late?", "response": prose(9)}])


def test_naming_columns_excuses_no_answer_or_passage():
    row = {"question": "Who left the harbour?", "passage": prose(60), "answer": prose(50, 1)}
    assert fates(scan_rows([row], column="text=question")) == {"passage": 1, "answer": 1}
    assert fates(scan_rows([row], template="Q: {question}\nA: {answer}")) == {"passage": 1}
    assert fates(scan_rows([row], shape="prompt", column="prompt=question")) == {"passage": 1}


def test_what_acts_without_being_text_is_fed():
    turns = [turn | {"weight": 1, "id": "m1"} for turn in chat(3, 3)]
    result = scan_rows([{"messages": turns, "label": True}], model=SMOL)
    assert fates(result, "fed").keys() == {"label", "messages[*].role", "messages[*].content", "messages[*].weight"}
    assert "messages[*].id" in fates(result, "metadata")


@pytest.mark.parametrize("ending", ["jsonl", "parquet", "csv"])
def test_a_field_of_the_last_row_alone(ending):
    rows = [ASKED | {"prompt": f"Why {n}?"} for n in range(5000)] + [ASKED | {"remark": prose(12)}]
    if ending == "jsonl":
        write_jsonl("data.jsonl", rows)
    elif ending == "parquet":
        pq.write_table(pa.Table.from_pylist([{"remark": None} | row for row in rows]), "data.parquet")
    else:
        with open("data.csv", "w", newline="") as stream:
            writer = csv.DictWriter(stream, list(rows[-1]))
            writer.writeheader()
            writer.writerows(rows)
    for _ in range(2):  # The second scan reuses the saved measurements.
        result = audit.scan(f"data.{ending}", model=GPT2)
        assert rows_with(result, RULE) == [5000] and fates(result) == {"remark": 1}


@pytest.mark.parametrize("odd", [{"role": "critic"}, {"content": ""}, {"content": None}, {"content": "a</think>b"}, {}])
def test_arrow_tells_chats_apart_as_python_does(odd):
    rows = [chat(3, 3), chat(4, 3), chat(3, 3, 3, 3), chat(3, 3, system="Hi"), [], chat(3, 3), chat(5, 1)]
    rows[5][1] |= odd
    places = np.array([0, 1, 2, 4, 5])
    quick = outlines_of_turns(pa.array(rows).slice(1), places, ["role"])
    if "content" in odd:
        assert quick is None
    else:
        walked = outlines([rows[at + 1] for at in places], "messages", ["role"])
        assert list(places_of(quick.own).values()) == list(places_of(walked.own).values())


def test_a_field_may_be_fed_for_one_speaker_and_dropped_for_another():
    source = "{{ m.content }}{{ m.aside if m.role == 'user' }}"
    user, answer = chat(3, 3)
    aside = {"aside": prose(12, 7)}
    rows = [[user | aside, answer], [user, answer | aside], [user, answer | {"aside": ""}]]
    assert rows_with(with_template(source, [{"messages": own} for own in rows]), RULE) == [1]


def test_a_turn_that_only_long_conversations_lose():
    result = with_template("{{ m.content if loop.revindex <= 4 }}", [{"messages": chat(*[3] * n)} for n in (2, 4, 6)])
    assert rows_with(result, "template-drops-content") == [2] and not result.ok
    assert "messages[*].content of user turns" in message(result, "template-drops-content")


def test_a_template_that_drops_tools_is_an_error():
    rows = [{"messages": [*chat(3), {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]}], "tools": [TOOL]}]
    result = scan_rows(rows, model=SMOL)
    assert not result.ok and fates(result) == {"tools": 1, "messages[*].tool_calls": 1}
    assert scan_rows(rows, model=SMOL, ignore="template-drops-content").ok
    assert with_template("{{ m.content }}{{ m.tool_calls[0].function if m.tool_calls }}{{ tools }}", rows).ok


@pytest.mark.parametrize("thinking", [{"reasoning_content": "Hm."}, {"content": "<think>Hm.</think>Four."}])
def test_only_earlier_reasoning_may_be_stripped(thinking):
    user, answer = chat(3, 3)
    rows = [{"messages": own} for own in ([user, answer | thinking, user, answer], [user, answer | thinking])]
    source = "{{ m.content.split('</think>')[-1] }}"
    earlier = with_template("{{ m.reasoning_content if loop.last }}" + source, rows[:1])
    assert earlier.ok and counts(earlier) == {"reasoning-stripped": 1}
    assert with_template(source, rows[:1]).ok == ("content" in thinking)  # To ignore a key is not to strip it.
    last = with_template(source, rows[1:])
    assert not last.ok and counts(last) == {"template-drops-content": 1}


def test_metadata_is_checked_and_may_stand_in_a_file():
    rows = [{"messages": [turn | {"remark": prose(12, 7)} for turn in chat(3, 3)]}]
    with pytest.raises(audit.AuditError, match=r"no row has this field. Did you mean messages\[\*\].remark"):
        scan_rows(rows, model=SMOL, metadata="messages[*].remarks")
    Path("audit.toml").write_text('metadata = ["messages.remark"]')
    assert run("scan", "data.jsonl", "--model", SMOL).returncode == 0


def test_a_fix_stops_until_it_is_told_what_to_do():
    path = write_jsonl("data.jsonl", [ASKED, ASKED | {"remark": prose(12)}])
    assert audit.scan(path, model=GPT2).report["next_command"].startswith("audit scan")
    with pytest.raises(audit.AuditError, match=r"remark is never fed.*Nothing was written"):
        audit.fix(path, model=GPT2, strategy="drop", output="fixed", allow_loss=True)
    assert not Path("fixed").exists()
    assert audit.fix(path, model=GPT2, strategy="drop", output="fewer", drop_rule=RULE).dropped == 1
    assert audit.fix(path, model=GPT2, strategy="drop", output="whole", metadata="remark").kept == 2


def test_the_page_and_show_give_the_fates():
    result = scan_rows([ASKED | {"id": "a1", "<b>remark": prose(12)}], out="report")
    assert (fates(result, "fed"), fates(result, "metadata")) == ({"prompt": 1, "completion": 1}, {"id": 1})
    assert "<code>&lt;b&gt;remark</code>" in Path("report/report.html").read_text()
    printed = run("show", "data.jsonl:0", "--model", GPT2).stdout
    assert re.search(r"Fed +prompt, completion\n *Metadata +id\n *Left out +<b>remark", printed)


def test_the_keys_inside_a_field_are_private_too():
    result = scan_rows([ASKED | {"people": {"Wilhelmina": prose(12)}}], out="report", excerpts=False)
    assert fates(result) == {"people": 1}
    assert not any(b"Wilhelmina" in path.read_bytes() for path in Path("report").rglob("*") if path.is_file())


def test_a_column_that_trl_ignores_may_be_declared():
    rows = [{"system": "Be brief.", "messages": chat(3, 3)}]
    assert not scan_rows(rows, model=SMOL, trainer="trl").ok
    assert fates(scan_rows(rows, model=SMOL, trainer="trl", metadata="system"), "metadata") == {"system": 1}


def test_bounds_on_memory_let_nothing_pass(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_SLOTS", 10)
    monkeypatch.setattr(evidence, "_MOST_KINDS", 10)
    rows = [{"messages": [turn | {f"k{n}": "x"} for turn in chat(2, 2)], f"c{n}": "x"} for n in range(500)]
    rows[-1]["messages"][1]["k499"] = prose(12, 7)
    result = scan_rows(rows, model=SMOL, workers=1)
    assert rows_with(result, RULE) == [499] and fates(result) == {"messages[*].k499": 1}
    assert len(result.report["fields"]) <= 400


SOUND = [
    (GPT2, {"text": prose(20)}),
    (GPT2, ASKED),
    (SMOL, {"messages": chat(4, 4, 4, 4, system="Be brief.")}),
    (SMOL, {"conversations": [{"from": "human", "value": "Hello?"}, {"from": "gpt", "value": "Hello."}]}),
    (SMOL, {"prompt": chat(4), "chosen": chat(4, 5)[1:], "rejected": chat(4, 6)[1:]}),
    (BERT, {"premise": prose(9), "hypothesis": prose(5, 1), "label": 0}),
    (BERT, {"text": "Ann sails", "entities": [{"start": 0, "end": 3, "label": "PER"}]}),
    (BERT, {"question": "Who?", "context": "Ann sails", "answers": {"text": ["Ann"], "answer_start": [0]}}),
    (BERT, {"tokens": ["Ann", "sails"], "ner_tags": ["B-PER", "O"]}),
]


def objects_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] * isinstance(value, dict) + [found for item in inner for found in objects_in(item)]


@pytest.mark.parametrize("seed", range(len(SOUND)))
def test_a_random_extra_field_of_content_is_never_ready(seed):
    chance, (model, sound) = random.Random(seed), SOUND[seed]
    rows = [json.loads(json.dumps(sound)) for _ in range(300)]
    spoilt = sorted(chance.sample(range(150, 300), 60))
    for row in spoilt:
        value = prose(chance.randint(8, 60), 1000 + row)
        for _ in range(chance.randrange(5)):
            value = chance.choice([[value], [None, value], {"".join(chance.choices("bcdfgh", k=5)): value, "n": 1}])
        chance.choice(objects_in(rows[row]))["".join(chance.choices("klmnpq", k=6))] = value
    result = scan_rows(rows, model=model)
    # A shape may also refuse the row outright, as for a stray list among SQuAD's answers.
    assert not result.ok and sorted(rows_with(result, RULE) + rows_with(result, "unreadable-row")) == spoilt

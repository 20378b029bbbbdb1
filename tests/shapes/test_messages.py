"""Chats, and prompts and pairs that are made of messages."""

import json
from pathlib import Path

import pytest

import audit
from tests.helpers import (
    SMOL,
    chat,
    counts,
    encode,
    rows_with,
    scan_rows,
    smol_length,
)


def test_every_way_to_store_a_chat_measures_the_same():
    messages = chat(5, 6, 7, 8, system="Be brief.")
    speakers = {"user": "human", "assistant": "gpt", "system": "system"}
    sharegpt = [{"from": speakers[m["role"]], "value": m["content"]} for m in messages]
    answers = sum(len(encode(SMOL, m["content"] + "<|im_end|>\n")) for m in messages if m["role"] == "assistant")
    for row in (
        {"messages": messages},
        {"messages": json.dumps(messages)},
        {"messages": [m | {"tool_calls": None} for m in messages]},
        {"conversations": sharegpt},
        {"conversations": sharegpt[1:], "system": "Be brief."},
    ):
        result = scan_rows([row], model=SMOL)
        assert result.findings == []
        assert result.examples.select("length", "supervised_tokens").row(0) == (smol_length(messages), answers)


def test_prompts_get_the_generation_prompt():
    assert scan_rows([{"prompt": chat(4)}], model=SMOL).report["tokens"] == smol_length(chat(4), prompt=True)
    assert scan_rows([{"messages": chat(4)}], model=SMOL, shape="prompt").report["tokens"] == smol_length(chat(4), True)


def test_preference_in_messages():
    good, bad = chat(4, 3), [*chat(4), {"role": "assistant", "content": "no " * 20}]
    for row in (
        {"chosen": good, "rejected": bad},
        {"prompt": good[0]["content"], "chosen": good, "rejected": bad},
        {"prompt": good[:1], "chosen": good[1:], "rejected": bad[1:]},
        {"messages": good[:1], "chosen": good[1:], "rejected": bad[1:]},
        {"messages": good, "chosen": good, "rejected": bad},
        {"conversations": good[:1], "chosen": good[1], "rejected": bad[1]},
    ):
        lengths = scan_rows([row], model=SMOL).examples.select("chosen_length", "rejected_length").row(0)
        assert lengths == (smol_length(good), smol_length(bad))


def test_faults_of_single_chats():
    rows = [chat(2, 2), chat(2), [{"role": "user"}], [], [{"content": "a"}], "text", chat(2, 3)]
    found = scan_rows([{"messages": row} for row in rows], model=SMOL).examples["findings"].to_list()
    assert found == [
        [],
        ["no-supervised-tokens"],
        ["template-error"],
        ["empty-example"],
        ["unreadable-row"],
        ["unreadable-row"],
        [],
    ]


def with_template(source, rows):
    Path("t.jinja").write_text(source)
    return scan_rows(rows, chat_template="t.jinja")


def test_a_template_that_leaves_things_out():
    call = {"role": "assistant", "content": "wait", "tool_calls": [{"function": {"name": "lookup_tide"}}]}
    rows = [
        {"messages": chat(2, 2)},
        {"messages": chat(2, 2, system="Remember everything.")},
        {"messages": chat(2, 2), "tools": '[{"name": "f"}]'},
        {"messages": [*chat(2), call]},
        {"messages": chat(2, 2), "tools": "[]"},
    ]
    source = "{% for m in messages if m.role != 'system' %}[{{ m.role }}] {{ m.content | trim }}\n{% endfor %}"
    assert rows_with(with_template(source, rows), "template-drops-content") == [1, 2, 3]


def test_a_call_that_is_left_out_is_found_in_a_turn_with_no_content():
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "lookup_tide"}}]}
    rows = [{"messages": [*chat(2), turn]} for turn in (call, call | {"content": None}, call | {"content": ""})]
    source = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}"
    assert rows_with(with_template(source, rows), "template-drops-content") == [0, 1, 2]
    with_calls = source.replace("m.content", "m.content ~ m.tool_calls")
    assert "template-drops-content" not in counts(with_template(with_calls, rows))


def test_generation_blocks_decide_what_is_supervised():
    source = "{% for m in messages %}{{ m.role }}:{% endfor %}{% generation %} a b{% endgeneration %}"
    assert with_template(source, [{"messages": chat(1, 1, 1, 1)}]).examples["supervised_tokens"][0] == 2


@pytest.mark.parametrize("source", ["{{ messages.__class__.__mro__[1].__subclasses__() }}", "{{ messages.pop() }}"])
def test_templates_are_sandboxed(source):
    assert counts(with_template(source, [{"messages": chat(1, 1)}])) == {"template-error": 1}


@pytest.mark.parametrize(
    ("source", "refusal"),
    [
        ("{{ 'a' * 10**10 }}", "more than [\\d,]+ characters"),
        ("{{ 'a'.ljust(10**10) }}", "more than [\\d,]+ characters"),
        ("{{ 9 ** (9 ** 9) }}", "more than [\\d,]+ characters"),
        (
            "{% set n = namespace(s='aa') %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "more than [\\d,]+ characters",
        ),
        ("{% set s = 'a' * 99999 %}{% for i in range(99999) %}{{ s }}{% endfor %}", "more than [\\d,]+ characters"),
        ("{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "ran for more than"),
        ("{% for %}", "not valid Jinja on line 1"),
    ],
)
def test_runaway_templates_are_refused(source, refusal, monkeypatch):
    monkeypatch.setattr("audit.tokenizing.sandbox.MAX_SECONDS", 0.2 if "ran" in refusal else 60)
    with pytest.raises(audit.AuditError, match=refusal):
        with_template(source, [{"messages": chat(1, 1)}])


def test_a_prompt_that_ends_on_an_answer_still_gets_the_generation_prompt():
    assert scan_rows([{"prompt": chat(4, 2)}], model=SMOL).report["tokens"] == smol_length(chat(4, 2), prompt=True)


def test_messages_that_say_nothing():
    rows = [[*chat(2), {"role": "assistant", "content": " "}], [{"role": "user", "text": "a"}, chat(1, 1)[1]]]
    result = with_template(
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}.{% endfor %}", [{"messages": m} for m in rows]
    )
    assert result.examples["findings"].to_list() == [["no-supervised-tokens"], ["empty-example"]]


@pytest.mark.parametrize("tools", [['{"name": "f"}'], '{"name": "f"}'])
def test_tools_that_transformers_refuses(tools):
    assert counts(scan_rows([{"messages": chat(1, 1), "tools": tools}], model=SMOL)) == {"template-error": 1}


def test_only_the_judged_answer_is_learnt():
    weightless = chat(2, 2)
    weightless[1]["weight"] = 0
    talks = [chat(2, 30, 2, 2), chat(2, 2, 2), weightless]
    result = scan_rows([{"messages": messages, "label": True} for messages in talks], model=SMOL)
    assert rows_with(result, "no-supervised-tokens") == [1, 2]
    assert result.examples["supervised_tokens"][0] == len(encode(SMOL, f"{talks[0][-1]['content']}<|im_end|>\n"))
    with pytest.raises(audit.AuditError, match="--emit ids"):
        audit.fix("data.jsonl", strategy="drop", model=SMOL, emit="ids", output="ids")


def test_a_sound_judged_chat_has_no_finding():
    rows = [{"messages": chat(2, 3, 4, 5, seed=seed), "label": bool(seed)} for seed in range(2)]
    assert not scan_rows(rows, model=SMOL).findings

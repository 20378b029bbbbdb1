import json
from pathlib import Path

import pytest

import audit
from tests.helpers import BERT, GPT2, SMOL, T5, chat, counts, encode, rows_with, scan_rows, smol_length

EOS = "<|endoftext|>"


@pytest.mark.parametrize(
    ("row", "options", "shape", "text"),
    [
        ({"id": "x1", "body": "some words"}, {}, "text", "some words"),
        ({" Text ": "some words", "note": "other"}, {}, "text", "some words"),
        ({"sentence": "good", "label": 1}, {}, "classification", "good"),
        ({"prompt": "Say", "answer": "4"}, {}, "prompt", "Say"),
        ({"prompt": "Say", "completion": "ing"}, {}, "completion", "Saying" + EOS),
        ({"prompt": "Say", "completion": " x", "label": True}, {}, "kto", "Say x" + EOS),
        ({"instruction": "Add", "input": "1 2", "output": "3"}, {}, "completion", "Add\n1 23" + EOS),
        ({"instruction": "Add", "input": "", "output": "3"}, {}, "completion", "Add3" + EOS),
        ({"instruction": "Add", "answer": "3"}, {}, "completion", "Add3" + EOS),
        ({"prompt": "Add", "input": "1 2", "output": "3"}, {}, "completion", "Add\n1 23" + EOS),
        ({"input": "Q", "chosen": " a", "rejected": " b"}, {}, "preference", "Q a" + EOS),
        ({"prompt": "Q", "chosen": " a", "rejected": " b c d"}, {}, "preference", "Q b c d" + EOS),
        ({"chosen": "Q is a b", "rejected": "Q is c"}, {}, "preference", "Q is a b" + EOS),
        ({"q": "Why", "a": 4}, {"template": r"Q: {q}\nA: {a}"}, "completion", "Q: Why\nA: 4" + EOS),
        ({"q": "Why"}, {"template": "Q: {q}", "shape": "prompt"}, "prompt", "Q: Why"),
        ({"a": "Why", "b": " so"}, {"column": {"prompt": "a", "completion": "b"}}, "completion", "Why so" + EOS),
        ({"translation": {"en": "one", "de": "eins zwei"}}, {"column": "translation.de"}, "text", "eins zwei"),
        ({"text": "own", "input_ids": [1, 2, 3]}, {"column": "text=text"}, "text", "own"),
    ],
)
def test_string_shapes(row, options, shape, text):
    report = scan_rows([row], **options).report
    assert (report["shapes"][0]["shape"], report["tokens"]) == (shape, len(encode(GPT2, text)))


@pytest.mark.parametrize(
    ("row", "options", "advice"),
    [
        ({"question": "a", "answer": "b"}, {}, r"(?s)question \(text\), answer \(text\).*--column text=question"),
        ({"instruction": "a", "output": "b", "text": "c"}, {}, "--shape text, or --shape completion"),
        ({"count": 3}, {}, "holds no text"),
        ({"text": "a"}, {"column": "text=body"}, "has no column body. Its columns are text"),
        ({"text": "a"}, {"column": "colour=text"}, "no role colour"),
        ({"a": "x", "b": "y"}, {"column": "chosen=a"}, "--column rejected=NAME"),
        ({"text": "a"}, {"template": "{text.__class__}"}, "has no column"),
        ({"text": "a"}, {"template": "{text"}, "malformed"),
        ({"messages": chat(1, 1)}, {}, "--chat-template"),
    ],
)
def test_what_cannot_be_detected_names_the_flag(row, options, advice):
    with pytest.raises(audit.AuditError, match=advice):
        scan_rows([row], **options)


def test_the_answer_starts_where_the_tokens_part():
    result = scan_rows(
        [
            {"prompt": "A: ", "completion": "yes"},
            {"prompt": "A:", "completion": " yes"},
            {"prompt": "A:", "completion": ""},
        ]
    )
    assert result.examples["supervised_tokens"].to_list()[:2] == [2, 2]
    assert rows_with(result, "no-supervised-tokens") == [2]


def test_source_and_target_have_their_own_limits():
    rows = [{"source": "a " * source, "target": "the " * target} for source, target in ((1, 1), (30, 1), (1, 30))]
    result = scan_rows(rows, model=T5, max_length=40, max_target_length=10)
    assert result.examples["target_length"].to_list() == [2, 2, 31]
    assert (rows_with(result, "too-long"), rows_with(result, "answer-cut-off")) == ([1, 2], [2])


def test_an_encoder_decoders_stored_labels_are_not_ragged():
    result = scan_rows([{"input_ids": [5, 6, 1], "labels": [7, 1]}], model=T5)
    assert result.findings == [] and result.examples["target_length"][0] == 2


def test_a_pair_has_its_separators():
    assert scan_rows([{"sentence1": "a b", "sentence2": "c", "label": 0}], model=BERT).report["tokens"] == 6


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


def test_text_and_summary_for_an_encoder_decoder():
    assert scan_rows([{"text": "a", "summary": "b"}], model=T5).report["shapes"][0]["shape"] == "seq2seq"


def test_a_template_keeps_the_label_checked():
    rows = [{"a": "x", "b": "y", "label": label} for label in (1, 7)]
    for template in ("query: {a}", "{a} [SEP] {b}"):
        assert rows_with(scan_rows(rows, model=BERT, num_labels=2, template=template), "label-out-of-range") == [1]


@pytest.mark.parametrize("template", ["summarize: {article}", "summarize: {article} {highlights}"])
def test_a_template_for_an_encoder_decoder_makes_the_source(template):
    result = scan_rows([{"article": "a long text", "highlights": "in brief"}], model=T5, template=template)
    expected = len(encode(T5, "summarize: a long text")), len(encode(T5, "in brief"))
    assert result.examples.select("length", "target_length").row(0) == expected


def test_a_missing_target_is_said_to_be_unchecked():
    assert any(note.startswith("Targets") for note in scan_rows([{"text": "a"}], model=T5).report["not_checked"])


def test_a_role_that_a_template_cannot_use_is_refused():
    with pytest.raises(audit.AuditError, match="no role chosen"):
        scan_rows([{"a": "x", "b": "y"}], template="{a}", column="chosen=b")


@pytest.mark.parametrize(
    ("extra", "lead"), [({"system": "Be brief."}, "Be brief.\n"), ({"history": [["a", "b"]]}, "a\nb\n")]
)
def test_the_preamble_of_an_alpaca_row_is_measured(extra, lead):
    rows = [{"instruction": "Add", "output": " 3"}] * 99
    lengths = scan_rows([*rows, rows[0] | extra]).examples["length"].to_list()
    assert lengths[-2:] == [len(encode(GPT2, f"{start}Add 3{EOS}")) for start in ("", lead)]
    assert counts(scan_rows([rows[0] | {"system": "", "history": []}])) == {}


def test_a_system_column_can_join_a_prompt():
    row = {"system": "Be brief.", "instruction": "Add", "input": "1 2", "output": " 3"}
    result = scan_rows([row], column="system=system")
    assert result.findings == [] and result.report["tokens"] == len(encode(GPT2, "Be brief.\nAdd\n1 2 3" + EOS))


def test_classes_in_a_list_are_checked():
    rows = [{"text": "a", "labels": labels} for labels in ([0, 1], [1, 27], [-100, 2], [-1, 3], [])]
    assert rows_with(scan_rows(rows, model=BERT, num_labels=10), "label-out-of-range") == [1, 3]


def test_an_encoder_is_offered_a_pair():
    with pytest.raises(audit.AuditError, match="--column text=question --column text_pair=passage"):
        scan_rows([{"question": "a", "passage": "b c", "answer": True}], model=BERT)


def test_messages_win_over_a_copy_that_trl_would_not_read():
    for names, shape in ((("instruction", "response"), "chat"), (("prompt", "completion"), "completion")):
        row = dict.fromkeys(names, "a") | {"messages": chat(1, 1)}
        assert scan_rows([row], model=SMOL).report["shapes"][0]["shape"] == shape


def test_a_field_inside_an_encoder_decoders_template_stays_in_the_source():
    row = {"document": "a b", "summary": "c d", "answer": "yes"}
    result = scan_rows([row], model=T5, template="{document} Summary: {summary} Is it true?")
    expected = len(encode(T5, "a b Summary: c d Is it true?")), len(encode(T5, "yes"))
    assert result.examples.select("length", "target_length").row(0) == expected


@pytest.mark.parametrize("tools", [['{"name": "f"}'], '{"name": "f"}'])
def test_tools_that_transformers_refuses(tools):
    assert counts(scan_rows([{"messages": chat(1, 1), "tools": tools}], model=SMOL)) == {"template-error": 1}

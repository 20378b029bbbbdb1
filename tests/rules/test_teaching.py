"""The rules about what a run will teach."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

import audit
from tests.helpers import GPT2, SMOL, chat, copy_model, counts, encode, fix_rows, prose, rows_with, scan_rows

EOS = 50256
TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}\n BODY \n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def with_template(body):
    Path("template.jinja").write_text(TURNS.replace(" BODY ", body) + PROMPT)
    return {"model": SMOL, "chat_template": "template.jinja"}


MARKED = "{% if m.role == 'assistant' %}{% generation %}WORDS{% endgeneration %}{% else %}{{ m.content }}{% endif %}"


@pytest.mark.parametrize(
    ("body", "stops"),
    [
        ("{{ m.content }}<|im_end|>", True),
        ("{{ m.content }}<|endoftext|>", False),
        (MARKED.replace("WORDS", "{{ m.content }}<|im_end|>"), True),
        (MARKED.replace("WORDS", "{{ m.content }}") + "<|im_end|>", False),
    ],
)
def test_a_template_must_teach_a_token_that_generation_stops_on(body, stops):
    assert ("no-stop-token" in counts(scan_rows([{"messages": chat(3, 3)}], **with_template(body)))) != stops


def test_answers_that_never_stop_are_an_error_that_no_fix_hides():
    rows, options = [{"messages": chat(3, 3)}], with_template("{{ m.content }}<|endoftext|>")
    assert not scan_rows(rows, **options).ok
    assert scan_rows(rows, ignore=["no-stop-token"], **options).ok
    with pytest.raises(audit.AuditError, match=r"No row .* --chat-template"):
        audit.fix("data.jsonl", strategy="truncate", allow_loss=True, out=None, **options)
    (copy_model(SMOL, "model") / "config.json").unlink()  # A tokenizer alone does not know every stop token.
    assert scan_rows(rows, **options | {"model": "model"}).ok


def test_generation_config_names_more_stop_tokens():
    model = copy_model(SMOL, "model")
    (model / "generation_config.json").write_text('{"eos_token_id": [2, 0]}')
    options = with_template("{{ m.content }}<|endoftext|>") | {"model": model}
    assert counts(scan_rows([{"messages": chat(3, 3)}], **options)) == {}


def test_stored_answers_must_end_and_pretraining_slices_need_not():
    rows = [
        ([5, 6, 7, 8, EOS], [-100, -100, 7, 8, EOS]),
        ([5, 6, 7, 8], [-100, -100, 7, 8]),  # no EOS was appended
        ([5, 6, 7, EOS, EOS], [5, 6, 7, -100, -100]),  # EOS is masked as padding
        ([5, 6, 7, 8], [5, 6, 7, 8]),
        ([EOS, EOS, 7, 8], [-100, -100, 7, 8]),
    ]
    result = scan_rows([{"input_ids": ids, "labels": labels} for ids, labels in rows])
    assert rows_with(result, "no-stop-token") == [1, 2] and result.ok
    assert counts(scan_rows([{"text": prose(30)}])) == {"unended-text": 1}


def test_the_trainers_cut_removes_the_stop():
    rows = [{"prompt": prose(40), "completion": " Yes."}]
    assert rows_with(scan_rows(rows, max_length=16), "no-stop-token") == [0]
    assert "no-stop-token" not in counts(scan_rows(rows, max_length=16, packed=True))
    assert "no-stop-token" not in counts(scan_rows(fix_rows(rows, "truncate", max_length=40)[1], max_length=40))


def said(role, content="Hello.", **more):
    return {"role": role, "content": content, **more}


def call(arguments, name="now"):
    return said("assistant", "", tool_calls=[{"id": "a", "function": {"name": name, "arguments": arguments}}])


USER, ANSWER = said("user"), said("assistant")


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([USER, said("asistant"), USER, ANSWER], "'asistant' is not known"),
        ([USER, USER, ANSWER], "both the user's"),
        ([USER, ANSWER, said("system"), USER, ANSWER], "system prompt in the middle"),
        ([USER, ANSWER, USER], "nobody answers"),
        ([USER, said("assistant", {"answer": 4})], "is an object"),
        ([USER, call("{'zone': UTC")], "not valid JSON"),
        ([USER, call(json.dumps(json.dumps({"zone": "UTC"})))], "twice"),
        ([USER, call("{}"), said("tool", tool_call_id="b"), ANSWER], "never made"),
        ([USER, ANSWER, said("tool"), ANSWER], "never made"),
    ],
)
def test_malformed_chats(messages, words):
    [row] = scan_rows([{"messages": messages}], model=SMOL).examples.to_dicts()
    assert "malformed-chat" in row["findings"] and words in row["detail"]


def test_a_template_that_encodes_arguments_again():
    options = with_template("{{ m.content }}{{ m.tool_calls | default([]) | tojson }}<|im_end|>")
    rows = [{"messages": [USER, call(arguments)]} for arguments in ('{"zone": "UTC"}', {"zone": "UTC"})]
    assert rows_with(scan_rows(rows, **options), "malformed-chat") == [0]


def test_sound_chats_raise_no_alarm():
    sound = [
        [said("system"), ANSWER, USER, ANSWER],
        [USER, call('{"zone": "UTC"}')],
        [USER, call({}), said("tool", tool_call_id="a"), said("tool"), ANSWER],
        [USER, said("assistant", '<tool_call>{"name": "now"}</tool_call>'), said("tool"), ANSWER],
    ]
    assert "malformed-chat" not in counts(scan_rows([{"messages": messages} for messages in sound], model=SMOL))
    nemo = [{"from": "User", "value": "Hi", "label": None}, {"from": "Assistant", "value": "Hello.", "label": None}]
    assert counts(scan_rows([{"conversations": nemo, "mask": "User", "system": ""}], model=SMOL)) == {}


def test_reasoning_that_the_template_strips():
    options = with_template("{{ m.content.split('</think>')[-1] }}<|im_end|>")
    thought = said("assistant", "<think>Two and two.</think>Four.")
    rows = [[USER, thought], [USER, thought, USER, ANSWER], [USER, said("assistant", "<think></think>Four.")]]
    result = scan_rows([{"messages": own} for own in rows], **options)
    assert (rows_with(result, "template-drops-content"), rows_with(result, "reasoning-stripped")) == ([0], [1])
    in_a_prompt = {"prompt": [USER, thought, USER], "completion": [ANSWER]}
    assert counts(scan_rows([in_a_prompt], **options)) == {}


def test_shifted_labels():
    ids = [5, 6, 7, 8, 9, 10, EOS]
    labels = [ids, [*ids[1:], -100], [-100, -100, *ids[3:], 11], [1, 2], [*ids[1:4], 8, 9, 10, EOS]]
    result = scan_rows(
        [{"input_ids": ids, "labels": own} for own in labels] + [{"input_ids": [5] * 9, "labels": [5] * 9}]
    )
    assert rows_with(result, "shifted-labels") == [1, 2]


def model_with_tables(**tables):
    model, header, data = copy_model(GPT2, "model"), {}, b""
    for name, table in tables.items():
        header[f"{name}.weight"] = {
            "dtype": "F32",
            "shape": table.shape,
            "data_offsets": [len(data), len(data) + table.nbytes],
        }
        data += table.tobytes()
    (model / "model.safetensors").write_bytes(struct.pack("<Q", len(text := json.dumps(header).encode())) + text + data)
    return model


def test_a_token_whose_row_is_zero():
    table = np.ones((50257, 2), np.float32)
    table[encode(GPT2, " fog")] = 0
    result = scan_rows([{"text": "the tide"}, {"text": "the fog"}], model=model_with_tables(wte=table))
    assert rows_with(result, "untrained-token") == [1] and "fog" in result.examples["detail"][1]


def test_every_row_of_a_large_table_is_looked_at():
    table = np.ones((70_000, 2), np.float32)
    table[35_000], table[35_001, 0] = 0, 0
    rows = [{"input_ids": [5, index]} for index in (34_999, 35_000, 35_001)]
    assert rows_with(scan_rows(rows, model=model_with_tables(wte=table)), "untrained-token") == [1]


def test_a_label_past_the_output_table():
    model = model_with_tables(wte=np.ones((50257, 2), np.float32), lm_head=np.ones((50000, 2), np.float32))
    rows = [{"input_ids": [1, 50100, 2], "labels": labels} for labels in ([1, 50100, 2], [1, -100, 2])]
    assert rows_with(scan_rows(rows, model=model), "label-out-of-range") == [0]
    assert rows_with(scan_rows([{"text": "a"}, {"text": "a gazed"}], model=model), "label-out-of-range") == [1]

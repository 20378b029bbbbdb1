"""What each trainer's own formatting leaves out is found, and named in that trainer's terms."""

import json
import os
from pathlib import Path

import pytest

import audit
from tests.helpers import SMOL, chat, message, rows_with, write_jsonl
from tests.trainers.installed.tools import turns, write_config

RULE = "content-left-out"
USER, ANSWER = chat(4, 4)


def scan(config, trainer):
    python = os.environ.get(f"{trainer}_PYTHON") or pytest.skip(f"{trainer}_PYTHON is not set")
    result = audit.scan(config, python=python, metadata="remark")
    lost = {(own["field"], own["speaker"]): own for own in result.report["fields"] if own["fate"] == "left-out"}
    return result, lost


def test_llamafactory():
    calls = [{"type": "function", "function": {"name": "look_up", "arguments": '{"what": "tide"}'}}]
    extras = [{}, {"tool_calls": calls}, {"reasoning_content": "The moon pulls it."}]
    write_jsonl("data/chats.jsonl", [{"messages": [USER, ANSWER | own, USER, ANSWER]} for own in extras])
    row = {"instruction": "Add.", "input": "3 4", "output": "7", "system": "Be brief.", "history": [["Hi.", "Hello."]]}
    for name in ("bare", "mapped"):
        write_jsonl(f"data/{name}.jsonl", [row | {"remark": "This one was checked twice."}])
    tags = {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"}
    columns = {"prompt": "instruction", "response": "output"}
    info = {
        "chats": {"formatting": "sharegpt", "columns": {"messages": "messages"}, "tags": tags},
        "bare": {"columns": columns},
        "mapped": {"columns": columns | {"query": "input", "system": "system", "history": "history"}},
    }
    entries = {name: {"file_name": f"{name}.jsonl"} | about for name, about in info.items()}
    Path("data/dataset_info.json").write_text(json.dumps(entries))
    values = {"model_name_or_path": SMOL, "stage": "sft", "template": "chatml", "output_dir": "run"}
    _, lost = scan(write_config(values | {"dataset": ",".join(info)}), "LLAMAFACTORY")
    names = ["messages[*].tool_calls", "messages[*].reasoning_content", "input", "system", "history"]
    assert {key: own["rows"] for key, own in lost.items()} == {(name, None): 1 for name in names}
    assert '"query": "input" to the columns of bare' in lost["input", None]["remedy"]


def test_axolotl():
    rows = [turns("human", "gpt"), turns("human", "function_call", "observation", "gpt")]
    write_jsonl("rows.jsonl", [{"conversations": own, "remark": "This one was checked twice."} for own in rows])
    entry = {"path": "rows.jsonl", "type": "chat_template", "field_messages": "conversations"}
    entry["message_property_mappings"] = {"role": "from", "content": "value"}
    only_known = (
        "{% for m in messages if m.role in ('user', 'assistant') %}"
        "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    )
    values = {"base_model": SMOL, "micro_batch_size": 1, "gradient_accumulation_steps": 1, "learning_rate": 1e-4}
    values |= {"chat_template": "jinja", "chat_template_jinja": only_known, "sequence_len": 512}
    result, lost = scan(write_config(values | {"datasets": [entry]}), "AXOLOTL")
    assert lost.keys() == {("conversations[*].value", speaker) for speaker in ("function_call", "observation")}
    assert rows_with(result, RULE) == [1] and "`roles` in datasets[0]" in message(result, RULE)

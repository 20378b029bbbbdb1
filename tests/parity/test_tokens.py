import json
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import audit
from tests.helpers import BERT, GPT2, PROJECT, ROBERTA, SMOL, T5, XLMR, chat, copy_model, read_jsonl, write_jsonl
from tests.parity.tools import TEMPLATES, our_examples, our_ids
from tests.repair.test_text import TEXTS

SAMPLES = [text[:600] for text in TEXTS.values()] + [
    " Café  Ünï 12345",
    "a<s> b</s>[SEP]<mask> <|endoftext|>x",
    "\tx <new> y",
]


def assert_same_ids(model, **options):
    write_jsonl("a.jsonl", [{"text": text} for text in SAMPLES])
    assert our_ids("a.jsonl", model=model, **options) == AutoTokenizer.from_pretrained(model)(SAMPLES)["input_ids"]


@pytest.mark.parametrize("model", [GPT2, BERT, ROBERTA, XLMR, T5, "sentence-transformers/all-mpnet-base-v2"])
def test_the_files_alone_give_autotokenizers_ids(model):
    assert_same_ids(model, python="none")


@pytest.mark.parametrize("name", ["phi-3-mini", "robertuito-uncased"])
def test_public_folders(data, name):
    assert_same_ids(data / "models" / name, python="none")


@pytest.mark.parametrize("kind", ["llama", "aria", "jamba", "llava", "mistral", "phi3", "stablelm"])
def test_the_model_type_decides_whether_llamas_class_is_used(data, kind):
    assert_same_ids(copy_model(data / "models/phi-3-mini", "model", {"model_type": kind}), python="none")


@pytest.mark.parametrize("changes", [{"legacy": True}, {"add_prefix_space": False}])
def test_llamas_switches_in_a_newer_tokenizer_file(data, changes):
    folder = copy_model(data / "models/phi-3-mini", "model", tokenizer_config=changes)
    splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    backend = json.loads((folder / "tokenizer.json").read_text()) | {"normalizer": None, "pre_tokenizer": splitter}
    (folder / "tokenizer.json").write_text(json.dumps(backend))
    assert_same_ids(folder, python="none")


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (GPT2, {"add_prefix_space": True}),
        (GPT2, {"split_special_tokens": True}),
        (GPT2, {"pad_token": "<new>"}),
        (GPT2, {"additional_special_tokens": ["<new>"]}),
        (GPT2, {"added_tokens_decoder": {"50257": {"content": "<new>", "lstrip": True, "special": False}}}),
        (GPT2, {"additional_special_tokens": ["<new>"], "extra_special_tokens": {"image_token": "<image>"}}),
        (BERT, {"do_lower_case": False}),
        (BERT, {"do_lower_case": False, "tokenizer_class": "PreTrainedTokenizerFast"}),
        (BERT, {"strip_accents": False}),
    ],
)
def test_overrides(model, changes):
    assert_same_ids(copy_model(model, "model", tokenizer_config=changes), python="none")


@pytest.mark.parametrize("model", [SMOL, "distilbert/distilbert-base-uncased-finetuned-sst-2-english"])
def test_asking_the_environment_covers_rebuilt_tokenizers_and_missing_files(model):
    assert_same_ids(model)


def test_the_answer_is_cached_until_a_file_changes(monkeypatch):
    from audit.tokenizing import tokenizer

    copy_model(GPT2, "model", tokenizer_config={"padding_side": "left"})
    write_jsonl("a.jsonl", [{"text": "x <new>"}])
    loads, original = [], tokenizer._from_environment
    monkeypatch.setattr(tokenizer, "_from_environment", lambda *given: loads.append(1) or original(*given))
    monkeypatch.delenv("AUDIT_PYTHON")
    reports = [audit.scan("a.jsonl", model="model").report for _ in range(2)]
    assert len(loads) == 1 and "of transformers" in reports[1]["model"]["tokenizer"]
    Path("model/added_tokens.json").write_text('{"<new>": 50257}')
    assert not audit.scan("a.jsonl", model="model").ok


def test_remote_code_runs_only_on_request(tmp_path):
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    copy_model(GPT2, "model", {"model_type": "own"}, config)
    code = f"from transformers import PreTrainedTokenizerFast\nopen({str(tmp_path / 'ran')!r}, 'w')\n"
    code += "class Own(PreTrainedTokenizerFast): pass\n"
    Path("model/own.py").write_text(code)
    write_jsonl("a.jsonl", [{"text": "a"}])
    with pytest.raises(audit.AuditError, match="--trust-remote-code"):
        audit.scan("a.jsonl", model="model", python=sys.executable)
    assert not Path("ran").exists()
    assert (
        audit.scan("a.jsonl", model="model", python=sys.executable, trust_remote_code=True).ok and Path("ran").exists()
    )


def test_a_live_tokenizer_with_added_tokens():
    tokenizer = AutoTokenizer.from_pretrained(GPT2)
    tokenizer.add_tokens(["<new>"])
    report = audit.scan(write_jsonl("a.jsonl", [{"text": "<new>"}]), model=GPT2, tokenizer=tokenizer).report
    assert report["statistics"]["bad_ids"] == [{"id": 50257, "token": "<new>", "count": 1}]


def test_the_public_figure_that_needs_transformers(data):
    assert audit.scan(data / "glaive_toolcall_en", model=SMOL, python=sys.executable).report["tokens"] == 142069


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide",
            "description": "Höhe <m>",
            "parameters": {"type": "object", "properties": {"day": {"type": "integer", "description": "d"}}},
        },
    }
]
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"type": "function", "id": "abcdefghi", "function": {"name": "tide", "arguments": {"day": 3}}}],
}
CONVERSATIONS = [
    {"messages": chat(3, 4)},
    {"messages": chat(3, 4, 5, 6, 2, 2, system="Be brief.")},
    {"messages": chat(3, 4, 5, 6), "chat_template_kwargs": {"enable_thinking": False}},
    {
        "messages": [*chat(3), CALL, {"role": "tool", "content": "4 m", "tool_call_id": "abcdefghi"}, chat(1, 4)[1]],
        "tools": json.dumps(TOOLS),
    },
    *(
        {"messages": [*chat(3), chat(1, 4)[1] | dict(zip(names, ("First thought.", "Second."), strict=False))]}
        for names in (["reasoning"], ["thinking"], ["reasoning_content"], ["thinking", "reasoning_content"])
    ),
]


@pytest.mark.parametrize("template", sorted(path.stem for path in TEMPLATES.glob("*.jinja")))
def test_rendering_equals_apply_chat_template(template, tokenizer):
    source = (TEMPLATES / f"{template}.jinja").read_text()
    found = our_examples(
        write_jsonl("a.jsonl", CONVERSATIONS),
        model=SMOL,
        tokenizer=None,
        python="none",
        chat_template=TEMPLATES / f"{template}.jinja",
    )
    for row, example in zip(CONVERSATIONS, found, strict=True):
        more = row.get("chat_template_kwargs", {}) | {"tools": TOOLS if "tools" in row else None}
        try:
            expected = tokenizer.apply_chat_template(row["messages"], chat_template=source, tokenize=False, **more)
        except Exception:
            expected = ""
        assert example.texts[0] == expected


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMOL)


@pytest.mark.parametrize(
    ("model", "template"), [(SMOL, "smollm2"), (SMOL, "qwen2_5"), (SMOL, "llama3"), (SMOL, "gemma"), (XLMR, "qwen2_5")]
)
def test_supervised_tokens_equal_the_assistant_mask(model, template):
    """TRL's training variant of a template marks the answers. The plain one must lead us to the same tokens."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    rows = [{"messages": row["messages"][1:]} for row in read_jsonl(PROJECT / "examples/chats/train.jsonl")[:20]]
    write_jsonl("a.jsonl", rows)
    marked = (TEMPLATES / f"{template}_training.jinja").read_text()
    for name in (template, f"{template}_training"):
        options = {
            "tokenizer": tokenizer,
            "model": SMOL,
            "vocab_size": 300_000,
            "chat_template": TEMPLATES / f"{name}.jinja",
            "ignore": "no-stop-token",  # Another model's template ends a turn with its own marker.
        }
        audit.fix("a.jsonl", strategy="drop", emit="ids", overwrite=True, **options)
        for row, ours in zip(rows, read_jsonl("a-fixed/a.jsonl"), strict=True):
            theirs = tokenizer.apply_chat_template(
                row["messages"], chat_template=marked, return_assistant_tokens_mask=True
            )
            assert ours["input_ids"] == theirs["input_ids"]
            assert [int(label != -100) for label in ours["labels"]] == theirs["assistant_masks"]


@pytest.mark.parametrize(
    "template",
    sorted(
        p.stem
        for p in TEMPLATES.glob("*.jinja")
        if "generation %}" not in p.read_text() and "generation -%}" not in p.read_text()
    ),
)
def test_only_answers_are_supervised(template):
    rows = [*CONVERSATIONS[:3], {"messages": [*CONVERSATIONS[3]["messages"], *chat(1, 1, 2, 2)[2:]], "tools": TOOLS}]
    found = our_examples(
        write_jsonl("a.jsonl", rows), model=SMOL, python="none", chat_template=TEMPLATES / f"{template}.jinja"
    )
    for row, example in zip(rows, found, strict=True):
        answers = [example.texts[0][start:stop] for start, stop in example.answers or ()]
        assert not any(answer.rfind("<") > answer.rfind(">") for answer in answers), answers
        for message in row["messages"]:
            if message["content"] and message["content"] in example.texts[0]:
                assert (message["content"] in "".join(answers)) == (message["role"] == "assistant"), answers

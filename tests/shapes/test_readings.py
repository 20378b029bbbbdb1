"""Columns that suit two tasks, and those that other trainers spell in their own way."""

import json
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from tests.helpers import BERT, GPT2, SMOL, counts, encode, fix_rows, prose, scan_rows, smol_length, write_jsonl
from tests.shapes.tools import SMALL, errors, shape_read, write_csv

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BOOLQ = {"question": "is it fog", "passage": "the reef is far"}
MULTIRC = {"paragraph": "the reef is far", "question": "is it fog", "answer": "it is", "label": 1}


def offered(rows, **options):
    """The scan under each line of flags that the question offers."""
    with pytest.raises(audit.AuditError) as asked:
        scan_rows(rows, **options)
    results = []
    for line in str(asked.value).splitlines()[1:]:
        words, chosen = shlex.split(line), {"column": []}
        for flag, value in zip(words[::2], words[1::2], strict=True):
            chosen[flag[2:]] = [*chosen["column"], value] if flag == "--column" else value
        results.append(scan_rows(rows, **options, **chosen))
    return results


@pytest.mark.parametrize(("label", "head"), [(True, None), (True, 2), (1, 2)])
def test_a_question_with_its_passage_is_a_pair_to_classify(label, head):
    result = scan_rows([BOOLQ | {"idx": 0, "label": label}], model=BERT, num_labels=head)
    assert (shape_read(result), result.report["tokens"]) == ("classification", len(encode(BERT, (*BOOLQ.values(),))))


@pytest.mark.parametrize(
    ("row", "model", "other"),
    [
        (BOOLQ | {"label": 1}, BERT, "embedding"),
        (BOOLQ | {"score": 0.5}, BERT, "embedding"),
        (BOOLQ | {"label": True}, MINILM, "embedding"),
        (BOOLQ | {"answer": True}, MINILM, "embedding"),
        (BOOLQ | {"answer": True}, BERT, "text"),
        (MULTIRC, BERT, "classification"),
        (MULTIRC, MINILM, "embedding"),
    ],
)
def test_two_readings_are_a_question_whose_answers_all_run(row, model, other):
    first, *_, last = offered([row], model=model)
    words = sum(len(value.split()) for value in row.values() if isinstance(value, str))
    assert (shape_read(first), shape_read(last)) == ("classification", other)
    assert first.ok and first.report["tokens"] >= words + 2


def test_a_pair_fits_together_after_a_fix():
    rows = [{"question": prose(20, n), "passage": prose(20, n + 9), "label": n % 2 == 0} for n in range(4)]
    _, fixed = fix_rows(rows, "truncate", **SMALL)
    assert [len(encode(BERT, (row["question"], row["passage"]))) <= 32 for row in fixed] == [True] * 4


def test_the_columns_of_ms_swift():
    row = {"system": "Be brief.", "query": "And now?", "response": "Fog.", "history": [["Weather?", "Rain."]]}
    roles = ("system", "user", "assistant", "user", "assistant")
    texts = ("Be brief.", "Weather?", "Rain.", "And now?", "Fog.")
    whole = smol_length([{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)])
    for extra, shape in (({}, "completion"), ({"label": True}, "kto"), ({"rejected_response": "No"}, "preference")):
        result = scan_rows([row | extra], model=SMOL)
        assert (shape_read(result), result.report["tokens"]) == (shape, whole)
    assert scan_rows([row]).report["tokens"] == len(encode(GPT2, "\n".join(texts[:-1]) + "Fog.<|endoftext|>"))
    assert shape_read(scan_rows([{"query": "a", "response": "b"}], model=MINILM)) == "embedding"
    _, [fixed] = fix_rows([row | {"query": prose(200)}], "truncate", model=SMOL, max_length=64)
    assert (fixed["system"], fixed["response"]) == ("Be brief.", "Fog.")


@pytest.mark.parametrize("model", [BERT, GPT2, MINILM])
def test_flag_embedding_reads_by_name_and_puts_its_prompt_before_the_query(model):
    row = {"neg": ["reef", "tide"], "query": prose(60), "pos": [prose(60, 1)], "pos_scores": [0.9]}
    row |= {"neg_scores": [0.1, 0.2], "prompt": "Find the passage that answers this: ", "type": "normal"}
    result = scan_rows([row | {"pos": ["boat"]}], model=model)
    assert result.ok and counts(result) == {}
    assert result.report["tokens"] == len(encode(GPT2 if model == GPT2 else BERT, row["prompt"] + row["query"]))
    _, [fixed] = fix_rows([row], "truncate", model=model, max_length=32)
    assert [name for name in row if fixed[name] != row[name]] == ["query", "pos"]


def test_an_empty_list_of_negatives():
    rows = [{"query": "fog", "pos": ["reef"], "neg": negatives} for negatives in (["tide"], [])]
    assert errors(scan_rows(rows, model=BERT)) == {"no-negative": [1]}
    with pytest.raises(audit.AuditError, match="Mine negatives"):
        audit.fix(write_jsonl("none.jsonl", rows[1:]), strategy="drop", model=BERT)


@pytest.mark.parametrize(
    ("names", "model", "is_misread"),
    [
        ("anchor negative positive", BERT, True),
        ("positive anchor negative", BERT, True),
        ("query negative_1 negative_2 positive", BERT, True),
        ("query title positive", BERT, True),
        ("query positive_1 positive_2 negative", BERT, True),
        ("answer question", MINILM, True),
        ("anchor negative", MINILM, True),
        ("sentence contradiction entailment", MINILM, True),
        ("query positive negative_1 negative_2", BERT, False),
        ("question answer", MINILM, False),
        ("query question", MINILM, False),
    ],
)
def test_an_order_that_sentence_transformers_misreads(names, model, is_misread):
    result = scan_rows([{name: prose(4, at) for at, name in enumerate(names.split())}], model=model)
    assert errors(result) == ({"misordered-columns": [0]} if is_misread else {})


def test_misordered_columns_stop_a_fix_unless_they_are_named():
    path = write_jsonl("data.jsonl", [{"anchor": "fog", "negative": "reef", "positive": "mist"}])
    with pytest.raises(audit.AuditError, match="in the order anchor, positive, negative"):
        audit.fix(path, strategy="truncate", model=BERT, allow_loss=True)
    assert audit.scan(path, model=BERT, column={name: name for name in ("anchor", "positive", "negative")}).ok


TOOL_TEMPLATE = (
    "{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content.strip() if m.tool_calls else m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
FIND = {"name": "find", "description": "Find a thing.", "parameters": {"type": "object"}}


def older_chat(words=3):
    call = {"name": "find", "arguments": json.dumps({"thing": "the reef"})}
    messages = [
        {"role": "user", "content": prose(words)},
        {"role": "assistant", "content": None, "function_call": call},
        {"role": "function", "name": "find", "content": "To the north."},
        {"role": "assistant", "content": "North."},
    ]
    return {"messages": messages, "functions": [FIND]}


def test_older_functions_are_measured_as_tools():
    options, older = {"model": SMOL, "chat_template": TOOL_TEMPLATE}, older_chat()
    call = {"type": "function", "function": {"name": "find", "arguments": {"thing": "the reef"}}}
    asked, _, found, answer = older["messages"]
    messages = [asked, {"role": "assistant", "content": "", "tool_calls": [call]}, found | {"role": "tool"}, answer]
    newer = scan_rows([{"messages": messages, "tools": [{"type": "function", "function": FIND}]}], **options)
    pq.write_table(pa.Table.from_pylist([older]), "data.parquet")
    for path in (write_jsonl("data.jsonl", [older]), "data.parquet", write_csv([older])):
        result = audit.scan(path, **options)
        assert (counts(result), result.report["tokens"]) == ({}, newer.report["tokens"])
    as_stored = "".join(f"<|im_start|>{own['role']}\n{own['content'] or ''}<|im_end|>\n" for own in older["messages"])
    assert scan_rows([older], trainer="trl", **options).report["tokens"] == len(encode(SMOL, as_stored, False))


@pytest.mark.parametrize("strategy", ["truncate", "chunk"])
def test_a_fix_keeps_older_functions_and_calls_as_they_are(strategy):
    row = older_chat(300)
    _, [fixed] = fix_rows([row], strategy, model=SMOL, chat_template=TOOL_TEMPLATE, max_length=160, allow_loss=True)
    assert (fixed["functions"], fixed["messages"][1:]) == (row["functions"], row["messages"][1:])


def test_labels_names_the_tags_where_there_are_no_stored_ids(tmp_path):
    lines = ["1\tfog\t_\tNOUN\tNN\t_\t_\t_\t_\t_", "2\tlifts\t_\tVERB\tVBZ\t_\t_\t_\t_\t_", ""]
    (tmp_path / "train.conllu").write_text("\n".join(lines))
    report = audit.scan(tmp_path / "train.conllu", model=BERT, column="labels=XPOS").report
    assert report["statistics"]["classes"]["commonest"] == {"NN": 1, "VBZ": 1}

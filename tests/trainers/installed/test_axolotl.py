from pathlib import Path

import pytest

import audit
from tests.helpers import SMOL, chat, counts, message, prose, read_jsonl, rows_with, write_jsonl
from tests.trainers.installed.tools import (
    alpaca_rows,
    changed_config,
    column,
    our_sequences,
    supervised,
    turns,
    write_config,
)

TRAINER = "axolotl"
USUAL = {
    "base_model": SMOL,
    "sequence_len": 160,
    "micro_batch_size": 1,
    "gradient_accumulation_steps": 1,
    "learning_rate": 1e-5,
    "shuffle_merged_datasets": False,
    "dataset_num_proc": 1,
}
AS_CHAT = """
def as_chat(cfg, **_):
    return lambda row: {"prompt": [{"role": "user", "content": row["question"]}]}, {"remove_columns": ["question"]}
"""
STRATEGY = """
from pathlib import Path
from axolotl.prompt_strategies.completion import load
Path("ran").touch()
"""


def configure(rows, entry, **values):
    write_jsonl("rows.jsonl", rows)
    return write_config(USUAL | {"datasets": [{"path": "rows.jsonl", "split": "train"} | entry]} | values)


def unlimited(theirs, config):
    return theirs(changed_config(config, "unlimited.yaml", sequence_len=100_000))


def sequences_of(row):
    if "input_ids" in row:
        return [(row["input_ids"], row["labels"])]
    if "chosen_labels" in row:
        return [(row[f"{side}_input_ids"], row[f"{side}_labels"]) for side in ("chosen", "rejected")]
    answers = [row[f"{side}_ids"] for side in ("completion", "chosen", "rejected") if f"{side}_ids" in row]
    return [(row["prompt_ids"] + answer, [-100] * len(row["prompt_ids"]) + answer) for answer in answers]


def assert_exact_before_and_after_a_fix(theirs, config, strategy="truncate"):
    whole = list(map(sequences_of, unlimited(theirs, config)))
    assert our_sequences(config, theirs.python) == whole
    scan = audit.scan(config, python=theirs.python)
    assert column(scan, "supervised_tokens") == [supervised(row[0][1]) for row in whole]
    long = rows_with(scan, "too-long")
    assert long and [row for at, row in enumerate(whole) if at not in long] == list(map(sequences_of, theirs(config)))
    assert "axolotl drops" in message(scan, "too-long") and "answer-cut-off" not in counts(scan)

    manifest = audit.fix(strategy=strategy, output="fixed", allow_loss=True).manifest
    prepared = list(map(sequences_of, theirs(manifest["config"])))
    assert manifest["changed"] and len(prepared) == manifest["output_rows"]
    assert max(len(ids) for row in prepared for ids, _ in row) <= USUAL["sequence_len"]


def test_alpaca_in_a_config_for_a_gpu(theirs):
    gpu = {"bf16": "auto", "flash_attention": True, "adapter": "lora", "lora_r": 8, "lora_target_linear": True}
    assert_exact_before_and_after_a_fix(theirs, configure(alpaca_rows(), {"type": "alpaca"}, **gpu))


def test_a_format_of_ones_own(theirs):
    rows = [{"q": row["instruction"], "a": row["output"]} for row in alpaca_rows()]
    kind = {"field_instruction": "q", "field_output": "a", "no_input_format": "Q: {instruction}\nA:"}
    assert_exact_before_and_after_a_fix(theirs, configure(rows, {"type": kind}, train_on_inputs=True))


def test_a_type_whose_columns_are_detected(theirs):
    rows = [{"instruction": row["instruction"], "input": "", "response": row["output"]} for row in alpaca_rows()]
    assert_exact_before_and_after_a_fix(theirs, configure(rows, {"type": "gpteacher"}))


def test_chat_template_with_added_tokens(theirs):
    rows = [{"messages": chat(*[15, 12] * size, system=prose(6))} for size in range(1, 8)]
    config = configure(rows, {"type": "chat_template"}, tokens=["northern reef"])
    assert_exact_before_and_after_a_fix(theirs, config, "chunk")
    assert audit.scan(config, python=theirs.python).report["limits"]["embedding_rows"] == 49153


def test_chat_template_with_own_keys_and_roles(theirs):
    rows = [{"talk": turns(*["guest", "host"] * size, keys=("who", "says"))} for size in range(1, 6)]
    entry = {
        "type": "chat_template",
        "field_messages": "talk",
        "message_property_mappings": {"role": "who", "content": "says"},
        "roles": {"user": ["guest"], "assistant": ["host"]},
        "train_on_eos": "last",
    }
    assert_exact_before_and_after_a_fix(theirs, configure(rows, entry, chat_template="chatml"))


@pytest.mark.parametrize("kind", ["chat_template.default", "chatml.intel", "chatml.default", "own"])
def test_dpo(theirs, kind):
    rows = [{"question": prose(20 + 30 * row), "chosen": prose(9, 1), "rejected": prose(14, 2)} for row in range(7)]
    if kind == "chat_template.default":
        rows = [
            {"messages": chat(*[15, 12] * size, 9), "chosen": chat(1, 9)[1], "rejected": chat(1, 14)[1]}
            for size in range(7)
        ]
    if kind == "chatml.default":
        rows = [{"prompt": row.pop("question")} | row for row in rows]
    kind = {"field_prompt": "question", "prompt_format": "Q: {prompt}\n"} if kind == "own" else kind
    assert_exact_before_and_after_a_fix(theirs, configure(rows, {"type": kind}, rl="dpo"))


def test_kto(theirs):
    rows = [{"prompt": prose(20 + 30 * row), "completion": prose(9), "label": row % 2 == 0} for row in range(7)]
    config = configure(rows, {"type": "chatml.prompt_pairs"}, rl="kto", remove_unused_columns=False)
    assert_exact_before_and_after_a_fix(theirs, config)


@pytest.mark.parametrize(("method", "kind"), [("orpo", "chat_template.argilla"), ("simpo", "chatml.ultra")])
def test_methods_with_no_reference_model(theirs, method, kind):
    rows = [{"chosen": chat(20 + 40 * row, 9), "rejected": chat(20 + 40 * row, 14)} for row in range(7)]
    rows = [{"prompt": row["chosen"][0]["content"]} | row for row in rows] if method == "simpo" else rows
    config = configure(rows, {"type": kind}, rl=method, chat_template="chatml", remove_unused_columns=False)
    assert_exact_before_and_after_a_fix(theirs, config)
    assert audit.scan(config, python=theirs.python, max_length=999).report["verdict"]["status"] == "clean"


@pytest.mark.parametrize("kind", [None, "chats.as_chat"])
def test_grpo_prompts_must_leave_room_to_generate(theirs, kind):
    Path("chats.py").write_text(AS_CHAT)
    column_name = "question" if kind else "prompt"
    rows = [{column_name: prose(words), "answer": prose(12, words)} for words in (10, 100, 200, 400)]
    config = configure(rows, {"type": kind}, rl="grpo", trl={"max_completion_length": 8192 - 350})
    scan = audit.scan(config, python=theirs.python, trust_remote_code=True)
    assert column(scan, "length") == [len(row["input_ids"]) for row in theirs(config)]
    assert counts(scan) == {"too-long": 1} and scan.report["limits"]["max_length"] == 350
    fixed = audit.fix(strategy="truncate", allow_loss=True, trust_remote_code=True).manifest["config"]
    assert [len(row["input_ids"]) <= 350 for row in theirs(fixed)] == [True] * 4
    assert audit.scan(fixed, python=theirs.python, trust_remote_code=True).report["verdict"]["status"] == "clean"


def test_reward_modelling_cuts_each_side(theirs):
    rows = [
        {"system": "", "input": prose(20 + 30 * row), "chosen": prose(9, 1), "rejected": prose(14, 2)}
        for row in range(7)
    ]
    values = {"reward_model": True, "num_labels": 1, "remove_unused_columns": False, "val_set_size": 0}
    config = configure(rows, {"type": "bradley_terry.chat_template"}, **values)
    whole = [[row["chosen_ids"], row["rejected_ids"]] for row in unlimited(theirs, config)]
    assert [[ids for ids, _ in row] for row in our_sequences(config, theirs.python)] == whole
    cut = [at for at, row in enumerate(theirs(config)) if row["rejected_ids"] != whole[at][1]]
    assert cut and rows_with(audit.scan(config, python=theirs.python), "too-long") == cut
    fixed = audit.fix(strategy="truncate", allow_loss=True).manifest["config"]
    assert theirs(fixed) == unlimited(theirs, fixed)
    assert audit.scan(fixed, python=theirs.python).report["verdict"]["status"] == "clean"


def test_completion_is_sliced_up_to_64_times_the_limit(theirs):
    config = configure(
        [{"body": prose(words)} for words in (10, 100, 1500)], {"type": "completion", "field": "body"}, sequence_len=16
    )
    whole = [row["input_ids"] for row in unlimited(theirs, config)]
    assert [row[0][0] for row in our_sequences(config, theirs.python)] == whole
    assert sum(len(row["input_ids"]) for row in theirs(config)) == len(whole[0]) + len(whole[1]) + 64 * 16
    scan = audit.scan(config, python=theirs.python)
    assert scan.report["examples_with_errors"] == 1 and rows_with(scan, "trainer-rejects") == [2]
    fixed = audit.fix(strategy="chunk", allow_loss=True).manifest["config"]
    assert [token for row in theirs(fixed) for token in row["input_ids"]] == whole[0] + whole[1]


def test_pretraining(theirs):
    write_jsonl("rows.jsonl", [{"text": prose(words)} for words in (10, 400)])
    entry = {"path": "json", "data_files": ["rows.jsonl"], "type": "pretrain"}
    config = write_config(
        USUAL | {"pretraining_dataset": [entry], "max_steps": 1, "pretraining_sample_concatenation": False}
    )
    lengths = [len(row["input_ids"]) for row in unlimited(theirs, config)]
    assert column(scan := audit.scan(config, python=theirs.python), "length") == lengths
    assert scan.report["limits"]["max_length"] == len(theirs(config)[1]["input_ids"])
    fixed = audit.fix(strategy="chunk").manifest["config"]
    assert theirs(fixed) == unlimited(theirs, fixed)


@pytest.mark.parametrize("strategy", ["truncate", "raise"])
def test_what_it_does_at_the_limit(theirs, strategy):
    config = configure(alpaca_rows(), {"type": "alpaca"}, excess_length_strategy=strategy)
    scan = audit.scan(config, python=theirs.python)
    assert ("cuts off the end" if strategy == "truncate" else "raises") in message(scan, "too-long")
    if strategy == "truncate":
        assert [len(row["input_ids"]) for row in theirs(config)] == [min(own, 160) for own in column(scan, "length")]
    else:
        with pytest.raises(RuntimeError, match="exceeds the maximum"):
            theirs(config)


def test_emitted_ids_load(theirs):
    config = configure(alpaca_rows(), {"type": "alpaca"})
    options = {"python": theirs.python, "strategy": "truncate"}
    rows, ids = (audit.fix(config, output=emit, emit=emit, **options).manifest["config"] for emit in ("rows", "ids"))
    assert "labels" in read_jsonl("ids/rows.jsonl")[0]
    assert list(map(sequences_of, theirs(ids))) == list(map(sequences_of, theirs(rows)))
    assert audit.scan(ids, python=theirs.python).ok


def test_code_runs_only_when_trusted(theirs):
    Path("mine").mkdir()
    Path("mine/strategy.py").write_text(STRATEGY)
    config = configure([{"text": prose(9)}], {"type": "mine.strategy"})
    with pytest.raises(audit.AuditError, match="--trust-remote-code"):
        audit.scan(config, python=theirs.python)
    plugged = changed_config(
        config, "plugged.yaml", plugins=["mine.strategy.load"], datasets=[{"path": "rows.jsonl", "type": "completion"}]
    )
    verdict = audit.scan(plugged, python=theirs.python).report["verdict"]
    assert verdict["status"] == "incomplete" and "plugins" in verdict["text"] and not Path("ran").exists()
    assert audit.scan(config, python=theirs.python, trust_remote_code=True).ok and Path("ran").exists()

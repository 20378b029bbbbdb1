import gzip
import json
import math
import sys
from itertools import pairwise

import pytest
from datasets import Dataset, load_dataset
from transformers import AutoTokenizer
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

import audit
from tests.helpers import PROJECT, SMOL, chat, prose, read_jsonl, write_jsonl
from tests.parity.tools import TEMPLATES, our_measures, tiny_llama

QUIET = {"output_dir": "run", "use_cpu": True, "bf16": False, "report_to": "none", "disable_tqdm": True}


def tokenizer_with(template):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template = (TEMPLATES / f"{template}.jinja").read_text()
    return tokenizer


def sft(dataset, template="smollm2", **config):
    return SFTTrainer(
        tiny_llama(49152), SFTConfig(**QUIET | config), train_dataset=dataset, processing_class=tokenizer_with(template)
    )


def assert_equals_sft(rows, template="smollm2", ours=None):
    path = write_jsonl("theirs.jsonl", rows)
    prepared = sft(load_dataset("json", data_files=str(path), split="train"), template, max_length=None).train_dataset
    options = {"model": SMOL, "trainer": "trl", "chat_template": TEMPLATES / f"{template}.jinja"}
    for theirs, (measures, row) in zip(prepared, our_measures(ours or path, **options), strict=True):
        assert measures.ids[row].tolist() == theirs["input_ids"]
        if "completion" in rows[0]:
            assert measures.columns["supervised_tokens"][row] == sum(label != -100 for label in theirs["labels"][1:])


def test_sft_on_generated_rows():
    assert_equals_sft([{"text": prose(9)}, {"text": "ends<|im_end|>"}])
    assert_equals_sft([{"prompt": "Q: ", "completion": "fog"}, {"prompt": "lig", "completion": "ht"}])
    assert_equals_sft([{"prompt": chat(3, 4, 5), "completion": chat(1, 6)[1:]}], "qwen3")


def test_sft_on_public_data(data):
    assert_equals_sft(read_jsonl(data / "openai_toy_chat/toy_chat_fine_tuning.jsonl"))
    assert_equals_sft(read_jsonl(data / "openai_drone_tools/drone_training.jsonl"), "qwen2_5")
    with gzip.open(data / "humaneval/HumanEval.jsonl.gz") as stream:
        assert_equals_sft(
            [{"prompt": row["prompt"], "completion": row["canonical_solution"]} for row in map(json.loads, stream)]
        )
    # TRL renames ShareGPT's keys but not its speakers, so it is given the roles that a template expects.
    glaive = data / "glaive_toolcall_en/glaive_toolcall_en_demo.json"
    roles = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
    rows = [
        {
            "messages": [{"role": roles[turn["from"]], "content": turn["value"]} for turn in row["conversations"]],
            "tools": row["tools"],
        }
        for row in json.loads(glaive.read_text())
    ]
    assert_equals_sft(rows, "qwen2_5", ours=glaive)


def assert_equals_dpo(rows):
    config = DPOConfig(**QUIET, max_length=None)
    trainer = DPOTrainer(
        tiny_llama(49152),
        tiny_llama(49152),
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer_with("smollm2"),
    )
    for theirs, (measures, row) in zip(
        trainer.train_dataset, our_measures(write_jsonl("a.jsonl", rows), model=SMOL), strict=True
    ):
        assert measures.ids[row].tolist() == theirs["prompt_ids"] + theirs["chosen_ids"]
        assert measures.sequences[1].ids[row].tolist() == theirs["prompt_ids"] + theirs["rejected_ids"]
        assert measures.columns["supervised_tokens"][row] == len(theirs["chosen_ids"])


def test_dpo_on_generated_rows():
    assert_equals_dpo([{"prompt": "It is ", "chosen": "foggy", "rejected": " clear"}])
    assert_equals_dpo(
        [{"chosen": "It is foggy", "rejected": other} for other in ("It is clear", "It is fine", "It is")]
    )
    assert_equals_dpo([{"chosen": chat(3, 4, 5, 6), "rejected": chat(3, 4, 5, 2)}])


def test_dpo_on_public_data(data):
    problems = read_jsonl(data / "gsm8k/test.jsonl")[:300]
    pairs = list(pairwise(problems))
    assert_equals_dpo(
        [{"prompt": own["question"], "chosen": own["answer"], "rejected": other["answer"]} for own, other in pairs]
    )
    chats = [row["messages"] for row in read_jsonl(data / "openai_toy_chat/toy_chat_fine_tuning.jsonl")]
    assert_equals_dpo(
        [{"prompt": m[:-1], "chosen": m[-1:], "rejected": [{"role": "assistant", "content": "No."}]} for m in chats]
    )


@pytest.mark.parametrize("emit", ["rows", "ids"])
def test_a_fixed_dataset_trains_with_nothing_cut(emit):
    options = {"model": SMOL, "max_length": 160, "python": sys.executable}
    assert not audit.scan(PROJECT / "examples/chats", **options).ok
    audit.fix(strategy="chunk", output="fixed", emit=emit)
    dataset = load_dataset("fixed", split="train")
    trainer = sft(dataset, max_length=160, max_steps=3, per_device_train_batch_size=2, save_strategy="no")
    assert list(trainer.train_dataset["input_ids"]) == list(sft(dataset, max_length=None).train_dataset["input_ids"])
    assert 0 < trainer.train().training_loss < math.inf

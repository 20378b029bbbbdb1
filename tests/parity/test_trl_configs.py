"""TRL's configs, and its objections, against its own parser, loader and trainers."""

import pytest
from datasets import Dataset, load_dataset
from trl import (
    DatasetMixtureConfig,
    DPOConfig,
    DPOTrainer,
    KTOConfig,
    KTOTrainer,
    ModelConfig,
    ScriptArguments,
    SFTConfig,
    SFTTrainer,
    TrlParser,
    get_dataset,
)

import audit
from tests.helpers import SMOL, chat, prose, write_jsonl
from tests.parity.test_trl import QUIET, sft, tokenizer_with
from tests.parity.tools import TEMPLATES, tiny_llama
from tests.trainers.installed.tools import changed_config, column, supervised, write_config
from tests.trainers.test_configs import TRL_OBJECTS

TRAINERS = {"sft": (SFTTrainer, SFTConfig), "dpo": (DPOTrainer, DPOConfig), "kto": (KTOTrainer, KTOConfig)}
CHATS = [{"messages": chat(*[15, 12] * size)} for size in range(1, 6)]
PROMPTS = [prose(10 + 25 * row) for row in range(5)]


def prepared(config, method):
    """As TRL's own scripts do it."""
    trainer, arguments = TRAINERS[method]
    parser = TrlParser((ScriptArguments, arguments, ModelConfig, DatasetMixtureConfig))
    script, training, _, mixture = parser.parse_args_and_config(["--config", str(config)])
    splits = get_dataset(mixture) if mixture.datasets else load_dataset(script.dataset_name, name=script.dataset_config)
    models = {"model": tiny_llama(49152)} | ({} if method == "sft" else {"ref_model": tiny_llama(49152)})
    dataset, tokenizer = splits[script.dataset_train_split], tokenizer_with("smollm2")
    return list(trainer(**models, args=training, train_dataset=dataset, processing_class=tokenizer).train_dataset)


def figures(row):
    if "labels" in row:
        return len(row["input_ids"]), supervised(row["labels"])
    answers = [len(row[f"{side}_ids"]) for side in ("completion", "chosen", "rejected") if f"{side}_ids" in row]
    return len(row["prompt_ids"]) + max(answers), answers[0]


@pytest.mark.parametrize(
    ("method", "rows", "values"),
    [
        ("sft", CHATS, {}),
        ("sft", CHATS, {"assistant_only_loss": True, "chat_template_path": str(TEMPLATES / "qwen2_5_training.jinja")}),
        ("sft", [{"prompt": own, "completion": " so"} for own in PROMPTS], {"eos_token": "<|endoftext|>"}),
        ("sft", [{"prompt": own, "completion": " so"} for own in PROMPTS], {"completion_only_loss": False}),
        ("dpo", [{"prompt": own, "chosen": " so", "rejected": " not so"} for own in PROMPTS], {}),
        ("kto", [{"prompt": own, "completion": " so", "label": len(own) % 2 == 0} for own in PROMPTS], {}),
    ],
)
def test_a_config_before_and_after_a_fix(method, rows, values):
    write_jsonl("data/train.jsonl", rows)
    write_jsonl("data/test.jsonl", rows[-1:])  # Not read, since nothing is evaluated.
    mixture = {"datasets": [{"path": "json", "data_files": ["data/train.jsonl"]}]}
    data = mixture if values else {"dataset_name": "data"}
    config = write_config(QUIET | {"model_name_or_path": SMOL, "max_length": 100} | data | values)
    scan = audit.scan(config, python="none")
    whole = prepared(changed_config(config, "whole.yaml", max_length=9999), method)
    ours = zip(column(scan, "length"), column(scan, "supervised_tokens"), strict=True)
    assert sorted(ours) == sorted(map(figures, whole))
    manifest = audit.fix(config, strategy="truncate", output="fixed", python="none").manifest
    after = prepared(changed_config(manifest["config"], "after.yaml", max_length=9999), method)
    assert manifest["changed"] and len(after) == len(rows) and max(figures(row)[0] for row in after) <= 100


@pytest.mark.parametrize("why", ["instruction and output", "beside a prompt column"])
def test_trl_raises_where_it_is_said_to(why):
    with pytest.raises(KeyError):
        sft(Dataset.from_list([TRL_OBJECTS[why]]))


@pytest.mark.parametrize("why", ["have no `role`", "as JSON text"])
def test_trl_is_left_with_no_rows(why):
    assert len(sft(Dataset.from_list([TRL_OBJECTS[why]])).train_dataset) == 0


def test_trl_misreads_where_it_is_said_to():
    def fed(why):
        trainer = sft(Dataset.from_list([TRL_OBJECTS[why]]))
        return trainer.processing_class.decode([label for label in trainer.train_dataset[0]["labels"] if label >= 0])

    assert "<|im_start|>human" in fed("the speaker human")
    assert "Be brief." not in fed("never sees the column system")
    assert fed("appends EOS to text") == " fog."
    assert sft(Dataset.from_list([TRL_OBJECTS["ignores completion_mask"]])).train_dataset[0]["labels"] == [5, 6, 2]

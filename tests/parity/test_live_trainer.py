"""`audit.scan_trainer` against real trainers, whose first step shows whether it was right."""

import random

import numpy as np
import pytest
import torch
import transformers as hf
import trl
from datasets import Dataset

import audit
from tests.helpers import BERT, GPT2, SMOL, T5, chat, counts, message, prose, rows_with
from tests.parity.tools import tiny_llama

ARGUMENTS = {"output_dir": "run", "use_cpu": True, "report_to": [], "max_steps": 2, "per_device_train_batch_size": 2}
ARGUMENTS |= {"disable_tqdm": True, "save_strategy": "no", "bf16": False}


def tiny(kind, model_type, **sizes):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1} | sizes
    return kind.from_config(hf.AutoConfig.for_model(model_type, **sizes))


@pytest.fixture
def tokenizer():
    return hf.AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>")


def stock(rows, collator, model=None, **more):
    model = model or tiny(hf.AutoModelForCausalLM, "gpt2", n_positions=16)
    dataset = Dataset.from_list(rows) if isinstance(rows, list) else rows
    return hf.Trainer(model, hf.TrainingArguments(**ARGUMENTS), collator, dataset, **more)


def crashes(trainer):
    try:
        trainer.train()
    except (IndexError, RuntimeError, ValueError):
        return True
    return False


def test_a_token_that_the_script_added(tokenizer):
    tokenizer.add_tokens(["<sail>"])
    rows = [dict(tokenizer(text)) for text in ("the tide", "a <sail> in the fog")]
    trainer = stock(rows, hf.DataCollatorForLanguageModeling(tokenizer, mlm=False))
    result = audit.scan_trainer(trainer)
    assert rows_with(result, "id-out-of-range") == [1] and "<sail> = 50257" in message(result, "id-out-of-range")
    assert result.examples["length"].to_list() == [len(row["input_ids"]) for row in rows] and crashes(trainer)
    trainer = stock(rows, trainer.data_collator)
    trainer.model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    assert audit.scan_trainer(trainer).ok and not crashes(trainer)


@pytest.mark.parametrize(("sizes", "multiple", "long"), [((3, 17), None, [1]), ((3, 13), 12, [0, 1]), ((3, 16), 8, [])])
def test_rows_and_padding_past_the_position_table(tokenizer, sizes, multiple, long):
    collator = hf.DataCollatorForLanguageModeling(tokenizer, mlm=False, pad_to_multiple_of=multiple)
    trainer = stock([{"input_ids": [5] * size} for size in sizes], collator)
    assert rows_with(audit.scan_trainer(trainer), "too-long") == long and crashes(trainer) == bool(long)


def test_faults_of_the_collator(tokenizer):
    rows = [{"input_ids": [5] * size, "labels": [5] * size} for size in (3, 4)]
    for trainer, words in (
        (stock(rows, hf.DataCollatorWithPadding(tokenizer)), "on its batch of 2"),
        (stock([{"input_ids": [5, 6]}] * 2, hf.DataCollatorWithPadding(tokenizer)), "has no labels"),
    ):
        result = audit.scan_trainer(trainer)
        assert counts(result) == {"trainer-rejects": 2} and words in result.examples["detail"][0] and crashes(trainer)


def test_eos_masked_as_padding_and_a_marker_that_never_matches(tokenizer):
    collator = hf.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    rows = [{"input_ids": [5, 6, 7, tokenizer.eos_token_id]}]
    assert counts(audit.scan_trainer(stock(rows, collator, processing_class=tokenizer))) == {"no-stop-token": 1}

    def never_matching(features):
        batch = collator(features)
        return {**batch, "labels": torch.full_like(batch["labels"], -100)}

    assert counts(audit.scan_trainer(stock(rows, never_matching))) == {"no-supervised-tokens": 1}


def test_the_trainer_is_left_as_it_was():
    def losses(scans):
        hf.set_seed(0)
        tokenizer = hf.AutoTokenizer.from_pretrained(BERT)
        rows = Dataset.from_list([dict(tokenizer(prose(9, seed))) for seed in range(6)]).to_iterable_dataset()
        collator = hf.DataCollatorForLanguageModeling(tokenizer, seed=1, mlm_probability=0.5)
        trainer = stock(rows.shuffle(seed=2), collator, tiny(hf.AutoModelForMaskedLM, "bert", intermediate_size=8))
        if scans:
            result = audit.scan_trainer(trainer, stream_rows=4)
            assert result.ok and result.report["examples"] == 4 and "first 4 rows" in result.report["verdict"]["text"]
        drawn = random.random(), np.random.random(), torch.rand(1).item()
        return drawn, trainer.train().training_loss

    assert losses(scans=True) == losses(scans=False)


def test_classes_and_targets():
    bert, t5 = (hf.AutoTokenizer.from_pretrained(name) for name in (BERT, T5))
    rows = [dict(bert("fog"), label=label) for label in (0, 2)]
    model = tiny(hf.AutoModelForSequenceClassification, "bert", intermediate_size=8)
    trainer = stock(rows, hf.DataCollatorWithPadding(bert), model, eval_dataset=Dataset.from_list(rows[:1]))
    result = audit.scan_trainer(trainer)
    assert (
        counts(result)["label-out-of-range"] == 1 and result.examples["split"][-1] == "validation" and crashes(trainer)
    )

    rows = [dict(t5("fog", text_target=prose(size))) for size in (2, 9)]
    model = tiny(hf.AutoModelForSeq2SeqLM, "t5", d_ff=8, decoder_start_token_id=0)
    result = audit.scan_trainer(stock(rows, hf.DataCollatorForSeq2Seq(t5, model), model))
    assert result.ok and result.examples["target_length"].to_list() == [len(row["labels"]) for row in rows]


@pytest.mark.parametrize("options", [{}, {"padding_free": True, "max_length": None}])
def test_trl_supervised(options):
    tokenizer = hf.AutoTokenizer.from_pretrained(SMOL)
    rows = Dataset.from_list([{"prompt": chat(size), "completion": chat(1, 3)[1:]} for size in (3, 9, 20)])
    arguments = trl.SFTConfig(**ARGUMENTS, **options)
    trainer = trl.SFTTrainer(tiny_llama(len(tokenizer)), arguments, train_dataset=rows, processing_class=tokenizer)
    live, files = audit.scan_trainer(trainer), audit.scan(rows, model=SMOL, out=None)
    assert live.ok and live.examples["length", "supervised_tokens"].equals(
        files.examples["length", "supervised_tokens"]
    )


def test_trl_preferences():
    tokenizer = hf.AutoTokenizer.from_pretrained(SMOL)
    rows = Dataset.from_list(
        [{"prompt": "Why?", "chosen": " So.", "rejected": text} for text in (prose(30), " So.", " No.")]
    )
    model, reference = tiny_llama(len(tokenizer)), tiny_llama(len(tokenizer))
    trainer = trl.DPOTrainer(
        model, reference, trl.DPOConfig(**ARGUMENTS), train_dataset=rows, processing_class=tokenizer
    )
    live, files = audit.scan_trainer(trainer), audit.scan(rows, model=SMOL, out=None)
    assert live.examples["length"].equals(files.examples["length"]) and rows_with(live, "pair-collapses") == [1]


def generating(kind, prompts, model, tokenizer, **options):
    arguments = getattr(trl, f"{kind}Config")(**ARGUMENTS, num_generations=2, beta=0.0, **options)
    rows = Dataset.from_list([{"prompt": prompt} for prompt in prompts])
    return getattr(trl, f"{kind}Trainer")(model, reward, arguments, rows, processing_class=tokenizer)


def reward(completions, **_):
    return [float(len(str(own))) for own in completions]


@pytest.mark.parametrize(
    ("kind", "size", "options", "long"),
    [
        ("GRPO", 10, {}, []),
        ("GRPO", 11, {}, [1]),
        ("RLOO", 11, {}, [1]),
        ("GRPO", 8, {"pad_to_multiple_of": 4}, []),
        ("GRPO", 9, {"pad_to_multiple_of": 4}, [1]),
        ("GRPO", 9, {"generation_kwargs": {"max_new_tokens": 8}}, [1]),
    ],
)
def test_a_prompt_must_leave_room_for_its_completion(kind, size, options, long, tokenizer):
    hf.set_seed(0)
    model = tiny(hf.AutoModelForCausalLM, "gpt2", n_positions=16)
    trainer = generating(kind, ["The tide", " fog" * size], model, tokenizer, max_completion_length=6, **options)
    result = audit.scan_trainer(trainer)
    assert rows_with(result, "too-long") == long and set(counts(result)) <= {"too-long"}
    assert result.ok != bool(long) and crashes(trainer) == bool(long)


def test_prompts_are_those_that_grpo_generates_from(monkeypatch):
    tokenizer = hf.AutoTokenizer.from_pretrained(SMOL)
    tokenizer.chat_template = "{{ motto }}" + tokenizer.chat_template
    options = {"max_completion_length": 2, "chat_template_kwargs": {"motto": prose(7)}, "shuffle_dataset": False}
    model, seen = tiny_llama(len(tokenizer)), []
    trainer = generating("GRPO", [chat(3), chat(4, 5, 9)], model, tokenizer, **options)
    result, generate = audit.scan_trainer(trainer), model.generate
    monkeypatch.setattr(model, "generate", lambda **own: seen.append(own["input_ids"].shape[1]) or generate(**own))
    trainer.train()
    assert result.ok and not counts(result) and result.examples["length"].to_list() == seen

    trainer.train_dataset = Dataset.from_list([{"prompt": chat(3)}, {"prompt": None}])
    assert rows_with(audit.scan_trainer(trainer), "trainer-rejects") == [1]
    trainer.rollout_func = reward
    with pytest.raises(audit.AuditError, match="rollout_func builds the prompts"):
        audit.scan_trainer(trainer)


def test_what_is_no_trainer_is_refused():
    with pytest.raises(audit.AuditError, match=r"takes a transformers\.Trainer"):
        audit.scan_trainer("train.yaml")

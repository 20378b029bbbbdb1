"""The rows of each split and the tokens fed, against the datasets that TRL's own scripts prepare."""

import importlib
import sys
from collections import Counter
from pathlib import Path

import pytest
import trl

import audit
from audit.trainers.trl_settings import placed_settings
from tests.helpers import SMOL, chat, message, prose, write_jsonl
from tests.parity.test_trl import QUIET, tokenizer_with
from tests.parity.test_trl_configs import TRAINERS, figures
from tests.parity.tools import TEMPLATES, tiny_llama
from tests.trainers.installed.tools import column, write_config

LIMIT = 64


def entry(name, **more):
    return {"path": "json", "data_dir": "data", "data_files": name} | more


def parser_of(script):
    return importlib.import_module(f"trl.scripts.{script}").make_parser()


def run_script(script, config, monkeypatch):
    """The trainer that the script builds, on a tiny model, and the datasets that it was given."""
    seen = {}

    def build(model, args, train_dataset, eval_dataset, **_):
        args.model_init_kwargs = None
        models = {"model": tiny_llama(49152)} | ({} if script == "sft" else {"ref_model": tiny_llama(49152)})
        seen.update(train=train_dataset, validation=eval_dataset or [])
        given = {"train_dataset": train_dataset, "eval_dataset": eval_dataset}
        seen["trainer"] = TRAINERS[script][0](**models, **given, args=args, processing_class=tokenizer_with("smollm2"))
        raise InterruptedError

    monkeypatch.setattr(trl, TRAINERS[script][0].__name__, build)
    arguments = parser_of(script).parse_args_and_config(["--config", str(config)])
    with pytest.raises(InterruptedError):
        importlib.import_module(f"trl.scripts.{script}").main(*arguments)
    return seen


def write_data(row_of):
    for name, count in (("train", 23), ("test", 7), ("more", 11)):
        rows = [{"id": f"{name}.jsonl:{row}"} | row_of(4 + row * 7 % 60, row + 100 * count) for row in range(count)]
        write_jsonl(f"data/{name}.jsonl", rows)


def completion(words, seed):
    return {"prompt": prose(words, seed), "completion": " and so " + prose(9, seed)}


def preference(words, seed):
    return {"prompt": prose(words, seed), "chosen": " and so " + prose(9, seed), "rejected": " no"}


def long_chat(words, seed):
    return {"messages": [{"role": "user", "content": prose(3, seed)}, *chat(1, 2, 3, words, 2, 5)[1:]]}


EVALUATED = {"dataset_name": "data", "eval_strategy": "epoch"}
SPLITS = {"train": "train.jsonl", "test": ["test.jsonl", "more.jsonl"]}
SLICED = {"datasets": [entry(SPLITS, split="test[30%:]+train[-5:]"), entry("train.jsonl", split="train[15:20]")]}
SHARES = {"datasets": [entry("train.jsonl", fraction=0.3), entry(["test.jsonl", "more.jsonl"], fraction=0.9)]}
ANSWERS_ONLY = {"assistant_only_loss": True, "chat_template_path": str(TEMPLATES / "qwen2_5_training.jinja")}


@pytest.mark.parametrize(
    ("script", "row_of", "values"),
    [
        ("sft", completion, EVALUATED),
        ("sft", completion, SLICED),
        ("sft", long_chat, SLICED | ANSWERS_ONLY),
        ("sft", completion, SHARES | {"packing": True, "shuffle_dataset": True}),
        ("sft", completion, SLICED | {"packing": True, "packing_strategy": "bfd_split"}),
        ("sft", completion, EVALUATED | {"packing": True, "packing_strategy": "wrapped", "eval_packing": False}),
        ("dpo", preference, SHARES),
    ],
)
def test_rows_and_tokens(script, row_of, values, monkeypatch):
    write_data(row_of)
    config = write_config(QUIET | {"model_name_or_path": SMOL, "max_length": LIMIT} | values)
    scan, real = audit.scan(config, python="none"), run_script(script, config, monkeypatch)
    places = [f"{Path(file).name}:{row}" for file, row in zip(column(scan, "file"), column(scan, "row"), strict=True)]
    for split in ("train", "validation"):
        ours = {place for place, own in zip(places, column(scan, "split"), strict=True) if own == split}
        assert ours == {row["id"] for row in real[split]}
    budget, fed = scan.report["budget"], list(real["trainer"].train_dataset)
    assert budget["tokens_fed"] == sum(min(figures(row)[0], LIMIT) for row in fed)
    assert budget["packed_sequences" if values.get("packing") else "examples"] == len(fed)
    if script == "sft" and not values.get("packing"):
        assert budget["tokens_supervised"] == sum(figures(row)[1] for row in fed)


def test_the_sizes_of_a_random_split(monkeypatch):
    write_data(completion)
    values = {"model_name_or_path": SMOL, "test_split_size": 0.17, "eval_strategy": "epoch"}
    config = write_config(QUIET | SHARES | values)
    ours, real = Counter(column(audit.scan(config, python="none"), "split")), run_script("sft", config, monkeypatch)
    assert (ours["train"], ours["validation"]) == (len(real["train"]), len(real["validation"]))


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({"dataset_name": "data", "dataset_train_split": "train[:2]"}, KeyError),
        (SHARES | {"eval_strategy": "epoch"}, KeyError),
        (SHARES | {"streaming": True, "max_steps": 1}, ValueError),
        (SHARES | {"packing": True, "max_length": None}, ValueError),
        (SHARES | {"truncation_mode": "middle"}, ValueError),
        ({"dataset_name": "data", "dataset_streaming": True}, ValueError),
    ],
)
def test_trl_raises_where_it_is_said_to(values, error, monkeypatch):
    write_data(completion)
    config = write_config(QUIET | {"model_name_or_path": SMOL} | values)
    assert message(audit.scan(config, python="none"), "trainer-refuses")
    with pytest.raises(error):
        run_script("sft", config, monkeypatch)


def test_its_parser_refuses_in_its_own_words_but_not_for_this_machine():
    write_data(completion)
    values = {"model_name_or_path": SMOL, "dataset_name": "data", "bf16": True, "tf32": True, "deepspeed": "ds.json"}
    assert audit.scan(write_config(values), python=sys.executable).ok
    scan = audit.scan(
        write_config(values | {"eval_strategy": "epoch", "load_best_model_at_end": True}), python=sys.executable
    )
    assert "requires the save and eval strategy to match" in message(scan, "trainer-refuses")


@pytest.mark.parametrize("script", ["sft", "dpo", "kto", "reward", "grpo", "rloo"])
def test_every_setting_is_placed(script):
    names = {name for kind in parser_of(script).dataclass_types for name in kind.__dataclass_fields__}
    assert not {name for name in names if not name.startswith("_")} - set().union(*placed_settings())

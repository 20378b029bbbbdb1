import json
from dataclasses import replace
from pathlib import Path

import pytest

import audit
from audit.model.files import locate
from audit.model.limits import read_facts
from audit.plan.chosen_model import STAND_IN, STAND_IN_FACTS
from tests.helpers import GPT2, ROBERTA, T5, message, rows_with, run, scan_rows

LINEAR = {"rope_type": "linear", "factor": 8.0}
POSITIONS = {"max_position_embeddings": 4096}
ORIGINAL = "original_max_position_embeddings"


def limits_of(**config):
    Path("model").mkdir(exist_ok=True)
    Path("model/config.json").write_text(json.dumps(config))
    return audit.model_limits("model")


def test_every_measured_model_type(data):
    measured = [json.loads(line) for line in (data / "model-limits.jsonl").open()]
    assert len(measured) == 234
    for row in measured:
        limits = limits_of(**row["config"])
        found = (
            limits.max_length if limits.hard_limit else None,
            limits.max_target_length if limits.hard_target_limit else None,
            limits.embedding_rows,
            limits.assumed,
        )
        assert found == (row["longest_input"], row.get("longest_target"), row["embedding_rows"], False), row[
            "model_type"
        ]


@pytest.mark.parametrize(
    ("config", "length", "hard"),
    [
        ({"model_type": "roberta", "max_position_embeddings": 130, "pad_token_id": 1}, 128, True),
        ({"model_type": "roberta", "max_position_embeddings": 130, "pad_token_id": 0}, 129, True),
        ({"model_type": "mpnet", "max_position_embeddings": 514, "pad_token_id": 0}, 512, True),
        ({"model_type": "gptj", "n_positions": 2048}, 2048, True),
        ({"model_type": "deberta-v2", "max_position_embeddings": 512, "position_biased_input": False}, 512, False),
        ({"model_type": "esm", "max_position_embeddings": 1026, "position_embedding_type": "rotary"}, 1026, False),
        ({"model_type": "mistral", "max_position_embeddings": 32768, "sliding_window": 4096}, 32768, False),
        ({"model_type": "bloom", "max_length": 20}, None, False),
        ({"model_type": "kimi_linear", "model_max_length": 1e30}, None, False),
        ({"model_type": "gemma3", "max_position_embeddings": 9, "text_config": {"vocab_size": 5}}, 131072, False),
        ({"model_type": "own", "max_position_embeddings": 9, "text_config": {"vocab_size": 5}}, None, False),
        ({"model_type": "xlnet", "max_position_embeddings": -1}, None, False),
        ({"model_type": "llama", "max_position_embeddings": 4096, "rope_scaling": LINEAR}, 4096, False),
        ({"model_type": "llama", "rope_scaling": LINEAR, "max_sequence_length": 32768} | POSITIONS, 32768, False),
        ({"model_type": "llama", "rope_scaling": LINEAR | {ORIGINAL: 512}} | POSITIONS, 4096, False),
        ({"model_type": "llama", "rope_scaling": LINEAR | {ORIGINAL: 4096}} | POSITIONS, 32768, False),
        ({"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", "rope_scaling": LINEAR}}, 131072, False),
        (
            {
                "model_type": "qwen2",
                "max_position_embeddings": 32768,
                "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768},
            },
            131072,
            False,
        ),
        (
            {
                "model_type": "llama",
                "max_position_embeddings": 131072,
                "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 8192},
            },
            131072,
            False,
        ),
    ],
)
def test_config_switches(config, length, hard):
    limits = limits_of(**config)
    assert (limits.max_length, limits.hard_limit, limits.assumed) == (length, hard, False)


def test_each_side_of_a_composite_has_its_own_limit():
    limits = limits_of(
        model_type="encoder-decoder",
        encoder={"model_type": "roberta", "max_position_embeddings": 514, "vocab_size": 7},
        decoder={"model_type": "gpt2", "n_positions": 1024, "vocab_size": 9},
    )
    assert (limits.max_length, limits.max_target_length, limits.embedding_rows) == (512, 1024, 7)


def test_unknown_type_is_assumed():
    limits = limits_of(model_type="brand-new", max_position_embeddings=777, vocab_size=10)
    assert (limits.max_length, limits.hard_limit, limits.assumed) == (777, False, True)
    assert "assumed" in limits.explanation["max_length"]


def test_hub_models():
    assert audit.model_limits(ROBERTA).max_length == 512
    assert not audit.model_limits(T5).hard_limit
    sentences = audit.model_limits("sentence-transformers/all-mpnet-base-v2")
    assert (sentences.max_length, sentences.hard_limit) == (384, False)


def test_the_stand_in_matches_its_real_config():
    assert read_facts(locate(STAND_IN, tokenizer=False)) == replace(STAND_IN_FACTS, stop_ids=(50256,))


def test_adapter_takes_its_base_model_and_its_own_resized_embedding():
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": GPT2}))
    assert audit.model_limits("adapter").embedding_rows == 50257
    header = json.dumps({"base_model.model.transformer.wte.weight": {"shape": [50260, 8]}}).encode()
    Path("adapter/adapter_model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    limits = audit.model_limits("adapter")
    assert (limits.max_length, limits.embedding_rows) == (1024, 50260)


def test_an_adapters_virtual_tokens_take_positions():
    Path("adapter").mkdir()
    Path("adapter/adapter_config.json").write_text(
        json.dumps({"base_model_name_or_path": GPT2, "num_virtual_tokens": 10})
    )
    limits = audit.model_limits("adapter")
    assert (limits.max_length, limits.hard_limit) == (1014, True) and "10 virtual" in limits.explanation["max_length"]


def test_command_shows_the_arithmetic():
    limits_of(model_type="roberta", max_position_embeddings=130, pad_token_id=1, vocab_size=30000)
    assert "130 positions - pad id 1 - 1 = 128" in run("model", "model").stdout
    assert json.loads(run("model", "model", "--json").stdout)["max_length"] == 128


@pytest.mark.parametrize(
    "content", ["{not json", "[]", '{"model_type": "led", "max_position_embeddings": 8, "attention_window": "x"}']
)
def test_a_broken_config_is_named(content):
    Path("config.json").write_text(content)
    with pytest.raises(audit.AuditError, match=r"config\.json"):
        audit.model_limits(".")


@pytest.mark.parametrize("spell", [str, float, lambda number: f" {number}.0"])
def test_quoted_and_float_valued_numbers_are_read(spell):
    sizes = {
        "max_position_embeddings": 130,
        "pad_token_id": 3,
        "vocab_size": 100,
        "type_vocab_size": 2,
        "num_labels": 5,
    }
    head = {"model_type": "roberta", "architectures": ["RobertaForSequenceClassification"]}
    limits_of(**head, **sizes)
    plain = read_facts(locate("model", False))
    limits_of(**head, **{key: spell(size) for key, size in sizes.items()})
    assert read_facts(locate("model", False)) == plain
    assert (plain.crash_length, plain.limits.embedding_rows, plain.type_rows, plain.num_labels) == (126, 100, 2, 5)


@pytest.mark.parametrize("value", ["many", "", "4k", 16.5, -5, True, [16], {"n": 16}, float("nan")])
@pytest.mark.parametrize(
    ("file", "key"),
    [
        ("config.json", "max_position_embeddings"),
        ("config.json", "vocab_size"),
        ("config.json", "pad_token_id"),
        ("config.json", "type_vocab_size"),
        ("sentence_bert_config.json", "max_seq_length"),
        ("adapter_config.json", "num_virtual_tokens"),
    ],
)
def test_an_unusable_limit_names_its_file_and_key(file, key, value):
    config = {"model_type": "roberta", "max_position_embeddings": 130, "vocab_size": 100}
    limits_of(**config)
    Path("model", file).write_text(json.dumps(config | {key: value}))
    with pytest.raises(audit.AuditError, match=f"^{key} in model.{file} is "):
        audit.model_limits("model")


def test_a_nested_key_is_named_in_full():
    with pytest.raises(audit.AuditError, match=r"text_config\.rope_scaling\.factor in"):
        limits_of(text_config={"max_position_embeddings": 8, "rope_scaling": {"type": "yarn", "factor": "x"}})


def test_generation_stops_on_the_ids_of_its_own_config_first():
    limits_of(model_type="llava", text_config={"eos_token_id": 2})
    assert read_facts(locate("model", False)).stop_ids == (2,)
    Path("model/generation_config.json").write_text('{"do_sample": true}')
    assert read_facts(locate("model", False)).stop_ids == (2,)
    Path("model/generation_config.json").write_text('{"eos_token_id": [7, 0]}')
    assert read_facts(locate("model", False)).stop_ids == (7, 0)


def test_a_row_between_two_readings_of_linear_scaling_is_not_ready():
    limits_of(model_type="llama", vocab_size=50257, max_position_embeddings=128, rope_scaling=LINEAR)
    short, between = {"text": "a" + " a" * 99}, {"text": "a" + " a" * 299}
    options = {"model": "model", "tokenizer": GPT2}  # whose own limit of 1,024 says nothing of this model
    assert scan_rows([short], add_eos=True, **options).report["verdict"]["status"] == "clean"
    for trainer in (None, "trl"):
        result = scan_rows([short, between], trainer=trainer, **options)
        assert rows_with(result, "too-long") == [1] and "pass --max-length 1024" in message(result, "too-long")
    assert scan_rows([short, between], max_length=1024, **options).ok
    for stated in (128, 1024):
        Path("model/tokenizer_config.json").write_text(json.dumps({"model_max_length": stated}))
        assert audit.model_limits("model").max_length == stated

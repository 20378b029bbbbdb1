"""Sizes and rows of the token tables, against what transformers builds and safetensors writes."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import save_file
from transformers import CONFIG_MAPPING, AutoConfig

from audit.model.class_defaults import SIZES
from audit.model.files import locate
from audit.model.limits import read_facts
from audit.model.weights import all_zero_rows
from tests.parity.test_forward_passes import TINY
from tests.parity.tools import crashes, tiny_llama


def facts():
    return read_facts(locate("model", False))


def save_tables(config, tables):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps(config))
    save_file(tables, "model/model.safetensors")


def test_the_defaults_are_those_of_the_classes():
    for kind, sizes in SIZES.items():
        config = CONFIG_MAPPING[kind]()
        assert {key: getattr(config, key) for key in sizes} == sizes, kind


@pytest.mark.parametrize(
    ("kind", "inner"),
    [("gemma3", {}), ("llava", {}), ("llava", {"model_type": "mistral"}), ("paligemma", {}), ("clip", {})],
)
def test_a_text_config_that_leaves_out_its_defaults(kind, inner):
    Path("model").mkdir()
    Path("model/config.json").write_text(json.dumps({"model_type": kind, "text_config": inner | {"use_cache": False}}))
    theirs, limits = AutoConfig.from_pretrained("model").text_config, facts().limits
    assert (limits.max_length, limits.embedding_rows) == (theirs.max_position_embeddings, theirs.vocab_size)
    assert not limits.assumed and "default" in limits.explanation["max_length"]


@pytest.mark.parametrize("language", [TINY | {"model_type": "llama"}, TINY | {"model_type": "opt", "ffn_dim": 16}])
def test_instructblip_has_a_smaller_table_that_text_does_not_meet(language):
    config = transformers.InstructBlipConfig(
        vision_config=TINY, qformer_config=TINY | {"vocab_size": 50}, text_config=language | {"vocab_size": 99}
    )
    model = transformers.InstructBlipForConditionalGeneration(config)
    model.save_pretrained("model")
    assert facts().limits.embedding_rows == model.get_input_embeddings().num_embeddings == 99


@pytest.mark.parametrize("other", ["talker.model", "unheard_of"])
def test_the_text_models_table_is_told_from_the_others(other):
    config = {"model_type": "qwen2_5_omni", "thinker_config": {"text_config": {"vocab_size": 100}}}
    sizes = {"thinker.model.embed_tokens.weight": 104, f"{other}.embed_tokens.weight": 40}
    save_tables(config, {name: torch.ones(rows, 2) for name, rows in sizes.items()})
    assert facts().limits.embedding_rows == 104


def test_an_output_table_that_is_smaller():
    sizes = TINY | {"num_key_value_heads": 2, "cross_attention_layers": [], "pad_token_id": 0}
    model = transformers.MllamaForCausalLM(transformers.MllamaTextConfig(vocab_size=100, **sizes))
    assert not crashes(model, [5, 100]) and crashes(model, [5, 100], labels=torch.tensor([[5, 100]]))
    for save in (model.config.save_pretrained, model.save_pretrained):
        save("model")
        assert (facts().limits.embedding_rows, facts().output_rows) == (108, 100)
    tiny_llama(100).save_pretrained("model")
    assert facts().output_rows is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn])
def test_rows_that_are_all_zero(dtype):
    model = tiny_llama(100)
    table = model.get_input_embeddings().weight.data
    table[[3, 50, 98, 99]] = 0.0
    table[7] = -0.0
    table[50, -1] = -2.0  # In some formats only its last byte is set.
    model.to(dtype).save_pretrained("model", max_shard_size="4KB")
    assert all_zero_rows(locate("model", False)) == [3, 7, 98, 99]


def test_rows_that_cannot_be_read_are_not_called_trained():
    save_tables({}, {"wte.weight": torch.zeros(9, 4)})
    path, files = Path("model/model.safetensors"), locate("model", False)
    path.write_bytes(path.read_bytes()[:-1])
    assert all_zero_rows(files) is None
    save_file({"wte.weight": torch.zeros(9, 4, dtype=torch.int8)}, path)
    assert all_zero_rows(files) is None
    path.unlink()
    assert all_zero_rows(files) is None

"""Limits and incidents, proven by running tiny real models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

import audit
from audit.diagnose.run import diagnose
from tests.formats.ids.test_token_files import write_internevo
from tests.helpers import GPT2, ROBERTA, copy_model, counts, message, read_jsonl, rows_with, write_jsonl
from tests.parity.tools import crashes, tiny_llama

TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY_PAIR = {"d_model": 16} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 16))
}
PROPHET_DECODER = {"d_model": 16, "hidden_size": 16, "num_decoder_layers": 1, "is_encoder_decoder": False}
# The types that AutoModel does not build for text alone.
CLASSES = {
    "trocr": "TrOCRForCausalLM",
    "whisper": "WhisperForCausalLM",
    "prophetnet": "ProphetNetForCausalLM",
    "siglip_text_model": "SiglipTextModel",
    "chinese_clip_text_model": "ChineseCLIPTextModel",
    "altclip_text_model": "AltCLIPTextModel",
}
REFORMER = {
    "attn_layers": ["local"],
    "attention_head_size": 8,
    "axial_pos_embds_dim": [8, 8],
    "local_attn_chunk_length": 8,
}


@pytest.mark.parametrize(
    ("kind", "switches"),
    [
        ("bert", {}),
        ("roberta", {"pad_token_id": 0}),
        ("roberta", {"pad_token_id": 3}),
        ("mpnet", {"pad_token_id": 0}),
        ("longformer", {"attention_window": 16}),
        ("deberta", {"position_biased_input": False}),
        ("deberta-v2", {"position_biased_input": False, "relative_attention": True}),
        ("esm", {"position_embedding_type": "rotary", "pad_token_id": 1}),
        ("esm", {"position_embedding_type": "absolute", "pad_token_id": 2}),
        ("tapas", {"reset_position_index_per_cell": False}),
        ("big_bird", {"block_size": 4, "num_random_blocks": 1}),
        ("big_bird", {"attention_type": "original_full", "block_size": 4}),
        ("reformer", REFORMER | {"axial_pos_shape": [6, 6]}),
        ("reformer", REFORMER | {"axial_pos_embds": False}),
        ("clip_text_model", {}),
        ("siglip_text_model", {}),
        ("chinese_clip_text_model", {}),
        ("altclip_text_model", {}),
        ("splinter", {}),
        ("markuplm", {}),
        ("lilt", {"hidden_size": 48}),
        ("layoutlmv3", {"hidden_size": 24, "coordinate_size": 4, "shape_size": 4, "visual_embed": False}),
        ("mpt", {"d_model": 16, "n_heads": 2, "n_layers": 1, "max_seq_len": 40}),
        ("whisper", TINY_PAIR | {"max_target_positions": 40, "pad_token_id": 0}),
        ("prophetnet", PROPHET_DECODER),
        ("gptj", {"rotary_dim": 4}),
        ("falcon", {"alibi": True}),
        ("llama", {}),
        ("trocr", {"use_learned_position_embeddings": False, "decoder_ffn_dim": 16}),
        (
            "led",
            TINY_PAIR
            | {"attention_window": [16], "max_encoder_position_embeddings": 70, "max_decoder_position_embeddings": 30},
        ),
        ("bart", TINY_PAIR),
    ],
    ids=lambda value: value if isinstance(value, str) else "-".join(value)[:40],
)
def test_config_switches(kind, switches):
    sizes = {} if "d_model" in switches else TINY
    config = AutoConfig.for_model(kind, **{"vocab_size": 99, "max_position_embeddings": 70} | sizes | switches)
    config.save_pretrained("model")
    limits = audit.model_limits("model")

    def fails(length, target=2):
        model = (getattr(transformers, CLASSES[kind]) if kind in CLASSES else AutoModel.from_config)(config).eval()
        more = {"decoder_input_ids": torch.full((1, target), 5)} if config.is_encoder_decoder else {}
        return crashes(model, [5] * length, **more)

    assert not fails(limits.max_length)
    assert fails(limits.max_length + 1) == fails(200) == limits.hard_limit
    if config.is_encoder_decoder:
        assert not fails(4, limits.max_target_length) and fails(4, limits.max_target_length + 1)


def test_led_decodes_a_source_that_has_no_target():
    tables = {"max_encoder_position_embeddings": 64, "max_decoder_position_embeddings": 30}
    config = AutoConfig.for_model("led", vocab_size=99, attention_window=[16], **TINY_PAIR, **tables)
    config.save_pretrained("model")
    model, rows = AutoModel.from_config(config).eval(), [{"input_ids": [5] * size} for size in (30, 31, 64)]
    crashing = [number for number, row in enumerate(rows) if crashes(model, row["input_ids"])]
    for options in ({}, {"max_length": 64}):
        assert rows_with(audit.scan(write_jsonl("a.jsonl", rows), model="model", **options), "too-long") == crashing
    assert crashing == [1, 2]
    assert audit.scan(write_jsonl("b.jsonl", [row | {"labels": [5, 6]} for row in rows]), model="model").ok


def test_real_weights_overrule_the_config():
    model = tiny_llama(100)
    model.resize_token_embeddings(108)
    model.save_pretrained("model")
    config = Path("model/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"vocab_size": 100}))
    assert audit.model_limits("model").embedding_rows == 108


def tiny_version(folder):
    return AutoModel.from_config(AutoConfig.from_pretrained(folder, **TINY)).eval()


def assert_settled(path, fails, rule, strategy, **options):
    """The scan names exactly the rows that crash, and every fixed row runs."""
    crashing = [number for number, row in enumerate(read_jsonl(path)) if fails(row)]
    side = options.pop("side", None)
    result = audit.scan(path, **options)
    assert crashing and rows_with(result, rule) == crashing
    assert result.report["examples_with_errors"] == len(crashing)
    audit.fix(strategy=strategy, output="fixed", side=side)
    fixed = read_jsonl(f"fixed/{path}")
    assert not any(map(fails, fixed))
    return result, fixed


def test_trlx():
    config = AutoConfig.from_pretrained(GPT2, n_embd=16, n_layer=1, n_head=2)
    model, tokenizer = AutoModelForCausalLM.from_config(config).eval(), AutoTokenizer.from_pretrained(GPT2)

    def fails(row):
        ids = tokenizer(row["prompt"], return_tensors="pt")
        try:
            # RL scores the prompt together with all that was generated.
            model.transformer(model.generate(**ids, min_new_tokens=48, max_new_tokens=48, do_sample=False))
        except IndexError:
            return True
        return False

    write_jsonl("a.jsonl", [{"prompt": " the" * (size - 1) + " end"} for size in (10, 976, 977, 1000, 8000)])
    result, fixed = assert_settled("a.jsonl", fails, "too-long", "truncate", model=GPT2, reserve=48, side="left")
    assert result.report["limits"]["max_length"] == 976 and "crash" in message(result, "too-long")
    assert len(fixed) == 5 and all(row["prompt"].endswith(" end") for row in fixed)


def test_robertuito():
    folder = copy_model(ROBERTA, "model", {"max_position_embeddings": 130}, {"model_max_length": int(1e30)})
    model, tokenizer = tiny_version(folder), AutoTokenizer.from_pretrained(folder)
    write_jsonl("a.jsonl", [{"text": " the" * (size - 2)} for size in (20, 128, 129, 130, 400)])

    def fails(row):
        return crashes(model, tokenizer(row["text"], truncation=True)["input_ids"])

    result, _ = assert_settled("a.jsonl", fails, "too-long", "chunk", model=folder)
    assert counts(result) == {"too-long": 3, "misleading-max-length": 1}
    assert "130 positions - pad id 1 - 1 = 128" in str(result)


def test_internevo():
    model = tiny_llama(92544)
    model.config.save_pretrained("model")
    write_internevo("a.bin", [[1, -333, -92543, 5, 2], [1, -333, 103167, 13, 103166, 2], [1, -103167, 7]])
    result, _ = assert_settled(
        "a.bin", lambda row: crashes(model, np.abs(row["tokens"]).tolist()), "id-out-of-range", "drop", model="model"
    )
    assert [bad["id"] for bad in result.report["statistics"]["bad_ids"]] == [103167, 103166]


def test_yi():
    tokenizer, model = AutoTokenizer.from_pretrained(GPT2), tiny_llama(64000)
    tokenizer.add_tokens(
        [f"<filler{number}>" for number in range(64000 - len(tokenizer))] + ["<|startoftext|>", "<|stop|>"]
    )
    for part in (tokenizer, model.config):
        part.save_pretrained("model")
    write_jsonl("a.jsonl", [{"input_ids": ids} for ids in ([5, 63999], [64000, 5], [5, 64001])])
    result, _ = assert_settled(
        "a.jsonl", lambda row: crashes(model, row["input_ids"]), "id-out-of-range", "drop", model="model"
    )
    assert "<|startoftext|> = 64000" in message(result, "id-out-of-range")
    summary = str(audit.scan("fixed", model="model"))
    assert "no row exceeds these limits" in summary and "sharded-loading faults" in summary


def test_openchatkit():
    folder = copy_model(GPT2, "model")
    AutoConfig.for_model("gpt_neox", vocab_size=50304, max_position_embeddings=2048, **TINY).save_pretrained(folder)
    write_jsonl("a.jsonl", [{"text": " the" * 4158}])
    assert not crashes(tiny_version(folder), [262] * 4158)
    assert "beyond the trained context of 2,048" in message(audit.scan("a.jsonl", model=folder), "too-long")
    packed = audit.scan("a.jsonl", model=folder, packed=True)
    assert packed.ok and [(finding.rule, finding.severity) for finding in packed.findings] == [("too-long", "note")]


def test_a_pad_id_crashes_under_a_zero_mask():
    folder = copy_model(GPT2, "model", tokenizer_config={"pad_token": "<pad>"})
    assert crashes(tiny_version(folder), [5, 50257], attention_mask=torch.tensor([[1, 0]]))
    assert "special-id-out-of-range" in counts(audit.scan(write_jsonl("a.jsonl", [{"text": "a"}]), model=folder))


@pytest.mark.parametrize(("ids", "lookup"), [([5] * 1025, "position"), ([50257], "token")])
def test_diagnose_reads_a_real_trace(ids, lookup):
    import traceback

    with pytest.raises(IndexError) as caught:
        tiny_version(GPT2)(torch.tensor([ids]))
    assert [found.lookup for found in diagnose("".join(traceback.format_exception(caught.value)).splitlines())] == [
        lookup
    ]

"""With no training environment, ids equal those of AutoTokenizer, which rebuilds many tokenizers from their class."""

import json
import random

import pytest
from transformers import AutoTokenizer
from transformers.models.auto import tokenization_auto

from audit.model.files import locate
from audit.tokenizing import registered
from audit.tokenizing.classes import CLASSES
from audit.tokenizing.engine import Engine
from audit.tokenizing.tokenizer import load_tokenizer
from tests.helpers import BERT, GPT2, SMOL, T5, XLMR, copy_model
from tests.texts import awkward_texts


def assert_equal_to_autotokenizer(model):
    spec = load_tokenizer(locate(str(model), True), "none", False)
    theirs = AutoTokenizer.from_pretrained(model)
    added = [token.content for token in theirs.added_tokens_decoder.values()]
    texts = awkward_texts(300, [*spec.special_tokens.values(), *random.Random(0).sample(added, min(len(added), 9))])
    pairs = list(zip(texts[:30], texts[30:60], strict=True))
    engine = Engine(spec)
    ids = engine.encode([*texts, *pairs])
    for row, expected in enumerate(theirs(texts)["input_ids"] + theirs(pairs)["input_ids"]):
        assert ids[row].tolist() == expected, [*texts, *pairs][row]
    if "token_type_ids" in theirs.model_input_names:
        assert spec.feeds_type_ids and engine.type_ids(pairs) == theirs(pairs)["token_type_ids"]
    assert spec.special_tokens == theirs.special_tokens_map
    assert (spec.size, spec.known_difference) == (len(theirs), None)


@pytest.mark.parametrize(
    "model",
    [
        SMOL,
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "answerdotai/ModernBERT-base",
        "distilbert/distilbert-base-cased-distilled-squad",
        "facebook/bart-large-cnn",
        "google/flan-t5-small",
        "openai/whisper-tiny",
        "sentence-transformers/all-mpnet-base-v2",
        XLMR,
    ],
)
def test_hub_models(model):
    assert_equal_to_autotokenizer(model)


@pytest.mark.parametrize("name", sorted(CLASSES))
def test_each_class_puts_its_own_steps_around_a_vocabulary(name):
    source = {"BPE": SMOL, "WordPiece": BERT, "Unigram": T5}[CLASSES[name].model]
    source = "openai/whisper-tiny" if name == "WhisperTokenizer" else source
    folder = copy_model(source, "model", {"model_type": "own"}, {"tokenizer_class": name})
    stored = json.loads((folder / "tokenizer.json").read_text())
    wrong = {"normalizer": {"type": "Lowercase"}, "pre_tokenizer": {"type": "Whitespace"}, "decoder": None}
    (folder / "tokenizer.json").write_text(json.dumps(stored | wrong))
    assert_equal_to_autotokenizer(folder)


@pytest.mark.parametrize(
    ("kind", "declared"),
    [
        ("qwen2", "LlamaTokenizerFast"),
        ("qwen3", "GPT2Tokenizer"),
        ("qwen3", None),
        ("granite", "GPT2Tokenizer"),
        ("llama", "LlamaTokenizerFast"),
        ("llama", None),
        ("gpt2", "PreTrainedTokenizerFast"),
    ],
)
def test_the_model_type_and_the_declared_class_decide_together(kind, declared):
    config = {"tokenizer_class": declared, "add_prefix_space": True}
    folder = copy_model(SMOL, "model", tokenizer_config=config)
    (folder / "config.json").write_text(json.dumps({"model_type": kind}))
    assert_equal_to_autotokenizer(folder)


def test_a_class_drops_added_tokens_that_its_config_does_not_list():
    folder = copy_model(GPT2, "model", tokenizer_config={"added_tokens_decoder": {"50300": {"content": "Step"}}})
    stored = json.loads((folder / "tokenizer.json").read_text())
    stored["added_tokens"].append(stored["added_tokens"][0] | {"id": 50257, "content": "and  2"})
    (folder / "tokenizer.json").write_text(json.dumps(stored))
    assert_equal_to_autotokenizer(folder)


def test_the_registered_classes_are_those_of_transformers():
    # With mistral-common installed, transformers registers a class that falls back to the stored file.
    theirs = {
        kind: name.removesuffix("Fast").replace("MistralCommonBackend", registered.AS_STORED)
        for kind, name in tokenization_auto.TOKENIZER_MAPPING_NAMES.items()
        if name
    }
    built = {kind: name for kind, name in theirs.items() if name in (*CLASSES, registered.AS_STORED)}
    assert (built, theirs.keys() - built.keys()) == (registered.CLASS_OF_TYPE, registered.OTHER_TYPES)
    assert tokenization_auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS == registered.OVERRULED_TYPES
    assert tuple(tokenization_auto.MODEL_IDS_TO_TOKENIZERS_BACKEND) == registered.STORED_BY_NAME

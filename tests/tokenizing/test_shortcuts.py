"""Every shortcut gives the ids of the tokenizers library, or is not used.

CURRENT_TOKENIZERS names a folder that fetch_current.sh has filled, and TEST_DATA may name one of real text.
"""

import copy
import json
import os
import random
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from audit.core.arrays import ID_TYPE
from audit.model.files import locate
from audit.tokenizing import steps
from audit.tokenizing.compiled import encoding_threads
from audit.tokenizing.engine import Engine
from audit.tokenizing.known_words import KnownWords
from audit.tokenizing.shortcuts import PATTERNS, SecondEngine, Worth, is_settled
from audit.tokenizing.spec import Traits, make_spec
from audit.tokenizing.tokenizer import load_tokenizer
from tests.helpers import BERT, GPT2, ROBERTA, SMOL, T5, XLMR, prose

CASES = int(os.environ.get("FUZZ_CASES", "1500"))
CURRENT = ("qwen3", "llama3_1", "gemma3", "gptoss")
BITS = [
    *" \n\r\t\x0b\x0c\x00\x1c\x1f\x7f\x85\xa0\xad\u2028\u3000\u200b\u200d\ufeff\ufe0f▁'’-=/<>.0€ſİK\u0301\u0600\u0e33",
    *(
        "  ",
        " ",
        " ",
        "\r\n",
        "\n\n",
        "'s",
        "'LL",
        "'T",
        "the",
        "The",
        "HTTP",
        "12345",
        "中文",
        "한",
        "👍🏽",
        "></",
        "> </",
    ),
]


def current_tokenizer(name):
    folder = os.environ.get("CURRENT_TOKENIZERS")
    if not folder or not Path(folder, name, "tokenizer.json").exists():
        give_up = pytest.fail if os.environ.get("TESTS_REQUIRE_TOOLS") else pytest.skip
        give_up(f"CURRENT_TOKENIZERS names no folder with {name}: fill one with tests/tokenizing/fetch_current.sh")
    return str(Path(folder, name))


@cache
def spec_of(name):
    return load_tokenizer(locate(current_tokenizer(name) if name in CURRENT else name, True), "none", False)


@cache
def small_backend():
    """GPT-2's first merges, which load in no time."""
    backend = json.loads(spec_of(GPT2).backend)
    model = backend["model"]
    model["merges"] = model["merges"][:2000]
    model["vocab"] = {token: index for token, index in model["vocab"].items() if index < 2256}
    backend["added_tokens"] = [added("<|end|>", 2256)]
    return backend


def added(content, index, **options):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": content, "special": True} | flags | options


def small(**changes):
    return make_spec(copy.deepcopy(small_backend()) | changes, Traits(), "test")


@dataclass(frozen=True)
class Forced:
    """Is used even where the reference is as quick, and can be made to go wrong."""

    real: object
    spoil: object = None

    def worth(self, reference_is_fast):
        return Worth(threads=1)

    def load(self, backend, reference):
        encode = self.real.load(backend, reference)
        return (lambda texts: list(map(self.spoil, texts, encode(texts)))) if self.spoil else encode


def engine_of(spec, spoil=None):
    if isinstance(spec.shortcut, SecondEngine):
        pytest.importorskip("gigatoken")
    return Engine(replace(spec, shortcut=Forced(spec.shortcut, spoil)))


def awkward_texts(spec):
    chance = random.Random(0)
    tokens = [*spec.added_tokens[:3], *spec.added_tokens[-3:]]

    def bit():
        kind = chance.random()
        if kind < 0.1:
            code = chance.randrange(chance.choice((128, 0x3000, 0xD800, sys.maxunicode)))
            return "x" if 0xD800 <= code < 0xE000 else chr(code)
        if kind < 0.15:
            return chance.choice(tokens)[: chance.choice((None, None, -1))]
        return chance.choice(BITS) * chance.choice((1, 1, 1, 1, 2, 3, 33))

    return ["".join(bit() for _ in range(chance.randrange(14))) for _ in range(CASES)]


def real_texts():
    folder = os.environ.get("TEST_DATA")
    paths = sorted(path for path in Path(folder).glob("*/*") if path.suffix in (".json", ".txt")) if folder else []
    texts = [path.read_text(errors="replace") for path in paths]
    return [text[at : at + 2000] for text in texts for at in range(0, min(len(text), CASES * 20), 2000)]


def assert_equal_to_reference(spec):
    engine = engine_of(spec)
    texts = [*awkward_texts(spec), *real_texts()]
    rows = spec.shortcut.load(spec.backend, engine.reference_ids)(texts)
    pairs = zip(texts, rows, engine.reference_ids(texts), strict=True)
    assert [text for text, row, right in pairs if row not in (None, right)] == []
    assert rows.count(None) < 0.7 * len(rows)


@pytest.mark.parametrize("name", [GPT2, ROBERTA, T5, *CURRENT])
def test_a_shortcut_gives_the_references_ids(name):
    assert_equal_to_reference(spec_of(name))


@pytest.mark.parametrize("name", [T5, XLMR])
def test_new_words_that_share_a_text_keep_their_own_ids(name):
    spec = spec_of(name)
    reference, asked = Engine(replace(spec, shortcut=None)).reference_ids, []
    encode = spec.shortcut.load(spec.backend, lambda texts: asked.append(len(texts)) or reference(texts))
    words = [f"word{number}" for number in range(500)]
    assert encode(words) == reference(words) and sum(asked) < 10
    awkward = ["€", "a €", "€€ b", "€5", "\u200b", "\x7f c", "\ufeff€"]
    assert encode(awkward) == reference(awkward)


def test_two_ids_that_spell_the_separator_between_them_are_not_parted():
    ids = {"€": [0x01010000], "a": [0x00000002, 0x00000101], "b": [7]}

    def reference(texts):
        return [np.array([own for word in text.split() for own in ids[word]], ID_TYPE).tobytes() for text in texts]

    assert reference(["€"])[0] in reference(["a"])[0]
    assert KnownWords(reference).encode(["a b", "b"]) == reference(["a b", "b"])


def test_words_that_share_a_slot_or_were_forgotten_keep_their_own_ids(monkeypatch):
    monkeypatch.setattr("audit.tokenizing.known_words._SLOT_BITS", 3)
    monkeypatch.setattr("audit.tokenizing.known_words._MOST_WORDS", 60)
    reference = Engine(replace(spec_of(T5), shortcut=None)).reference_ids
    encode = KnownWords(reference).encode
    for seed in range(12):
        texts = [prose(15, seed), "", f" {'-' * 9}{seed}{'-' * 40} é{seed}\n", prose(15, seed + 1)]
        assert encode(texts) == reference(texts)
    assert encode([""]) == [b""]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_accepted_pattern_splits_alike(pattern):
    splitter = steps.in_turn(steps.split_into(PATTERNS[pattern]), steps.byte_level(split=False))
    assert_equal_to_reference(small(pre_tokenizer=splitter, normalizer={"type": "NFC"}))


@pytest.mark.parametrize("option", ["single_word", "lstrip", "rstrip", "normalized"])
def test_added_tokens_with_options(option):
    assert_equal_to_reference(small(added_tokens=[added("<|end|>", 2256), added("e<|", 2257, **{option: True})]))


@pytest.mark.parametrize(
    "changes",
    [
        {"normalizer": {"type": "NFKC"}},
        {"normalizer": {"type": "NFC"}, "added_tokens": [added("<|end|>", 2256, normalized=True)]},
        {"pre_tokenizer": None},
        {"pre_tokenizer": steps.byte_level(prefix_space=True)},
        {"pre_tokenizer": steps.byte_level(split=False)},
        {"pre_tokenizer": steps.in_turn({"type": "Digits", "individual_digits": True}, steps.byte_level())},
        {"pre_tokenizer": steps.in_turn(steps.split_into(PATTERNS["Qwen"]), steps.byte_level())},
        {"pre_tokenizer": steps.in_turn(steps.split_into(r"\w+"), steps.byte_level(split=False))},
    ],
)
def test_other_forms_of_bpe_get_no_shortcut(changes):
    assert small().shortcut and small(**changes).shortcut is None


def test_other_tokenizers_get_no_shortcut():
    assert spec_of(BERT).shortcut is None
    assert spec_of(SMOL).shortcut is None  # It has no token for some bytes.
    assert make_spec(copy.deepcopy(small_backend()), Traits(split_special_tokens=True), "test").shortcut is None
    first_only = steps.in_turn({"type": "WhitespaceSplit"}, steps.metaspace("first", True))
    for changes in ({"pre_tokenizer": first_only}, {"added_tokens": [added("a b", 32100)]}):
        assert make_spec(json.loads(spec_of(T5).backend) | changes, Traits(), "test").shortcut is None


def test_only_characters_that_unicode_has_long_agreed_on_are_settled():
    assert all(map(is_settled, "é中한—€😀"))
    assert not any(map(is_settled, "\u1e9e\u0378\U0001e900\u1dc0ſ\ud800"))


BATCH = [prose(60, seed) for seed in range(300)]


def rows_of(engine, texts, special=True):
    ids = engine.encode(texts, special)
    return [ids[row].tolist() for row in range(len(ids))], ids.faults


@pytest.mark.parametrize("special", [True, False])
def test_special_tokens_refused_texts_and_faults_keep_their_rows(special):
    spec = small(post_processor=steps.template("<|end|> $A <|end|>", "$A $B", {}, {"<|end|>": 2256}))
    engine, plain = engine_of(spec), Engine(replace(spec, shortcut=None))
    texts = ["", "new \u1e9e", *BATCH, ""]
    assert engine.shortcut.encode(texts, special) is not None
    for batch in (texts, [*texts, "\ud800", *texts], [*texts, ("a", "b")]):
        assert rows_of(engine, batch, special) == rows_of(plain, batch, special)
    assert engine.shortcut.given_up is None


@pytest.mark.parametrize("trigger", ["\r\n", "keeper", "late"])
def test_a_shortcut_that_goes_wrong_is_given_up(trigger):
    engine = engine_of(small(), lambda text, row: row[:-4] if row and trigger in text else row)
    plain = Engine(replace(small(), shortcut=None))
    for batch in (BATCH, BATCH, [f"{text} late" for text in BATCH]):
        assert rows_of(engine, batch) == rows_of(plain, batch)
    assert "differ" in engine.shortcut.given_up


def test_small_batches_are_checked_in_turn():
    engine = engine_of(small(), lambda text, row: row[:-4] if "late" in text else row)
    engine.encode(BATCH)
    assert engine.shortcut.encode(BATCH[:1], True) is not None
    for text in BATCH:
        engine.encode([f"{text} late"])
    assert engine.shortcut.was_wrong


def test_a_shortcut_is_loaded_afresh_once_memory_has_grown(monkeypatch):
    sizes = iter([500 << 20, 600 << 20, 800 << 20, 800 << 20])
    monkeypatch.setattr("audit.tokenizing.checked_shortcut._resident_bytes", lambda: next(sizes))
    shortcut, encoders = Engine(engine_of(small()).spec, None, 10**8).shortcut, []
    for _ in range(4):
        assert shortcut.encode(BATCH, True) is not None
        encoders.append(shortcut._encoder)
    assert encoders[0] is encoders[1] is not encoders[2] is encoders[3]


def test_a_repeated_merge_is_left_to_the_reference():
    model = small_backend()["model"]
    engine = engine_of(small(model=model | {"merges": [*model["merges"], model["merges"][1500]]}))
    assert engine.shortcut.encode(BATCH, True) is None
    assert "repeated merge" in engine.shortcut.given_up


def test_the_second_engine_may_be_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "gigatoken", None)
    engine = Engine(replace(small(), shortcut=Forced(small().shortcut)))
    assert rows_of(engine, BATCH) == rows_of(Engine(replace(small(), shortcut=None)), BATCH)
    assert "gigatoken" in engine.shortcut.given_up


def test_a_shortcut_is_loaded_early_only_for_much_text():
    spec = engine_of(small()).spec
    assert Engine(spec, None, 1000).shortcut._encoder is None
    engine = Engine(replace(spec, shortcut=Forced(small().shortcut, lambda text, row: b"")), None, 10**8)
    assert engine.shortcut._encoder
    assert engine.shortcut.encode(BATCH, True) is None and "differ" in engine.shortcut.given_up


def test_many_threads_of_the_reference_beat_a_shortcut():
    engine = engine_of(small())
    with encoding_threads(2):
        assert engine.shortcut.encode(BATCH, True) is None
    assert engine.shortcut.encode(BATCH, True) is not None


@pytest.mark.parametrize("name", [GPT2, BERT])
def test_texts_that_were_encoded_together_have_the_same_token_ends(name, monkeypatch):
    engine, texts = Engine(spec_of(name)), ["", "caf\xe9  中文 x", "\ud800", BATCH[0], BATCH[0]]
    alone = [engine.token_ends(text).tolist() for text in texts]
    with engine.foreseeing(texts):
        monkeypatch.delattr(Engine, "encode")
        assert [engine.token_ends(text).tolist() for text in texts] == alone
    assert not engine._foreseen

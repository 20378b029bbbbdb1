"""SentencePiece, tiktoken and Tekken files, against their own libraries."""

import base64
import io
import json
import sys
from pathlib import Path

import pytest

import audit
from audit.model.files import locate
from audit.tokenizing.engine import Engine
from audit.tokenizing.native import FAMILIES
from audit.tokenizing.tokenizer import load_tokenizer
from tests.helpers import GPT2, T5, fix_rows, model_folder, prose, scan_rows
from tests.texts import awkward_texts

sentencepiece = pytest.importorskip("sentencepiece")
tiktoken = pytest.importorskip("tiktoken")

TEXTS = awkward_texts(500, ["<s>", "</s>", "<unk>", "[INST]", "<a|b>", "<|endoftext|>"])


def load(name):
    return load_tokenizer(locate(str(name), True), "none", False)


def assert_same_ids(name, encode, arrange=list):
    spec = load(name)
    ids = Engine(spec).encode(TEXTS)
    for row, text in enumerate(TEXTS):
        assert arrange(ids[row].tolist()) == arrange(encode(text)), text
    return spec


def train(**options):
    model = io.BytesIO()
    lines = [*(prose(30, seed) for seed in range(100)), *awkward_texts(200)]
    settings = {"vocab_size": 480, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1} | options
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **settings)
    Path("tokenizer.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


AS_WRITTEN = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "byte_fallback": True}


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        AS_WRITTEN | {"split_digits": True, "allow_whitespace_only_pieces": True},
        AS_WRITTEN | {"add_dummy_prefix": False, "control_symbols": ["[INST]"]},
        AS_WRITTEN | {"user_defined_symbols": ["<a|b>", "\n", "\n\n", "Step"]},
    ],
)
def test_sentencepiece(kind, options):
    theirs = train(model_type=kind, **options)
    # Rounding settles which of two orders of the same pieces a unigram model takes, as in a run of spaces.
    spec = assert_same_ids("tokenizer.model", theirs.encode, sorted if kind == "unigram" else list)
    assert (spec.size, spec.special_ids["eos"]) == (theirs.vocab_size(), theirs.eos_id())
    assert (spec.known_difference is None) == bool(options)


def test_a_published_sentencepiece_model():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(T5, "spiece.model")
    assert_same_ids(path, sentencepiece.SentencePieceProcessor(model_file=path).encode)


def test_a_scan_and_a_fix_with_sentencepiece():
    theirs = train(model_type="bpe", **AS_WRITTEN)
    result = scan_rows([{"text": "a </s>"}], tokenizer="tokenizer.model", add_eos=True, out=None)
    assert result.examples["length"].to_list() == [len(theirs.encode("a </s>", add_eos=True))]
    _, rows = fix_rows([{"text": prose(200)}], "chunk", tokenizer="tokenizer.model", max_length=32)
    assert len(rows) > 1 and max(len(theirs.encode(row["text"])) for row in rows) <= 32


@pytest.mark.parametrize("options", [{"model_type": "word"}, {"treat_whitespace_as_suffix": True}])
def test_a_model_that_converts_wrongly_is_refused(options):
    train(**options)
    with pytest.raises(audit.AuditError, match="scan the stored ids"):
        load("tokenizer.model")


@pytest.fixture(scope="module")
def ranks():
    printed = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printed]
    byte_of = {chr(byte): byte for byte in printed} | {chr(256 + place): byte for place, byte in enumerate(others)}
    vocab = json.loads((model_folder(GPT2) / "tokenizer.json").read_bytes())["model"]["vocab"]
    return {bytes(map(byte_of.get, token)): vocab[token] for token in sorted(vocab, key=vocab.get)[:-1]}


def write_ranks(ranks):
    Path("a.tiktoken").write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token), ranks[token]) for token in ranks))
    return Path("a.tiktoken")


@pytest.fixture
def published(monkeypatch, ranks):
    """tiktoken's own definition of an encoding, with GPT-2's ranks in place of a download."""
    from tiktoken_ext import openai_public

    def define(name):
        definition = openai_public.ENCODING_CONSTRUCTORS[name]()
        return tiktoken.Encoding(**definition | {"explicit_n_vocab": None})

    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
    monkeypatch.setattr(tiktoken, "get_encoding", define)
    return define


@pytest.mark.parametrize("name", ["r50k_base", "cl100k_base", "o200k_harmony"])
def test_a_tiktoken_name(published, name):
    theirs = published(name)
    spec = assert_same_ids(name, lambda text: theirs.encode(text, allowed_special="all"))
    assert (spec.size, spec.special_ids["eos"], spec.known_difference) == (theirs.n_vocab, theirs.eot_token, None)


@pytest.mark.parametrize(("name", "size"), [("r50k_base", 50256), ("cl100k_base", 100256), ("o200k_base", 199998)])
def test_a_tiktoken_file_is_split_as_its_family_is(published, ranks, monkeypatch, name, size):
    monkeypatch.setitem(FAMILIES, len(ranks), FAMILIES[size])
    theirs = published(name)
    spec = assert_same_ids(write_ranks(ranks), lambda text: theirs.encode(text, allowed_special="all"))
    assert spec.known_difference is None


def test_a_tiktoken_file_of_no_known_family_says_what_is_assumed(ranks):
    assert "is assumed" in load(write_ranks(dict(list(ranks.items())[:999]))).known_difference


def test_tekken(ranks):
    used, words = dict(list(ranks.items())[:2000]), FAMILIES[199998].words
    config = {"pattern": words, "default_vocab_size": 2100, "default_num_special_tokens": 100}
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for token, rank in ranks.items()]
    Path("tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    theirs = tiktoken.Encoding("", pat_str=words, mergeable_ranks=used, special_tokens={})
    spec = assert_same_ids("tekken.json", lambda text: [1, *(index + 100 for index in theirs.encode(text))])
    assert (spec.size, spec.special_ids["eos"]) == (2100, 2)


def test_mistrals_own_tekken():
    tekken = pytest.importorskip("mistral_common.tokens.tokenizers.tekken")
    path = Path(sys.modules["mistral_common"].__file__).with_name("data") / "tekken_240911.json"
    theirs = tekken.Tekkenizer.from_file(path)
    spec = assert_same_ids(path, lambda text: theirs.encode(text, bos=True, eos=False))
    assert spec.special_ids == {"bos": theirs.bos_id, "eos": theirs.eos_id, "pad": theirs.pad_id}


@pytest.mark.parametrize(
    "content", [b"\n\x0e\n\x05<unk", b"IQ== 0\nIg== 1\n", b"IQ== 0\nIg", b'{"config": {}, "vocab": []}']
)
def test_a_broken_file_is_named(content):
    Path("broken.model").write_bytes(content)
    with pytest.raises(audit.AuditError, match=r"broken\.model is not a whole"):
        load("broken.model")


@pytest.mark.parametrize(("library", "name"), [("sentencepiece", "tokenizer.model"), ("tiktoken", "cl100k_base")])
def test_a_missing_library_says_what_to_install(monkeypatch, library, name):
    train()
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(audit.AuditError, match=f"pip install {library}"):
        load(name)

"""What the tokenizer classes of transformers 5 build.

Such a class keeps the vocabulary of tokenizer.json and puts its own steps around it, so the two can give different ids.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from audit.core.records import Json
from audit.model.config import Config
from audit.tokenizing import steps

_QWEN3_5_WORDS = steps.QWEN2_WORDS.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_NFC = {"type": "NFC"}
_PLAIN_BPE = {
    "unk_token": None,
    "continuing_subword_prefix": None,
    "end_of_word_suffix": None,
    "fuse_unk": False,
    "byte_fallback": False,
    "ignore_merges": False,
}
_BPE_WITH_BYTES = _PLAIN_BPE | {"fuse_unk": True, "byte_fallback": True}


class Materials(NamedTuple):
    """What a class builds from."""

    stored: Json  # tokenizer.json
    config: Config  # tokenizer_config.json
    special: Mapping[str, str]  # "eos_token" and so on

    def prefix_space(self, default: bool = False) -> bool:
        return self.config.flag("add_prefix_space") if self.config.has("add_prefix_space") else default

    def frame(self, single: str, pair: str) -> Json:
        """A post-processor, from templates in which a role such as eos stands for its token."""
        roles = {role.removesuffix("_token"): name for role, name in self.special.items()}
        return steps.template(single, pair, roles, steps.added_ids(self.stored))


class TokenizerClass(NamedTuple):
    model: str  # the only kind of vocabulary that it can load
    build: Callable[[Materials], Json]  # the parts of tokenizer.json that it replaces; "model" holds only switches
    special_tokens: Mapping[str, str]  # its defaults
    feeds_type_ids: bool = False


def _gpt2(given: Materials) -> Json:
    return {"model": _PLAIN_BPE, "normalizer": None, "pre_tokenizer": steps.byte_level(given.prefix_space())}


def _gpt_neox(given: Materials) -> Json:
    return _gpt2(given) | {"normalizer": _NFC, "post_processor": None}


def _cohere(given: Materials) -> Json:
    digits = {"type": "Digits", "individual_digits": True}
    splitter = steps.in_turn(digits, steps.byte_level(given.prefix_space()))
    return {"model": _PLAIN_BPE, "normalizer": _NFC, "pre_tokenizer": splitter}


def _roberta(given: Materials) -> Json:
    return _gpt2(given) | {"post_processor": _roberta_frame(given)}


def _roberta_frame(given: Materials) -> Json:
    ends = {role: given.special[f"{role}_token"] for role in ("sep", "cls")}
    tokens = {role: [name, steps.added_ids(given.stored)[name]] for role, name in ends.items()}
    return {"type": "RobertaProcessing", **tokens, "trim_offsets": True, "add_prefix_space": False}


def _whisper(given: Materials) -> Json:
    if given.config.has("language") or given.config.has("task") or given.config.flag("predict_timestamps"):
        return _gpt2(given)  # The prefix for these settings was saved with them.
    start = "<|startoftranscript|> <|notimestamps|>"
    return _gpt2(given) | {"post_processor": given.frame(f"{start} $A eos", f"{start} $A $B:1 eos:1")}


def _qwen2(given: Materials, words: str = steps.QWEN2_WORDS) -> Json:
    splitter = steps.in_turn(steps.split_into(words), steps.byte_level(given.prefix_space(), split=False))
    return {"model": _PLAIN_BPE, "normalizer": _NFC, "pre_tokenizer": splitter}


def _llama(given: Materials) -> Json:
    scheme = "always" if given.config.flag("legacy") else "first"
    splitter = steps.metaspace(scheme if given.prefix_space(True) else "never", split=False)
    return {"model": _BPE_WITH_BYTES, "normalizer": None, "pre_tokenizer": splitter}


def _gemma(given: Materials) -> Json:
    return {
        "model": _BPE_WITH_BYTES | {"unk_token": given.special["unk_token"]},
        "normalizer": steps.replace(" ", "▁"),
        "pre_tokenizer": steps.GEMMA_SPLIT,
    }


def _bert(given: Materials) -> Json:
    config = given.config
    normalizer = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": config.flag("tokenize_chinese_chars", True),
        "strip_accents": config.flag("strip_accents") if config.has("strip_accents") else None,
        "lowercase": config.flag("do_lower_case", True),
    }
    pieces = {"unk_token": given.special["unk_token"], "continuing_subword_prefix": "##"}
    return {
        "model": pieces | {"max_input_chars_per_word": 100},
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": given.frame("cls $A sep", "cls $A sep $B:1 sep:1"),
    }


def _mpnet(given: Materials) -> Json:
    return _bert(given) | {"post_processor": _roberta_frame(given)}


def _unigram(given: Materials, unknown_id: int, scheme: str) -> Json:
    stored = given.stored.get("normalizer") or {}
    character_maps = (step for step in stored.get("normalizers", [stored]) if step.get("type") == "Precompiled")
    return {
        "model": {"unk_id": unknown_id, "byte_fallback": False},
        "normalizer": next(character_maps, None),
        "pre_tokenizer": steps.in_turn({"type": "WhitespaceSplit"}, steps.metaspace(scheme, split=True)),
    }


def _t5(given: Materials) -> Json:
    frame = given.frame("$A eos", "$A eos $B eos")
    return _unigram(given, 2, "always") | {"post_processor": frame}


def _xlm_roberta(given: Materials) -> Json:
    scheme = "always" if given.config.flag("add_prefix_space", True) else "never"
    return _unigram(given, 3, scheme) | {"post_processor": given.frame("bos $A eos", "bos $A eos eos $B eos")}


def _tokens(**names: str) -> dict[str, str]:
    return {f"{role}_token": name for role, name in names.items()}


_END = "<|endoftext|>"
_GPT2_TOKENS = _tokens(bos=_END, eos=_END, unk=_END)
_QWEN_TOKENS = _tokens(eos=_END, unk=_END, pad=_END)
_BERT_TOKENS = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ROBERTA_TOKENS = _tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
_COHERE_TOKENS = _tokens(
    bos="<BOS_TOKEN>",
    eos="<|END_OF_TURN_TOKEN|>",
    unk="<UNK>",
    sep="<SEP>",
    pad="<PAD>",
    cls="<CLS>",
    mask="<MASK_TOKEN>",
)
_GEMMA_TOKENS = _tokens(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>")

_CLASSES_BY_NAMES = {
    "Bert Electra LayoutLM Lxmert MobileBert SqueezeBert": TokenizerClass("WordPiece", _bert, _BERT_TOKENS, True),
    "Cohere": TokenizerClass("BPE", _cohere, _COHERE_TOKENS),
    "DistilBert": TokenizerClass("WordPiece", _bert, _BERT_TOKENS),
    "Gemma": TokenizerClass("BPE", _gemma, _GEMMA_TOKENS),
    "GPT2 CodeGen": TokenizerClass("BPE", _gpt2, _GPT2_TOKENS),
    "GPTNeoX": TokenizerClass("BPE", _gpt_neox, _GPT2_TOKENS | _tokens(pad="<|padding|>")),
    "Llama": TokenizerClass("BPE", _llama, _tokens(bos="<s>", eos="</s>", unk="<unk>")),
    "MPNet": TokenizerClass("WordPiece", _mpnet, _ROBERTA_TOKENS | _tokens(unk="[UNK]")),
    "Qwen2": TokenizerClass("BPE", _qwen2, _QWEN_TOKENS),
    "Qwen3_5": TokenizerClass("BPE", partial(_qwen2, words=_QWEN3_5_WORDS), _QWEN_TOKENS),
    "Roberta Bart LED Longformer Mvp": TokenizerClass("BPE", _roberta, _ROBERTA_TOKENS),
    "T5": TokenizerClass("Unigram", _t5, _tokens(eos="</s>", unk="<unk>", pad="<pad>")),
    "Whisper": TokenizerClass("BPE", _whisper, _GPT2_TOKENS),
    "XLMRoberta": TokenizerClass("Unigram", _xlm_roberta, _ROBERTA_TOKENS),
}
CLASSES = {f"{name}Tokenizer": built for names, built in _CLASSES_BY_NAMES.items() for name in names.split()}

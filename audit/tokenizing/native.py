"""SentencePiece, tiktoken and Tekken files, converted to tokenizer.json and checked against their own libraries."""

import base64
import importlib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

from audit.core.errors import AuditError
from audit.core.records import Json
from audit.tokenizing import steps
from audit.tokenizing.compiled import Compiled
from audit.tokenizing.spec import TokenizerSpec, Traits, make_spec

_ORDINARY = (
    "The keeper's log, 3 May 2024: fog (again!) over 12,345.67 m.",
    "def tide(x):\n    if x >= 10:\n\t\treturn [x, 'a']\r\n\n\n",
    "  two  spaces,   three and\u00a0one that does not break ",
    "I'LL SEE camelCase_and_snake at https://example.org/a?b=1",
    "Café Ünï Привет 潮が満ちる。 한국어 🙂",
    "",
)
_RARE = (
    "\ufb01\u0301 \u2122\u0301",
    "\u1112\u1161\u11ab e\u0323\u0302",
    "नमस्ते สวัสดี 👩\u200d👧 🇳🇿",
    "a\x01\u200bb",
    " " * 37 + "x",
)

# The numbers that SentencePiece's schema gives to kinds of piece and of model.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5
_UNIGRAM, _BPE = 1, 2
_SYMBOL_SCORE = -0.1  # Above any learnt piece's, and below 0, so that one long symbol beats two short ones.

_END = "<|endoftext|>"
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CL100K_WORDS = steps.LLAMA3_WORDS.replace(r"|\s*[\r\n]+|", r"|\s+$|\s*[\r\n]|")
# A byte-level vocabulary spells each byte that does not print with a character from U+0100 on.
_UNPRINTED = [*range(33), *range(127, 161), 173]
_SPELLING = {byte: 256 + place for place, byte in enumerate(_UNPRINTED)}


class _Family(NamedTuple):
    words: str  # the pattern that splits a text before merging
    eos: str
    eos_id: int


# A tiktoken file holds neither its pattern nor its special tokens, so it is known by its number of tokens.
FAMILIES = {
    50256: _Family(_GPT2_WORDS, _END, 50256),
    50280: _Family(_GPT2_WORDS, _END, 50256),
    100256: _Family(_CL100K_WORDS, _END, 100257),
    128000: _Family(steps.LLAMA3_WORDS, "<|end_of_text|>", 128001),
    151643: _Family(steps.QWEN2_WORDS, _END, 151643),
    199998: _Family(steps.O200K_WORDS, _END, 199999),
}


def from_sentencepiece(content: bytes, name: str) -> TokenizerSpec:
    library = _need("sentencepiece", "sentencepiece protobuf", name)
    schema = _need("sentencepiece.sentencepiece_model_pb2", "sentencepiece protobuf", name)
    try:
        processor = library.SentencePieceProcessor(model_proto=content)
    except RuntimeError as error:
        raise AuditError(f"{name} is not a whole SentencePiece model. Download or save it again.") from error
    proto = schema.ModelProto.FromString(content)
    tokens = [_unwritable(p.piece) if p.type in (_UNKNOWN, _CONTROL, _UNUSED) else p.piece for p in proto.pieces]
    roles = {"bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id(), "unk": processor.unk_id()}
    named = {f"{role}_token": index for role, index in roles.items() if index >= 0}
    symbols = [piece.piece for piece in proto.pieces if piece.type == _USER_DEFINED]
    longest_first = sorted(symbols, key=len, reverse=True)
    kept_whole = "|".join(re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", symbol) for symbol in longest_first)
    backend = steps.tokenizer_json(
        _pieces_model(proto, tokens, roles["unk"], bool(symbols), name),
        _special_entries({tokens[index]: index for index in sorted(named.values())}),
        normalizer=_pieces_normalizer(proto.normalizer_spec),
        pre_tokenizer=steps.split_into(kept_whole) if symbols else None,
        decoder={"type": "Sequence", "decoders": [steps.replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]},
    )
    traits = Traits({role: tokens[index] for role, index in named.items()})
    return _checked(name, "SentencePiece", backend, traits, processor.encode)


def _pieces_model(proto: Any, tokens: list[str], unknown: int, has_symbols: bool, name: str) -> Json:
    kind, byte_fallback = proto.trainer_spec.model_type, proto.trainer_spec.byte_fallback
    scores = {piece.piece: piece.score for piece in proto.pieces if piece.type == _NORMAL}
    if kind == _UNIGRAM:
        lowest = min(scores.values())
        vocab = [
            [token, _SYMBOL_SCORE if piece.type == _USER_DEFINED else scores.get(token, lowest)]
            for token, piece in zip(tokens, proto.pieces, strict=True)
        ]
        return {"type": "Unigram", "unk_id": unknown, "vocab": vocab, "byte_fallback": byte_fallback}
    if kind != _BPE:
        raise AuditError(f"{name} is a word or character model. Encode the data with it, and scan the stored ids.")
    return {
        "type": "BPE",
        "unk_token": tokens[unknown],
        "fuse_unk": True,
        "byte_fallback": byte_fallback,
        "ignore_merges": has_symbols,  # No merge leads to a user's symbol.
        "vocab": {token: index for index, token in enumerate(tokens)},
        "merges": _merges_by_rank({token: -score for token, score in scores.items()}),
    }


def _pieces_normalizer(spec: Any) -> Json:
    normalizers: list[Json] = []
    if spec.precompiled_charsmap:
        character_map = base64.b64encode(spec.precompiled_charsmap).decode()
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": character_map})
    if spec.remove_extra_whitespaces:
        normalizers += [steps.replace(" {2,}", " ", "Regex"), steps.replace(r"\A | \z", "", "Regex")]
    if spec.add_dummy_prefix:
        normalizers.append({"type": "Prepend", "prepend": "▁"})
    if spec.escape_whitespaces:
        normalizers.append(steps.replace(" ", "▁"))
    return {"type": "Sequence", "normalizers": normalizers}


def from_tiktoken_name(name: str) -> TokenizerSpec:
    tiktoken = _need("tiktoken", "tiktoken", name)
    try:
        encoding = tiktoken.get_encoding(name)
    except (OSError, ValueError) as error:
        raise AuditError(
            f"tiktoken could not fetch {name} ({type(error).__name__}). "
            "Check the network and tiktoken's version, or pass --tokenizer its .tiktoken file."
        ) from error
    return _from_encoding(name, encoding, Traits({"eos_token": _END}))


def from_tiktoken_file(content: bytes, name: str) -> TokenizerSpec:
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, content.strip().splitlines())}
    if family := FAMILIES.get(len(ranks)):
        encoding = _encoding(name, ranks, family.words, {family.eos: family.eos_id})
        return _from_encoding(name, encoding, Traits({"eos_token": family.eos}))
    difference = (
        f"{name} does not say how text is split into words, so cl100k_base's way is assumed: "
        "pass --tokenizer a tokenizer.json, or scan the stored ids."
    )
    return _from_encoding(name, _encoding(name, ranks, _CL100K_WORDS, {}), Traits(known_difference=difference))


def from_tekken(content: Json, name: str) -> TokenizerSpec:
    config = content["config"]
    reserved = config["default_num_special_tokens"]  # These take the first ids.
    used = content["vocab"][: config["default_vocab_size"] - reserved]
    ranks = {base64.b64decode(token["token_bytes"]): token["rank"] + reserved for token in used}
    # Older files do not list their special tokens.
    listed = {token["token_str"]: token["rank"] for token in content.get("special_tokens") or ()}
    ids = {"<s>": 1, "</s>": 2, "<pad>": 11} | listed
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    special = {_unwritable(token): ids[token] for token in roles.values()}
    traits = Traits({role: _unwritable(token) for role, token in roles.items()})
    return _from_encoding(name, _encoding(name, ranks, config["pattern"], special), traits)


def _encoding(name: str, ranks: dict[bytes, int], words: str, special: dict[str, int]) -> Any:
    if len(set(ranks.values())) < len(ranks) or any(bytes([byte]) not in ranks for byte in range(256)):
        raise ValueError("it needs a token for each byte, and a rank for each token")  # tiktoken would panic.
    tiktoken = _need("tiktoken", "tiktoken", name)
    return tiktoken.Encoding(name, pat_str=words, mergeable_ranks=ranks, special_tokens=special)


def _from_encoding(name: str, encoding: Any, traits: Traits) -> TokenizerSpec:
    """From tiktoken's object, which lists byte strings in merging order. A BOS among the traits opens every text."""
    vocab = {token.decode("latin-1").translate(_SPELLING): rank for token, rank in encoding._mergeable_ranks.items()}
    merges = _merges_by_rank(vocab)
    # One name for each id: the first.
    names = {index: token for token, index in reversed(encoding._special_tokens.items())}
    special = {names[index]: index for index in sorted(names)}
    vocab |= special
    taken = set(vocab.values())
    vocab |= {_unwritable(f"<unused {index}>"): index for index in range(max(taken)) if index not in taken}
    # In tokenizers' dialect, $ ends any line, and a + after {1,3} repeats it.
    words = encoding._pat_str.replace("$|", r"\z|").replace("{1,3}+", "{1,3}")
    bos = traits.special_tokens.get("bos_token")
    backend = steps.tokenizer_json(
        {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges},
        _special_entries(special),
        pre_tokenizer=steps.in_turn(steps.split_into(words), steps.byte_level(split=False)),
        post_processor=steps.template("bos $A", "bos $A bos:1 $B:1", {"bos": bos}, special) if bos else None,
        decoder=steps.byte_level(),
    )
    start = [special[bos]] if bos else []
    return _checked(
        name, "tiktoken", backend, traits, lambda text: start + encoding.encode(text, allowed_special="all")
    )


def _need(module: str, packages: str, name: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise AuditError(
            f"Reading {name} needs {error.name or module}, which is not installed. "
            f"Install it with: pip install {packages}"
        ) from error


def _unwritable(token: str) -> str:
    """SentencePiece and Tekken read a control token's name in a text as plain text; only code can put the token in.

    So the token is renamed with a code point that Unicode keeps for a program's own use. An EOS that is appended
    by this name is the token, and one in the data is not.
    """
    return f"{token}\ufdd0"


def _special_entries(ids: Mapping[str, int]) -> list[Json]:
    return [{"id": index, **steps.added_token(name, special=True)} for name, index in ids.items()]


def _merges_by_rank(ranks: Mapping[str, float]) -> list[list[str]]:
    """These libraries join any neighbours that make a token, lowest rank first. tokenizers needs each pair listed."""
    merges = []
    for token in sorted(ranks, key=lambda token: (ranks[token], -len(token))):
        splits = ([token[:at], token[at:]] for at in range(len(token) - 1, 0, -1))
        merges += [pair for pair in splits if pair[0] in ranks and pair[1] in ranks]
    return merges


def _checked(
    name: str, library: str, backend: Json, traits: Traits, encode: Callable[[str], list[int]]
) -> TokenizerSpec:
    """`encode` is the library's own way."""
    spec = make_spec(backend, traits, f"{name}, converted and checked against {library}")
    texts = [*_ORDINARY, *_RARE]
    encodings = Compiled(spec.backend, spec.split_special_tokens).encodings(texts, True)
    # Rounding settles which of two orders of the same pieces a unigram model takes. No measurement depends on it.
    arrange = sorted if backend["model"]["type"] == "Unigram" else list
    differing = [
        text for text, ours in zip(texts, encodings, strict=True) if arrange(ours.ids) != arrange(encode(text))
    ]
    remedy = "encode the data with it, and scan the stored ids"
    if any(text in _ORDINARY for text in differing):
        raise AuditError(f"{name} cannot be converted so that its ids equal those of {library}: {remedy}.")
    if differing and not spec.known_difference:
        difference = f"Ids differ from those of {library} on rare text such as {differing[0]!a}: to be exact, {remedy}."
        return replace(spec, known_difference=difference)
    return spec

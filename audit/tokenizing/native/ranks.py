"""tiktoken's files and names, and Mistral's tekken.json. Each lists byte strings in merging order."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from audit.core.errors import AuditError
from audit.core.records import Json
from audit.tokenizing import steps
from audit.tokenizing.native.conversion import ConvertedTokenizer, merges_by_rank, need, special_entries, unwritable
from audit.tokenizing.spec import Traits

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


def from_tiktoken_name(name: str) -> ConvertedTokenizer:
    tiktoken = need("tiktoken", "tiktoken", name)
    try:
        encoding = tiktoken.get_encoding(name)
    except (OSError, ValueError) as error:
        raise AuditError(
            f"tiktoken could not fetch {name} ({type(error).__name__}). "
            "Check the network and tiktoken's version, or pass --tokenizer its .tiktoken file."
        ) from error
    backend = _backend(encoding._mergeable_ranks, encoding._pat_str, encoding._special_tokens)
    return ConvertedTokenizer(
        "tiktoken", backend, Traits({"eos_token": _END}), partial(encoding.encode, allowed_special="all")
    )


def from_tiktoken_file(content: bytes, name: str) -> ConvertedTokenizer:
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, content.strip().splitlines())}
    family = FAMILIES.get(len(ranks))
    if family:
        return _conversion(name, ranks, family.words, {family.eos: family.eos_id}, Traits({"eos_token": family.eos}))
    difference = (
        f"{name} does not say how text is split into words, so cl100k_base's way is assumed: "
        "pass --tokenizer a tokenizer.json, or scan the stored ids."
    )
    return _conversion(name, ranks, _CL100K_WORDS, {}, Traits(known_difference=difference))


def from_tekken(content: Json, name: str) -> ConvertedTokenizer:
    config = content["config"]
    reserved = config["default_num_special_tokens"]  # These take the first ids.
    used = content["vocab"][: config["default_vocab_size"] - reserved]
    ranks = {base64.b64decode(token["token_bytes"]): token["rank"] + reserved for token in used}
    # Older files do not list their special tokens.
    listed = {token["token_str"]: token["rank"] for token in content.get("special_tokens") or ()}
    ids = {"<s>": 1, "</s>": 2, "<pad>": 11} | listed
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    special = {unwritable(token): ids[token] for token in roles.values()}
    traits = Traits({role: unwritable(token) for role, token in roles.items()})
    plain = _conversion(name, ranks, config["pattern"], special, traits)
    start = steps.template("bos $A", "bos $A bos:1 $B:1", {"bos": unwritable("<s>")}, special)
    return replace(
        plain, backend=plain.backend | {"post_processor": start}, encode=lambda text: [ids["<s>"], *plain.encode(text)]
    )


def _conversion(
    name: str, ranks: dict[bytes, int], words: str, special: dict[str, int], traits: Traits
) -> ConvertedTokenizer:
    if len(set(ranks.values())) < len(ranks) or any(bytes([byte]) not in ranks for byte in range(256)):
        raise ValueError("it needs a token for each byte, and a rank for each token")  # tiktoken would panic.
    tiktoken = need("tiktoken", "tiktoken", name)
    encoding = tiktoken.Encoding(name, pat_str=words, mergeable_ranks=ranks, special_tokens=special)
    return ConvertedTokenizer(
        "tiktoken", _backend(ranks, words, special), traits, partial(encoding.encode, allowed_special="all")
    )


def _backend(ranks: Mapping[bytes, int], words: str, special: Mapping[str, int]) -> Json:
    vocab = {token.decode("latin-1").translate(_SPELLING): rank for token, rank in ranks.items()}
    merges = merges_by_rank(vocab)
    names = {index: token for token, index in reversed(list(special.items()))}  # One name for each id: the first.
    special = {names[index]: index for index in sorted(names)}
    vocab |= special
    taken = set(vocab.values())
    vocab |= {unwritable(f"<unused {index}>"): index for index in range(max(taken)) if index not in taken}
    # In tokenizers' dialect, $ ends any line, and a + after {1,3} repeats it.
    words = words.replace("$|", r"\z|").replace("{1,3}+", "{1,3}")
    return steps.tokenizer_json(
        {"type": "BPE", "ignore_merges": True, "vocab": vocab, "merges": merges},
        special_entries(special),
        pre_tokenizer=steps.in_turn(steps.split_into(words), steps.byte_level(split=False)),
        decoder=steps.byte_level(),
    )

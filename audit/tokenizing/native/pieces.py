"""SentencePiece's .model files."""

from __future__ import annotations

import base64
import re
from typing import Any

from audit.core.errors import AuditError
from audit.core.records import Json
from audit.tokenizing import steps
from audit.tokenizing.native.conversion import ConvertedTokenizer, merges_by_rank, need, special_entries, unwritable
from audit.tokenizing.spec import Traits

# The numbers that the file's schema gives to kinds of piece and of model.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED = 1, 2, 3, 4, 5
_UNIGRAM, _BPE = 1, 2
_SYMBOL_SCORE = -0.1  # Above any learnt piece's, and below 0, so that one long symbol beats two short ones.


def from_sentencepiece(content: bytes, name: str) -> ConvertedTokenizer:
    library = need("sentencepiece", "sentencepiece protobuf", name)
    schema = need("sentencepiece.sentencepiece_model_pb2", "sentencepiece protobuf", name)
    try:
        processor = library.SentencePieceProcessor(model_proto=content)
    except RuntimeError as error:
        raise AuditError(f"{name} is not a whole SentencePiece model. Download or save it again.") from error
    proto = schema.ModelProto.FromString(content)
    tokens = [unwritable(p.piece) if p.type in (_UNKNOWN, _CONTROL, _UNUSED) else p.piece for p in proto.pieces]
    roles = {"bos": processor.bos_id(), "eos": processor.eos_id(), "pad": processor.pad_id(), "unk": processor.unk_id()}
    named = {f"{role}_token": index for role, index in roles.items() if index >= 0}
    symbols = [piece.piece for piece in proto.pieces if piece.type == _USER_DEFINED]
    backend = steps.tokenizer_json(
        _model(proto, tokens, roles["unk"], bool(symbols), name),
        special_entries({tokens[index]: index for index in sorted(named.values())}),
        normalizer=_normalizer(proto.normalizer_spec),
        pre_tokenizer=_kept_whole(symbols),
        decoder={"type": "Sequence", "decoders": [steps.replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]},
    )
    traits = Traits({role: tokens[index] for role, index in named.items()})
    return ConvertedTokenizer("SentencePiece", backend, traits, processor.encode)


def _model(proto: Any, tokens: list[str], unknown: int, has_symbols: bool, name: str) -> Json:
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
        "merges": merges_by_rank({token: -score for token, score in scores.items()}),
    }


def _normalizer(spec: Any) -> Json:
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


def _kept_whole(symbols: list[str]) -> Json | None:
    longest_first = sorted(symbols, key=len, reverse=True)
    pattern = "|".join(re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", symbol) for symbol in longest_first)
    return steps.split_into(pattern) if symbols else None

"""A model's real limits, worked out from its config.json."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from audit.core.errors import AuditError
from audit.core.records import Json
from audit.model import families
from audit.model.files import ModelFiles
from audit.model.weights import stored_embedding_rows

_POSITION_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "context_length",
    "max_sequence_length",
    "seq_length",
    "model_max_length",
    "n_ctx",
)
_OWN_POSITION_KEYS = {"mpt": "max_seq_len", "whisper": "max_target_positions"}
_TEXT_MODEL_KEYS = ("text_config", "llm_config", "language_config", "thinker_config", "decoder")
_UNSET = 10**12


@dataclass(frozen=True)
class ModelLimits:
    """What a model can take. None means unknown."""

    max_length: int | None = None
    max_target_length: int | None = None
    hard_limit: bool = False
    embedding_rows: int | None = None
    hard_target_limit: bool = False
    assumed: bool = False
    explanation: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelFacts:
    """The limits, and the rest of what a scan needs from a config."""

    limits: ModelLimits = field(default_factory=ModelLimits)
    model_type: str | None = None
    crash_length: int | None = None
    position_rows: int | None = None
    target_embedding_rows: int | None = None
    type_rows: int | None = None
    num_labels: int | None = None
    labels_are_classes: bool = False
    encoder_decoder: bool = False
    causal: bool = True
    special_ids: dict[str, int] = field(default_factory=dict)


class _Length(NamedTuple):
    tokens: int | None
    hard: bool
    arithmetic: str
    assumed: bool = False


def length_or_none(value: Any) -> int | None:
    """A declared size, unless it is missing or one of the huge numbers that stand for "unset"."""
    return int(value) if type(value) in (int, float) and 0 < value < _UNSET else None


def read_facts(files: ModelFiles) -> ModelFacts:
    try:
        return _facts(files)
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise AuditError(f"config.json of {files.name} has a value of the wrong type ({error}). Correct it.") from error


def _facts(files: ModelFiles) -> ModelFacts:
    config = files.json("config.json")
    kind = str(config.get("model_type") or "")
    # Whisper's encoder reads audio, so text meets its decoder alone.
    encoder_decoder = kind != "whisper" and bool(config.get("is_encoder_decoder", kind in families.ENCODER_DECODERS))
    decoder = _text_model(config)
    encoder = config.get("encoder") if encoder_decoder else None
    source = _text_model(encoder) if isinstance(encoder, dict) else decoder

    adapter = files.json("adapter_config.json")
    length = _beside_virtual_tokens(_length(source, target=False), adapter)
    crash_length = length.tokens if length.hard else None
    own_cut = length_or_none(files.json("sentence_bert_config.json").get("max_seq_length"))
    if own_cut and own_cut < (length.tokens or _UNSET):
        how = f"sentence-transformers cuts at max_seq_length {own_cut:,}; the model itself: {length.arithmetic}"
        length = _Length(own_cut, False, how)
    rows, rows_how = stored_embedding_rows(files) or _embedding_rows(source, kind)
    explanation = {"max_length": length.arithmetic, "embedding_rows": rows_how}
    limits = ModelLimits(length.tokens, None, length.hard, rows, False, length.assumed, explanation)
    if encoder_decoder:
        target = _length(decoder, target=True)
        if adapter.get("num_transformer_submodules") == 2:
            target = _beside_virtual_tokens(target, adapter)
        explanation["max_target_length"] = target.arithmetic
        limits = replace(limits, max_target_length=target.tokens, hard_target_limit=target.hard)

    heads = str(config.get("architectures"))
    classes = len(config.get("id2label") or ()) or length_or_none(config.get("num_labels")) or 2
    own_target_rows = config.get("tgt_vocab_size") or (source is not decoder and decoder.get("vocab_size"))
    if config.get("share_encoder_decoder_embeddings") is False:
        own_target_rows = config.get("decoder_vocab_size")
    is_encoder = source.get("model_type") in families.ENCODERS and not source.get("is_decoder")
    return ModelFacts(
        limits,
        model_type=kind or None,
        crash_length=crash_length,
        position_rows=crash_length and max(crash_length, source.get("max_position_embeddings") or 0),
        target_embedding_rows=length_or_none(own_target_rows),
        type_rows=length_or_none(source.get("type_vocab_size")),
        num_labels=classes if "Classification" in heads else None,
        labels_are_classes="TokenClassification" in heads,
        encoder_decoder=encoder_decoder,
        causal=not (encoder_decoder or is_encoder or "TokenClassification" in heads),
        special_ids=_special_ids(config) | _special_ids(source),
    )


def _beside_virtual_tokens(length: _Length, adapter: Json) -> _Length:
    """Prompt and prefix tuning put learned tokens before every input."""
    virtual = length_or_none(adapter.get("num_virtual_tokens"))
    if not virtual or not length.tokens or virtual >= length.tokens:
        return length
    left = length.tokens - virtual
    how = f"{length.arithmetic}; {length.tokens:,} - the adapter's {virtual:,} virtual tokens = {left:,}"
    return length._replace(tokens=left, arithmetic=how)


def _special_ids(config: Json) -> dict[str, int]:
    found = {role: config.get(f"{role}_token_id") for role in ("bos", "eos", "pad")}
    firsts = {role: value[0] if isinstance(value, list) and value else value for role, value in found.items()}
    return {role: value for role, value in firsts.items() if isinstance(value, int) and value >= 0}


def _text_model(config: Json) -> Json:
    for key in _TEXT_MODEL_KEYS:
        inner = config.get(key)
        # fsmt's "decoder" is a stub that only repeats the vocabulary size.
        if isinstance(inner, dict) and inner and config.get("model_type") != "fsmt":
            return _text_model({"model_type": config.get("model_type")} | inner)
    return config


def _embedding_rows(config: Json, outer_type: str) -> tuple[int | None, str]:
    for key in ("src_vocab_size", "padded_vocab_size", "vocab_size"):
        if size := length_or_none(config.get(key)):
            break
    else:
        return None, "config.json declares no vocab_size"
    if outer_type in ("mllama", "mllama_text_model"):
        return size + 8, f"vocab_size {size:,} + 8 rows for image tokens = {size + 8:,}"
    if outer_type == "cpmant":
        prompts = config.get("prompt_types", 32) * config.get("prompt_length", 32)
        return size + prompts, f"vocab_size {size:,} + {prompts:,} prompt rows = {size + prompts:,}"
    return size, f"{key} in config.json"


def _length(config: Json, target: bool) -> _Length:
    kind = str(config.get("model_type"))
    own_table = _OWN_POSITION_KEYS.get(kind) or f"max_{'decoder' if target else 'encoder'}_position_embeddings"
    key = next((key for key in (own_table, *_POSITION_KEYS) if length_or_none(config.get(key))), None)
    if key is None:
        return _Length(None, False, "config.json declares no length")
    positions = int(config[key])
    if _has_table(kind, config, target):
        tokens, arithmetic = _table_length(kind, config, positions)
        if kind == "led" and not target:
            window = config.get("attention_window", 512)
            tokens, arithmetic = _padded(positions, max(window) if isinstance(window, list) else window)
        return _Length(tokens, True, f"{arithmetic} ({key}); a longer input crashes")
    tokens, arithmetic = _trained_length(config, key, positions)
    if kind in families.UNBOUNDED | families.TABLE | families.AFTER_PADDING:
        return _Length(tokens, False, f"{arithmetic}: the trained context; a longer input does not crash")
    return _Length(tokens, False, f"{arithmetic}: assumed, because the model type {kind} is not known", True)


def _has_table(kind: str, config: Json, target: bool) -> bool:
    match kind:
        case "deberta" | "deberta-v2":
            return bool(config.get("position_biased_input", True))
        case "esm":
            return bool(config.get("position_embedding_type", "absolute") == "absolute")
        case "trocr":
            return bool(config.get("use_learned_position_embeddings", True))
        case "tapas":
            return not config.get("reset_position_index_per_cell", True)
        case "prophetnet":
            return target or not config.get("is_encoder_decoder", True)
    # Such a config belongs to remote code that borrows a known type's name.
    if config.get("auto_map") and config.get("position_embedding_type") in ("rotary", "rope", "alibi"):
        return False
    return kind in families.TABLE | families.AFTER_PADDING or kind == "mpnet"


def _table_length(kind: str, config: Json, positions: int) -> tuple[int, str]:
    if kind == "mpnet":
        return positions - 2, f"{positions:,} positions - 2 = {positions - 2:,}"
    if kind in families.AFTER_PADDING or kind == "prophetnet":
        default_pad = 0 if kind in ("prophetnet", "lilt", "markuplm") else 1
        skipped = 2 if kind == "prophetnet" else 1
        pad = config["pad_token_id"] if isinstance(config.get("pad_token_id"), int) else default_pad
        tokens = positions - pad - skipped
        return tokens, f"{positions:,} positions - pad id {pad} - {skipped} = {tokens:,}"
    if kind == "big_bird" and config.get("attention_type", "block_sparse") == "block_sparse":
        block = config.get("block_size", 64)
        # Short inputs get full attention, which does not pad.
        if positions - positions % block > (5 + 2 * config.get("num_random_blocks", 3)) * block:
            return _padded(positions, block)
    if kind == "reformer":
        if config.get("axial_pos_embds", True):
            positions = min(positions, math.prod(config.get("axial_pos_shape", (64, 64))))
        chunks = [config.get(f"{layer}_attn_chunk_length", 64) for layer in config.get("attn_layers", ["lsh"])]
        if positions > min(chunks):
            return _padded(positions, math.lcm(*chunks))
    return positions, f"{positions:,} positions"


def _padded(positions: int, multiple: int) -> tuple[int, str]:
    tokens = positions - positions % multiple
    return tokens, f"{positions:,} positions, with inputs padded to a multiple of {multiple:,} = {tokens:,}"


def _trained_length(config: Json, key: str, positions: int) -> tuple[int, str]:
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    if isinstance(rope, dict):
        rope = rope.get("full_attention") or rope
        if rope.get("rope_type", rope.get("type")) == "yarn" and (factor := rope.get("factor")):
            original = rope.get("original_max_position_embeddings") or positions
            tokens = int(factor * original)
            return tokens, f"YaRN factor {factor:g} x {original:,} original positions = {tokens:,}"
    return positions, f"{key} {positions:,}"

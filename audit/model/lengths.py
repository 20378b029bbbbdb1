"""The longest input that a config allows, and whether a longer one crashes."""

import math
from typing import NamedTuple

from audit.model import families
from audit.model.class_defaults import left_out
from audit.model.config import Config, whole_number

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
_MINUS_ONE_IS_NO_LIMIT = ("xlnet", "transfo-xl")
_SCALINGS = {"yarn": "YaRN", "linear": "linear RoPE"}
_ORIGINAL = "original_max_position_embeddings"
# These declare the length after linear scaling.
_ALREADY_SCALED = ("gemma3", "t5gemma2")


class Length(NamedTuple):
    tokens: int | None
    hard: bool
    arithmetic: str
    assumed: bool = False
    open_question: str = ""  # where the files allow a longer reading too: a sentence that says what to pass


def declared_length(config: Config, target: bool, tokenizer_config: Config) -> Length:
    """With `target`, the length for the decoder of an encoder-decoder."""
    kind = str(config.text("model_type"))
    declared = _positions(kind, config, target) or _positions(kind, left_out(config), target)
    if declared is None:
        return Length(None, False, "config.json declares no length")
    key, positions = declared
    origin = key if config.has(key) else f"the class's default {key}"
    if _has_table(kind, config, target):
        tokens, arithmetic = _table_length(kind, config, positions, target)
        if tokens < 1:
            raise config.unusable(key, f"a number that leaves room for a token ({arithmetic})")
        return Length(tokens, True, f"{arithmetic} ({origin}); a longer input crashes")
    length = _trained_length(kind, config, origin, positions, tokenizer_config)
    is_known = kind in families.UNBOUNDED | families.TABLE | families.AFTER_PADDING
    meaning = "the trained context; a longer input does not crash"
    meaning = meaning if is_known else f"assumed, because the model type {kind} is not known"
    return length._replace(arithmetic=f"{length.arithmetic}: {meaning}", assumed=not is_known)


def beside_virtual_tokens(length: Length, adapter: Config) -> Length:
    """Prompt and prefix tuning put learned tokens before every input."""
    virtual = adapter.whole("num_virtual_tokens", least=0)
    if not virtual or not length.tokens:
        return length
    if virtual >= length.tokens:
        raise adapter.unusable("num_virtual_tokens", f"a number below the model's {length.tokens:,} positions")
    left = length.tokens - virtual
    how = f"{length.arithmetic}; {length.tokens:,} - the adapter's {virtual:,} virtual tokens = {left:,}"
    return length._replace(tokens=left, arithmetic=how)


def cut_by_sentence_transformers(length: Length, sentence_config: Config) -> Length:
    cut = sentence_config.length("max_seq_length")
    if cut is None or (length.tokens and length.tokens <= cut):
        return length
    how = f"sentence-transformers cuts at max_seq_length {cut:,}; the model itself: {length.arithmetic}"
    return Length(cut, False, how)


def _positions(kind: str, config: Config, target: bool) -> tuple[str, int] | None:
    own_table = _OWN_POSITION_KEYS.get(kind) or f"max_{'decoder' if target else 'encoder'}_position_embeddings"
    for key in (own_table, *_POSITION_KEYS):
        if kind in _MINUS_ONE_IS_NO_LIMIT and whole_number(config.values.get(key)) == -1:
            continue
        if positions := config.length(key):
            return key, positions
    return None


def _has_table(kind: str, config: Config, target: bool) -> bool:
    match kind:
        case "deberta" | "deberta-v2":
            return config.flag("position_biased_input", True)
        case "esm":
            return config.text("position_embedding_type") in (None, "absolute")
        case "trocr":
            return config.flag("use_learned_position_embeddings", True)
        case "tapas":
            return not config.flag("reset_position_index_per_cell", True)
        case "prophetnet":
            return target or not config.flag("is_encoder_decoder", True)
    # Such a config belongs to remote code that borrows a known type's name.
    if config.has("auto_map") and config.text("position_embedding_type") in ("rotary", "rope", "alibi"):
        return False
    return kind in families.TABLE | families.AFTER_PADDING or kind == "mpnet"


def _table_length(kind: str, config: Config, positions: int, target: bool) -> tuple[int, str]:
    if kind == "mpnet":
        return positions - 2, f"{positions:,} positions - 2 = {positions - 2:,}"
    if kind in families.AFTER_PADDING or kind == "prophetnet":
        pad = config.whole("pad_token_id", least=-1)
        if pad is None:
            pad = 0 if kind in ("prophetnet", "lilt", "markuplm") else 1
        skipped = 2 if kind == "prophetnet" else 1
        tokens = positions - pad - skipped
        return tokens, f"{positions:,} positions - pad id {pad} - {skipped} = {tokens:,}"
    if kind == "reformer" and config.flag("axial_pos_embds", True):
        positions = min(positions, math.prod(config.wholes("axial_pos_shape") or (64, 64)))
    if multiple := _padded_to(kind, config, positions, target):
        tokens = positions - positions % multiple
        return tokens, f"{positions:,} positions, with inputs padded to a multiple of {multiple:,} = {tokens:,}"
    return positions, f"{positions:,} positions"


def _padded_to(kind: str, config: Config, positions: int, target: bool) -> int | None:
    """The multiple that the model pads its longest inputs to, if it does."""
    if kind == "led" and not target:
        return max(config.wholes("attention_window"), default=512)
    if kind == "big_bird" and config.text("attention_type") in (None, "block_sparse"):
        block = config.whole("block_size") or 64
        random_blocks = config.whole("num_random_blocks", least=0)
        # Short inputs get full attention, which does not pad.
        longest_short = (5 + 2 * (3 if random_blocks is None else random_blocks)) * block
        return block if positions - positions % block > longest_short else None
    if kind == "reformer":
        chunks = [config.whole(f"{layer}_attn_chunk_length") or 64 for layer in config.texts("attn_layers") or ["lsh"]]
        return math.lcm(*chunks) if positions > min(chunks) else None
    return None


def _trained_length(kind: str, config: Config, origin: str, positions: int, tokenizer_config: Config) -> Length:
    unscaled = Length(positions, False, f"{origin} {positions:,}")
    rope = config.section("rope_scaling") or config.section("rope_parameters")
    if rope is None:
        return unscaled
    rope = rope.section("full_attention") or rope
    scaling = rope.text("rope_type") or rope.text("type")
    if scaling not in _SCALINGS or (scaling == "linear" and kind.startswith(_ALREADY_SCALED)):
        return unscaled
    factor = rope.factor("factor")
    if factor is None:
        return unscaled
    original = rope.whole(_ORIGINAL) or (config.whole(_ORIGINAL) if scaling == "linear" else None)
    tokens = int(factor * (original or positions))
    how = f"{_SCALINGS[scaling]} factor {factor:g} x {original or positions:,} original positions = {tokens:,}"
    if scaling != "linear" or original or tokens <= positions:
        return Length(tokens, False, how)
    # Vicuna-16k declares its positions before scaling, and DeepSeek-Coder after. Another stated length tells which.
    stated = {tokenizer_config.length("model_max_length"), *map(config.length, _POSITION_KEYS)}
    if tokens in stated:
        return Length(tokens, False, how)
    question = (
        f"config.json does not say whether its {positions:,} positions already include the linear RoPE factor of "
        f"{factor:g}. If the model was trained for {tokens:,} tokens, pass --max-length {tokens}."
    )
    return Length(positions, False, f"{unscaled.arithmetic}, taken to include its RoPE factor", False, question)

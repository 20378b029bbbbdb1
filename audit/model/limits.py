"""A model's real limits, worked out from its config.json."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from audit.model import families
from audit.model.class_defaults import left_out, text_model_type
from audit.model.config import Config
from audit.model.files import ModelFiles
from audit.model.lengths import beside_virtual_tokens, cut_by_sentence_transformers, declared_length
from audit.model.weights import token_tables

_TEXT_MODEL_KEYS = ("text_config", "llm_config", "language_config", "thinker_config", "decoder")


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
    caveat: str | None = None  # why these facts may be stale, and the remedy
    stop_ids: tuple[int, ...] = ()  # the ids that end generation
    output_rows: int | None = None  # only where the output table is smaller than the input table
    open_question: str = ""  # about a length that may be longer, with what to pass


class _TableSizes(NamedTuple):
    input: int | None
    explanation: str
    output: int | None = None  # only where it is the smaller


def read_facts(files: ModelFiles) -> ModelFacts:
    """`reader` and `writer` are the parts of the config for what reads text and what writes it. Often all are one."""
    outer = files.config("config.json")
    kind = outer.text("model_type") or ""
    # Whisper's encoder reads audio, so text meets its decoder alone.
    encoder_decoder = kind != "whisper" and outer.flag("is_encoder_decoder", kind in families.ENCODER_DECODERS)
    reader = writer = _text_model(outer)
    if encoder_decoder and (encoder := outer.section("encoder")):
        reader = _text_model(encoder)

    rows, target_rows = _declared_rows(reader, kind), _target_embedding_rows(outer, reader, writer)
    if stored := token_tables(files, rows.input, encoder_decoder):  # Weights know better than the config.
        table, output = stored
        fewer = output.rows if output and output.rows < (target_rows or table.rows) else None
        rows = _TableSizes(table.rows, f"rows of {table.name} in {table.path.name}", fewer)

    adapter = files.config("adapter_config.json")
    tokenizer_config = files.config("tokenizer_config.json")
    own_length = beside_virtual_tokens(declared_length(reader, False, tokenizer_config), adapter)
    crash_length = own_length.tokens if own_length.hard else None
    length = cut_by_sentence_transformers(own_length, files.config("sentence_bert_config.json"))
    limits = ModelLimits(
        max_length=length.tokens,
        hard_limit=length.hard,
        embedding_rows=rows.input,
        assumed=length.assumed,
        explanation={
            "max_length": ". ".join(filter(None, [length.arithmetic, length.open_question.rstrip(".")])),
            "embedding_rows": rows.explanation,
        },
    )

    heads = " ".join(outer.texts("architectures"))
    tags_tokens = "TokenClassification" in heads
    is_encoder = reader.text("model_type") in families.ENCODERS and not reader.flag("is_decoder")
    return ModelFacts(
        _with_target(limits, writer, adapter, tokenizer_config) if encoder_decoder else limits,
        model_type=kind or None,
        crash_length=crash_length,
        position_rows=crash_length and max(crash_length, reader.length("max_position_embeddings") or 0),
        target_embedding_rows=target_rows,
        type_rows=reader.whole("type_vocab_size", least=0) or None,
        num_labels=_classes(outer) if "Classification" in heads else None,
        labels_are_classes=tags_tokens,
        encoder_decoder=encoder_decoder,
        causal=not (encoder_decoder or is_encoder or tags_tokens),
        special_ids=_special_ids(outer) | _special_ids(reader),
        stop_ids=_stop_ids(files.config("generation_config.json"), outer, writer),
        output_rows=rows.output,
        open_question=length.open_question,
    )


def _with_target(limits: ModelLimits, writer: Config, adapter: Config, tokenizer_config: Config) -> ModelLimits:
    target = declared_length(writer, True, tokenizer_config)
    if adapter.whole("num_transformer_submodules") == 2:
        target = beside_virtual_tokens(target, adapter)
    explanation = limits.explanation | {"max_target_length": target.arithmetic}
    return replace(limits, max_target_length=target.tokens, hard_target_limit=target.hard, explanation=explanation)


def _text_model(config: Config) -> Config:
    kind = config.text("model_type")
    # fsmt's "decoder" is a stub that only repeats the vocabulary size.
    if kind == "fsmt":
        return config
    for key in _TEXT_MODEL_KEYS:
        if key == "decoder" and not isinstance(config.values.get(key), dict):
            continue  # Some configs use this word for a switch or a name.
        if inner := config.section(key):
            return _text_model(inner.with_defaults({"model_type": kind and text_model_type(kind)}))
    return config


def _declared_rows(config: Config, outer_type: str) -> _TableSizes:
    key = next((key for key in ("src_vocab_size", "padded_vocab_size") if config.has(key)), "vocab_size")
    size = config.whole(key) or left_out(config).whole(key)
    if size is None:
        return _TableSizes(None, "config.json declares no vocab_size")
    if outer_type in ("mllama", "mllama_text_model"):
        return _TableSizes(size + 8, f"vocab_size {size:,} + 8 rows for image tokens = {size + 8:,}", output=size)
    if outer_type == "cpmant":
        prompts = (config.whole("prompt_types") or 32) * (config.whole("prompt_length") or 32)
        return _TableSizes(size + prompts, f"vocab_size {size:,} + {prompts:,} prompt rows = {size + prompts:,}")
    return _TableSizes(
        size, f"{key} in config.json" if config.has(key) else f"the default {key} of the text model's class"
    )


def _target_embedding_rows(outer: Config, reader: Config, writer: Config) -> int | None:
    """None unless the decoder has a table of its own."""
    if not outer.flag("share_encoder_decoder_embeddings", True):
        return outer.whole("decoder_vocab_size")
    own = writer.whole("vocab_size") if writer is not reader else None
    return outer.whole("tgt_vocab_size") or own


def _classes(config: Config) -> int:
    return config.count("id2label") or config.whole("num_labels") or 2


def _special_ids(config: Config) -> dict[str, int]:
    found = {role: config.token_ids(f"{role}_token_id") for role in ("bos", "eos", "pad")}
    return {role: ids[0] for role, ids in found.items() if ids}


def _stop_ids(*configs: Config) -> tuple[int, ...]:
    return next((tuple(ids) for config in configs if (ids := config.token_ids("eos_token_id"))), ())

"""Applies to tokenizer.json what transformers takes from the files beside it."""

from __future__ import annotations

from typing import Any

from audit.core.records import Json
from audit.model import families
from audit.model.files import ModelFiles

# Older models leave their special tokens to the tokenizer's class; these are the names that classes use.
_CUSTOMARY = {
    "bos_token": ("<s>", "<|endoftext|>"),
    "eos_token": ("</s>", "<|endoftext|>"),
    "unk_token": ("[UNK]", "<unk>"),
    "pad_token": ("[PAD]", "<pad>"),
    "cls_token": ("[CLS]",),
    "sep_token": ("[SEP]",),
    "mask_token": ("[MASK]", "<mask>"),
}
_BERT_SWITCHES = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TOKEN_SWITCHES = ("single_word", "lstrip", "rstrip", "normalized", "special")


def apply_overrides(backend: Json, files: ModelFiles) -> Json:
    """Edits `backend` in place, and returns the rest of what `probe.describe` would."""
    config = files.json("tokenizer_config.json")
    if "added_tokens_decoder" not in config:
        config |= files.json("special_tokens_map.json")
    named = {role: token for role, token in config.items() if role.endswith("_token") and _content(token)}
    _add_tokens(backend, config, named, files.json("added_tokens.json"))
    is_generic = config.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend")
    _apply_prefix_space(backend, config)
    if not is_generic and files.json("config.json").get("model_type") not in families.STORED_TOKENIZER:
        _rebuild_as_its_class(backend, config)

    special = {role: _content(token) for role, token in named.items()}
    if not is_generic:
        added = {token["content"] for token in backend["added_tokens"]}
        for role, names in _CUSTOMARY.items():
            if role not in config and (name := next((name for name in names if name in added), None)):
                special[role] = name
    return {
        "special_tokens": special,
        "chat_template": _chat_template(files, config),
        "model_max_length": config.get("model_max_length", config.get("max_len")),
        "split_special_tokens": bool(config.get("split_special_tokens")),
        "feeds_type_ids": "token_type_ids" in config.get("model_input_names", ["token_type_ids"]),
    }


def _content(token: Any) -> str:
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else ""


def vocabulary(backend: Json) -> dict[str, int]:
    vocab = backend["model"].get("vocab", {})
    return vocab if isinstance(vocab, dict) else {entry[0]: index for index, entry in enumerate(vocab)}


def _add_tokens(backend: Json, config: Json, named: Json, legacy: Json) -> None:
    numbered = {int(index): token for index, token in config.get("added_tokens_decoder", {}).items()}
    extras, older = config.get("extra_special_tokens") or [], config.get("additional_special_tokens") or []
    specials = [*named.values(), *([*extras.values(), *older] if isinstance(extras, dict) else extras or older)]
    if not numbered:
        special_names = set(map(_content, specials))
        numbered = {
            index: {"content": name, "special": name in special_names, "normalized": name not in special_names}
            for name, index in legacy.items()
        }
    added = backend["added_tokens"] = backend.get("added_tokens") or []
    present = {token["content"]: token for token in added}
    for token in config.get("added_tokens_decoder", {}).values():
        if token["content"] in present:
            present[token["content"]].update({key: token[key] for key in _TOKEN_SWITCHES if key in token})

    wanted = [numbered[index] for index in sorted(numbered)]
    wanted += [(t if isinstance(t, dict) else {"content": t}) | {"special": True} for t in specials]
    missing = [token for token in wanted if token["content"] not in present]
    known = vocabulary(backend) if missing else {}
    next_id = max([len(known), *(token["id"] + 1 for token in added)])
    for token in missing:
        if token["content"] not in present:
            index = known.get(token["content"], next_id)
            next_id = max(next_id, index + 1)
            switches = {key: bool(token.get(key)) for key in _TOKEN_SWITCHES}
            added.append(present.setdefault(token["content"], {"id": index, "content": token["content"]}))
            added[-1].update(switches)


def _apply_prefix_space(backend: Json, config: Json) -> None:
    splitter = backend.get("pre_tokenizer") or {}
    if splitter.get("type") == "ByteLevel" and config.get("add_prefix_space") is not None:
        splitter["add_prefix_space"] = config["add_prefix_space"]


def _rebuild_as_its_class(backend: Json, config: Json) -> None:
    normalizer, splitter = backend.get("normalizer") or {}, backend.get("pre_tokenizer") or {}
    if normalizer.get("type") == "BertNormalizer":
        normalizer.update({ours: config[theirs] for theirs, ours in _BERT_SWITCHES.items() if theirs in config})
    no_prefix = config.get("add_prefix_space") is False
    steps = [step.get("type") for step in normalizer.get("normalizers", ())]
    is_sentencepiece = splitter.get("type") == "Metaspace" or (steps == ["Prepend", "Replace"] and not splitter)
    if str(config.get("tokenizer_class")).startswith("LlamaTokenizer") and is_sentencepiece:
        scheme = "never" if no_prefix else "always" if config.get("legacy") else "first"
        backend["normalizer"] = None
        backend["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}


def _chat_template(files: ModelFiles, config: Json) -> Any:
    extra = sorted(files.folders[0].glob("additional_chat_templates/*.jinja"))
    templates = {path.stem: path.read_text(encoding="utf-8") for path in extra}
    if path := files.path("chat_template.jinja"):
        templates["default"] = path.read_text(encoding="utf-8")
    return templates or config.get("chat_template") or files.json("chat_template.json").get("chat_template")

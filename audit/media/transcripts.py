"""The tokenizers of speech models: Whisper's prefix for a language, and the alphabet of a CTC model."""

import hashlib
import re
from dataclasses import replace

import orjson

from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import Json
from audit.model.files import ModelFiles
from audit.tokenizing import steps
from audit.tokenizing.spec import TokenizerSpec, Traits, make_spec

_LANGUAGE_TOKEN = re.compile(r"<\|([a-z]{2,3})\|>")
_START, _NO_TIMESTAMPS, _END = "<|startoftranscript|>", "<|notimestamps|>", "<|endoftext|>"
_CTC_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_CTC_CLASS = "Wav2Vec2CTCTokenizer"


def with_language(spec: TokenizerSpec, language: str) -> TokenizerSpec:
    """As `set_prefix_tokens(language, task="transcribe")` leaves Whisper's tokenizer."""
    backend = orjson.loads(spec.backend)
    ids = steps.added_ids(backend)
    if not ids.keys() >= {_START, _NO_TIMESTAMPS, _END, "<|transcribe|>"}:
        raise AuditError("--language sets Whisper's prefix, and this tokenizer has none. Leave it out.")
    codes = sorted(found[1] for token in ids if (found := _LANGUAGE_TOKEN.fullmatch(token)))
    if language.lower() not in codes:
        raise AuditError(f"--language takes one of the codes {listed(codes, len(codes))}; not {language!r}.")
    prefix = f"{_START} <|{language.lower()}|> <|transcribe|> {_NO_TIMESTAMPS}"
    backend["post_processor"] = steps.template(f"{prefix} $A {_END}", f"{prefix} $A $B {_END}", {}, ids)
    digest = hashlib.sha256(f"{spec.digest} {prefix}".encode()).hexdigest()
    return replace(spec, backend=orjson.dumps(backend), digest=digest)


def ctc_tokenizer(files: ModelFiles, language: str | None) -> TokenizerSpec | None:
    """None for any other kind. transformers has this one only in Python, so it is rebuilt: a token a character."""
    config = files.config("tokenizer_config.json")
    named = config.text("tokenizer_class")
    is_ctc = named == _CTC_CLASS or (named is None and files.config("config.json").has("conv_stride"))
    if not is_ctc or not files.path("vocab.json") or files.path("tokenizer.json"):
        return None
    settings: Json = {**files.config("special_tokens_map.json").values, **config.values}
    special = {role: name for role, usual in _CTC_TOKENS.items() if (name := _spelling(settings.get(role, usual)))}
    ids = _alphabet(dict(files.config("vocab.json").values), language or config.text("target_lang"), language)
    ids |= files.config("added_tokens.json").values
    for index, token in (settings.get("added_tokens_decoder") or {}).items():
        if (name := _spelling(token)) and index.isdecimal():
            ids.setdefault(name, int(index))
    for name in special.values():
        ids.setdefault(name, len(ids))
    replacements = {" ": _spelling(settings.get("word_delimiter_token")) or "|"}
    if config.flag("do_lower_case"):  # Despite its name, this makes capitals of the text.
        replacements |= {name.lower(): name for name in ids if len(name) == 1 and name.lower() != name} | {"ß": "SS"}
    stripping = {"single_word": False, "lstrip": True, "rstrip": True, "normalized": False}
    long_names = (name for name in ids if len(name) > 1)
    backend = steps.tokenizer_json(
        {"type": "BPE", "vocab": ids, "merges": [], "unk_token": special.get("unk_token"), "fuse_unk": False},
        [{"id": ids[name], "content": name, "special": name in special.values(), **stripping} for name in long_names],
        normalizer={"type": "Sequence", "normalizers": [steps.replace(old, new) for old, new in replacements.items()]},
        decoder={"type": "Fuse"},
    )
    return make_spec(backend, Traits(special), f"vocab.json, read as {_CTC_CLASS} reads it")


def _alphabet(stored: Json, language: str | None, asked: str | None) -> Json:
    """MMS has one for each language."""
    if all(type(index) is int for index in stored.values()):
        if asked:
            raise AuditError("This model has one alphabet and no prefix, so --language does not apply. Leave it out.")
        return stored
    if not isinstance(stored.get(language or ""), dict):
        raise AuditError(f"vocab.json has an alphabet for each of {listed(stored, 20)}. Choose one with --language.")
    return dict(stored[language or ""])


def _spelling(token: object) -> str | None:
    name = token.get("content") if isinstance(token, dict) else token
    return name if isinstance(name, str) else None

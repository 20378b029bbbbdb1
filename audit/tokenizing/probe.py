"""Describes a live transformers tokenizer.

This file's source also runs inside the training environment, so it imports nothing from this package.
"""

from __future__ import annotations

import json
import sys
from typing import Any


def describe(tokenizer: Any) -> dict[str, Any]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        raise ValueError(f"{type(tokenizer).__name__} is a Python tokenizer, with no Rust backend to run")
    named = tokenizer.special_tokens_map
    return {
        "backend": backend.to_str(),
        "special_tokens": {role: str(token) for role, token in named.items() if not isinstance(token, list)},
        "chat_template": tokenizer.chat_template,
        "model_max_length": tokenizer.model_max_length,
        "split_special_tokens": bool(getattr(tokenizer, "split_special_tokens", False)),
        "feeds_type_ids": "token_type_ids" in tokenizer.model_input_names,
        "class": type(tokenizer).__name__,
    }


if __name__ == "__main__":
    from transformers import AutoTokenizer

    folder, output, trust = sys.argv[1:]
    with open(output, "w", encoding="utf-8") as stream:
        json.dump(describe(AutoTokenizer.from_pretrained(folder, trust_remote_code=trust == "trust")), stream)

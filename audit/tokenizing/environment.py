"""Asks the training environment how transformers loads a tokenizer."""

from __future__ import annotations

import hashlib
import json
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

import orjson
from xxhash import xxh3_128_digest

from audit.core import storage
from audit.core.errors import AuditError
from audit.environment.child import Child, ChildFault
from audit.environment.interpreters import Environment
from audit.model.files import VOCABULARY_FILES, contents_of
from audit.tokenizing.probe import Description


def ask(environment: Environment, name: str, folder: Path, remote_code: bool) -> Description:
    """What `probe.describe` says of the folder's tokenizer, cached by file content and library versions."""
    code = Path(__file__).with_name("probe.py").read_text()
    digest = hashlib.sha256(
        f"{environment.transformers} {environment.tokenizers} {remote_code} {name!r} {code}".encode()
    )
    for part in contents_of(folder, (*VOCABULARY_FILES, "*.py")):
        digest.update(xxh3_128_digest(part))
    saved = storage.cache_folder() / "tokenizers" / f"{digest.hexdigest()}.json"
    with suppress(OSError, ValueError):
        return cast(Description, orjson.loads(saved.read_bytes()))

    try:
        answer = json.dumps(_described(environment.python, name, str(folder.absolute()), remote_code)).encode()
    except ChildFault as fault:
        if fault.wants_trust:
            raise AuditError(
                f"The tokenizer in {folder} runs code of its own. Pass --trust-remote-code if you trust it."
            ) from None
        raise AuditError(
            f"transformers {environment.transformers} could not load the tokenizer in {folder}: {fault.cause[:300]}. "
            "Mend that environment, or pass --python none to read tokenizer.json directly."
        ) from None
    with suppress(OSError):
        storage.write_bytes(str(saved), answer)
    return cast(Description, orjson.loads(answer))


def _described(python: str, name: str, folder: str, remote_code: bool) -> object:
    def load(hidden: list[str]) -> object:
        with closing(Child(python)) as child:
            return child.load("audit.tokenizing.probe:TokenizerProbe", name, folder, remote_code, hidden)

    if not remote_code:
        # Importing torch is most of the wait, and transformers' own tokenizers seldom need it.
        with suppress(ChildFault):
            return load(["torch"])
    return load([])

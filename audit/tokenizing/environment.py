"""Asks the training environment how transformers loads a tokenizer."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

import orjson
from xxhash import xxh3_128_digest

from audit.core import storage
from audit.core.errors import AuditError
from audit.model.files import VOCABULARY_FILES, contents_of
from audit.tokenizing.probe import Description

_VERSIONS = "from importlib.metadata import version as v; print(v('transformers'), v('tokenizers'))"
_TIMEOUT_SECONDS = 300


class Environment(NamedTuple):
    python: str
    transformers: str
    tokenizers: str


def find_environment(python: str | None) -> Environment | None:
    if python == "none":
        return None
    if python:
        found = _inspect(_interpreter_in(python) if os.path.isdir(python) else shutil.which(python) or python)
        if found is None:
            raise AuditError(
                f"--python {python} is not a Python interpreter that has transformers. "
                "Name the training environment's python, or pass --python none."
            )
        return found
    if importlib.util.find_spec("transformers") and (found := _inspect(sys.executable)):
        return found
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        prefix = os.environ.get(variable)
        if prefix and prefix != sys.prefix and (found := _inspect(_interpreter_in(prefix))):
            return found
    return None


def _interpreter_in(prefix: str) -> str:
    return shutil.which("python", path=os.path.join(prefix, "bin")) or os.path.join(prefix, "python")


def _run(python: str, code: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    # An empty working folder, so that no file of the user's shadows an import.
    with tempfile.TemporaryDirectory(prefix="audit-") as empty:
        return subprocess.run(
            [os.path.abspath(python), "-c", code, *arguments],
            cwd=empty,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )


def _inspect(python: str) -> Environment | None:
    try:
        transformers, tokenizers = _run(python, _VERSIONS).stdout.split()[-2:]
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return Environment(python, transformers, tokenizers)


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

    with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
        output = Path(scratch) / "tokenizer.json"
        arguments = name, str(folder.absolute()), str(output), "trust" if remote_code else "distrust"
        try:
            # Importing torch is most of the wait, and transformers' own tokenizers seldom need it.
            run = None if remote_code else _run(environment.python, code, *arguments, "torch")
            if run is None or run.returncode:
                run = _run(environment.python, code, *arguments)
        except subprocess.TimeoutExpired as error:
            raise AuditError(f"{environment.python} took over {_TIMEOUT_SECONDS} s to load {folder}.") from error
        if run.returncode:
            raise AuditError(_failure(environment, folder, run.stderr))
        answer = output.read_bytes()
    with suppress(OSError):
        storage.write_bytes(str(saved), answer)
    return cast(Description, orjson.loads(answer))


def _failure(environment: Environment, folder: Path, stderr: str) -> str:
    if "trust_remote_code" in stderr:
        return f"The tokenizer in {folder} runs code of its own. Pass --trust-remote-code if you trust it."
    lines = stderr.strip().splitlines() or ["no message"]
    cause = next((line for line in reversed(lines) if "Error" in line), lines[-1])
    return (
        f"transformers {environment.transformers} could not load the tokenizer in {folder}: {cause[:300]}. "
        "Mend that environment, or pass --python none to read tokenizer.json directly."
    )

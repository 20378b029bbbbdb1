"""Answers batches of rows with a trainer's preparation: a class that is made from the setup, and has:

tokenizer, resized_to    the trainer's tokenizer, and the rows that it grows the embedding to, or None
sources                  the files and folders whose content decides the ids
encode(dataset, row)     a dict of `sequences`, each a pair of ids and labels, and any further figures;
                         or a string, which says why the trainer skips the row
"""

from __future__ import annotations

import hashlib
import inspect
import os
import pkgutil
import sys
import traceback
from array import array
from pathlib import Path
from typing import Any

from audit.environment.serve import described
from audit.tokenizing.probe import describe


def _digest(sources: list[str]) -> str:
    """Users add templates to a trainer's own files, so its version does not say enough."""
    digest = hashlib.sha256()
    for source in map(Path, sources):
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if path.is_file() and path.suffix != ".pyc":
                digest.update(path.read_bytes())
    return digest.hexdigest()


class RowServer:
    def __init__(self, preparation: str, setup: dict[str, Any]) -> None:
        os.chdir(setup["folder"])
        if setup["trusts_code"]:
            sys.path.append(setup["folder"])
        self._preparation = pkgutil.resolve_name(preparation)(setup)

    def description(self) -> dict[str, Any]:
        tokenizer = self._preparation.tokenizer
        return {
            "tokenizer": describe(tokenizer) if hasattr(tokenizer, "backend_tokenizer") else None,
            "has_own_code": bool(getattr(tokenizer, "init_kwargs", {}).get("auto_map")),
            "resized_to": self._preparation.resized_to,
            "digest": _digest(self._preparation.sources),
        }

    def encode(self, dataset: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self._encode_row(dataset, row) for row in rows]

    def _encode_row(self, dataset: str, row: dict[str, Any]) -> dict[str, Any]:
        try:
            encoded = self._preparation.encode(dataset, row)
            if isinstance(encoded, str):
                return {"rejected": f"skips it: {encoded}"}
            packed = [
                [None if part is None else array("q", part).tobytes() for part in sequence]
                for sequence in encoded["sequences"]
            ]
        except Exception as error:
            if isinstance(error, (MemoryError, ImportError)) or self._is_a_wrong_call(error):
                raise  # No fault of the row's.
            return {"rejected": f"raises {described(error)}"}
        return {**encoded, "sequences": packed}

    def _is_a_wrong_call(self, error: Exception) -> bool:
        """Whether our own file called a function that has moved, or whose arguments have changed."""
        is_ours = traceback.extract_tb(error.__traceback__)[-1].filename == inspect.getfile(type(self._preparation))
        return is_ours and ("argument" in str(error) or str(error).startswith("module "))

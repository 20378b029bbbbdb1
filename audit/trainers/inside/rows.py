"""Answers batches of rows with a trainer's preparation: a class that is made from the setup, and has:

tokenizer, resized_to    the trainer's tokenizer, and the rows that it grows the embedding to, or None
sources                  the files and folders whose content decides the ids
foreign_templates        optional: what `markers.foreign_template` says of each template in use
encode(dataset, row)     a dict of `sequences`, each a pair of ids and labels, and any further figures:
                         a `length` that counts for more than theirs, or `spares_answers` (see asked_measurer.py);
                         or a string, which says why the trainer skips the row
encode_within(dataset, row, limit)   optional: the same, as the trainer cuts it, where that is no plain slice
rehearse(setup, stage)   runs the trainer's whole preparation, and notes on the `Stage` what it does. The setup may be
                         that of another config with the same model. It also has the `paths` of each dataset.
                         What the trainer raises is its refusal

Making the class needs no more of the config than measuring does, so that a config which is refused still gets a report.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import pkgutil
import re
import sys
import traceback
from array import array
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from audit.environment.serve import described
from audit.tokenizing.probe import describe
from audit.trainers.inside.stage import NotRehearsed, Stage
from audit.trainers.inside.watching import TAG, watched

_ROWS = "which rows the trainer takes"


def _contents(sources: list[str]) -> Iterator[bytes]:
    for source in map(Path, sources):
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if path.is_file() and path.suffix != ".pyc":
                yield path.read_bytes()


class RowServer:
    def __init__(self, preparation: str, setup: dict[str, Any]) -> None:
        os.chdir(setup["folder"])
        if setup["trusts_code"]:
            sys.path.append(setup["folder"])
        self._setup, self._preparation = setup, pkgutil.resolve_name(preparation)(setup)

    def description(self) -> dict[str, Any]:
        tokenizer = self._preparation.tokenizer
        return {
            "tokenizer": describe(tokenizer) if hasattr(tokenizer, "backend_tokenizer") else None,
            "has_own_code": bool(getattr(tokenizer, "init_kwargs", {}).get("auto_map")),
            "resized_to": self._preparation.resized_to,
            "foreign_templates": [tuple(own) for own in getattr(self._preparation, "foreign_templates", ()) if own],
            # Users add templates to a trainer's own files, so its version does not say enough.
            "digest": hashlib.sha256(b"".join(_contents(self._preparation.sources))).hexdigest(),
        }

    def encode(self, dataset: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [self._encode_row(dataset, row) for row in rows]

    def watch(self, dataset: str, row: dict[str, Any], paths: list[tuple[Any, ...]]) -> dict[str, Any] | None:
        seen = watched(partial(self._encode_row, dataset), row, paths)
        return seen and seen | {"tags": self._tags}

    @cached_property
    def _tags(self) -> list[str]:
        """All that its code, its settings and the tokenizer's template name."""
        texts = [content.decode(errors="replace") for content in _contents(self._preparation.sources)]
        texts += [str(self._setup), str(self._preparation.tokenizer.chat_template)]
        return list({tag for text in texts for tag in TAG.findall(text)})

    def encode_within(self, dataset: str, row: dict[str, Any], limit: int) -> dict[str, Any] | None:
        return self._encode_row(dataset, row, limit) if hasattr(self._preparation, "encode_within") else None

    def rehearse(self, setup: dict[str, Any], files: list[tuple[str, list[bytes]]]) -> dict[str, Any]:
        home, refusal = os.getcwd(), None
        os.chdir(setup["folder"])
        stage = Stage(files)
        try:
            if not hasattr(self._preparation, "rehearse"):
                raise NotRehearsed("This trainer's checks, slicing, mixing and packing were not rehearsed.")
            self._preparation.rehearse(setup, stage)
        except NotRehearsed as reason:
            stage.doubts[_ROWS] = str(reason)
        except Exception as error:
            if self._is_no_verdict(error):
                raise
            refusal = described(error)
            if re.search("No space left on device|Not enough disk space|Disk quota exceeded", refusal):
                stage.doubts[_ROWS], refusal = "Its loader ran out of disk. Set TMPDIR to a larger one.", None
        finally:
            os.chdir(home)
        return stage.outcome(refusal)

    def _encode_row(self, dataset: str, row: dict[str, Any], limit: int | None = None) -> dict[str, Any]:
        try:
            preparation = self._preparation
            encoded = preparation.encode_within(dataset, row, limit) if limit else preparation.encode(dataset, row)
            if isinstance(encoded, str):
                return {"rejected": f"skips it: {encoded}"}
            packed = [
                [None if part is None else array("i", part).tobytes() for part in sequence]
                for sequence in encoded["sequences"]
            ]
        except Exception as error:
            if self._is_no_verdict(error):
                raise
            return {"rejected": f"raises {described(error)}"}
        return {**encoded, "sequences": packed}

    def _is_no_verdict(self, error: Exception) -> bool:
        """Whether this machine is at fault, or our own code called a function that has moved or changed."""
        if isinstance(error, (MemoryError, ImportError)):
            return True
        folder = os.path.dirname(traceback.extract_tb(error.__traceback__)[-1].filename)
        is_ours = folder == os.path.dirname(inspect.getfile(type(self._preparation)))
        return is_ours and ("argument" in str(error) or str(error).startswith("module "))

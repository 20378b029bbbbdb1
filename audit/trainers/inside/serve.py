"""The child's main program: `python serve.py FILE` answers requests with the `Preparation` class of that file.

Requests and replies are pickled dicts, on standard input and output. The first request loads a config, and each
later one brings rows. A `Preparation` has:

    tokenizer, resized_to    the trainer's tokenizer, and the rows that it grows the embedding to, or None
    sources                  the files and folders whose content decides the ids
    encode(dataset, row)     a dict of `sequences`, each a pair of ids and labels, and any further figures;
                             or a string, which says why the trainer skips the row
"""

from __future__ import annotations

import hashlib
import os
import pickle
import runpy
import sys
import threading
import time
import traceback
from array import array
from pathlib import Path
from typing import Any

_PROBE = Path(__file__).resolve().parents[2] / "tokenizing" / "probe.py"


def _described(error: BaseException) -> str:
    cause = f" ({_described(error.__cause__)})" if error.__cause__ else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}{cause}"


def _digest(sources: list[str]) -> str:
    """Users add templates to a trainer's own files, so its version does not say enough."""
    digest = hashlib.sha256()
    for source in map(Path, sources):
        for path in sorted(source.rglob("*")) if source.is_dir() else [source]:
            if path.is_file() and path.suffix != ".pyc":
                digest.update(path.read_bytes())
    return digest.hexdigest()


class Server:
    def __init__(self, script: str) -> None:
        self._script = script
        self._preparation: Any = None

    def load(self, setup: dict[str, Any]) -> dict[str, Any]:
        os.chdir(setup["folder"])
        if setup["trusts_code"]:
            sys.path.append(setup["folder"])
        try:
            self._preparation = preparation = runpy.run_path(self._script)["Preparation"](setup)
        except (ImportError, AttributeError, TypeError) as error:
            return {"moved": _described(error)}
        except Exception as error:
            return {"refused": _described(error)}
        tokenizer = preparation.tokenizer
        is_fast = hasattr(tokenizer, "backend_tokenizer")
        return {
            "tokenizer": runpy.run_path(str(_PROBE))["describe"](tokenizer) if is_fast else None,
            "has_own_code": bool(getattr(tokenizer, "init_kwargs", {}).get("auto_map")),
            "resized_to": preparation.resized_to,
            "digest": _digest(preparation.sources),
        }

    def encode(self, dataset: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
        try:
            return {"rows": [self._encode_row(dataset, row) for row in rows]}
        except Exception as error:
            return {"moved": _described(error)}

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
            return {"rejected": f"raises {_described(error)}"}
        return {**encoded, "sequences": packed}

    def _is_a_wrong_call(self, error: Exception) -> bool:
        """Whether our own file called a function that has moved, or whose arguments have changed."""
        is_ours = traceback.extract_tb(error.__traceback__)[-1].filename == self._script
        return is_ours and ("argument" in str(error) or str(error).startswith("module "))


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main(script: str) -> None:
    # Trainers print and prompt, which must not touch the two pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    server = Server(script)
    while requests.peek(1):
        request = pickle.load(requests)
        pickle.dump(server.load(request["setup"]) if "setup" in request else server.encode(**request), replies, 4)
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1])

"""A long-lived process in another interpreter, which holds one object and is asked through it. serve.py runs there."""

import os
import pickle
import shutil
import subprocess
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from audit.core.errors import AuditError
from audit.environment import serve

_PATIENCE = "AUDIT_TRAINER_TIMEOUT"
_USUAL_PATIENCE_SECONDS = 600
_QUIET_AND_ON_THE_CPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "TOKENIZERS_PARALLELISM": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
}


@dataclass
class ChildFault(Exception):
    """The child raised an exception, or else it ended or hung."""

    cause: str
    kinds: tuple[str, ...] = ()  # the names of the exception's class and its bases; none if the child is gone
    wants_trust: bool = False  # it would have had to run a model's own code

    def __str__(self) -> str:
        return self.cause


class Child:
    """Arguments and results are pickled for another Python, so they hold only built-in types."""

    def __init__(self, python: str, variables: Mapping[str, str] | None = None) -> None:
        self._patience = _patience()
        scratch = tempfile.mkdtemp(prefix="audit-")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        own = {"AUDIT_SCRATCH": scratch, "HF_DATASETS_CACHE": scratch}
        self._process = subprocess.Popen(
            [python, serve.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=scratch,  # So that no file of the user's shadows an import.
            env={**os.environ, **_QUIET_AND_ON_THE_CPU, **(variables or {}), **own},
            start_new_session=True,  # Ctrl-C is for the parent to handle.
        )
        self.close = weakref.finalize(self, _end, self._process, self._log, scratch, os.getpid())

    def load(self, target: str, *arguments: object) -> Any:
        """Makes the object by calling `target`, which is named as `module:name`, and returns its `description()`."""
        return self._ask(("load", target, arguments))

    def call(self, method: str, *arguments: object, effort: float = 1) -> Any:
        """It may take `effort` times as long as a usual request before the child counts as hung."""
        return self._ask(("call", method, arguments), effort)

    def _ask(self, request: tuple[str, str, tuple[object, ...]], effort: float = 1) -> Any:
        process, patience, start = self._process, self._patience * effort, time.monotonic()
        assert process.stdin and process.stdout
        watchdog = threading.Timer(patience, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(pickle.dumps(request, serve.PROTOCOL))
            process.stdin.flush()
            result, raised = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if time.monotonic() - start >= patience:
                raise ChildFault(f"gave no answer for {patience:g} s ({_PATIENCE} sets that time)") from None
            raise ChildFault(self._how_it_ended()) from None
        finally:
            watchdog.cancel()
        if raised:
            raise ChildFault(*raised)
        return result

    def _how_it_ended(self) -> str:
        lines = []
        with suppress(subprocess.TimeoutExpired, ValueError):  # The log is closed if we ended it ourselves.
            self._process.wait(5)
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").strip().splitlines()
        last_words = f", after printing: {lines[-1][:300]}" if lines else ""
        return f"stopped with status {self._process.returncode}{last_words}"


def _patience() -> float:
    try:
        return float(os.environ.get(_PATIENCE) or _USUAL_PATIENCE_SECONDS)
    except ValueError:
        raise AuditError(f"{_PATIENCE} takes a number of seconds.") from None


def _end(process: subprocess.Popen[bytes], log: IO[bytes], scratch: str, owner: int) -> None:
    if os.getpid() != owner:
        return  # A forked worker has only a copy.
    process.kill()
    process.wait()
    for stream in filter(None, (process.stdin, process.stdout, log)):
        with suppress(OSError):
            stream.close()
    shutil.rmtree(scratch, ignore_errors=True)

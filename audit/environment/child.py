"""A long-lived process in another interpreter, which holds one object and is asked through it. serve.py runs there."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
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


class Served(ABC):
    """Arguments and results are pickled for another Python, so they hold only built-in types."""

    def __init__(self, requests: IO[bytes], replies: IO[bytes], log: IO[bytes], patience: float) -> None:
        self._requests, self._replies, self._log, self._patience = requests, replies, log, patience

    def load(self, target: str, *arguments: object) -> Any:
        """Makes the object by calling `target`, which is named as `module:name`, and returns its `description()`."""
        return self._ask(("load", target, arguments))

    def call(self, method: str, *arguments: object, effort: float = 1) -> Any:
        """It may take `effort` times as long as a usual request before the child counts as hung."""
        return self._ask(("call", method, arguments), effort)

    @abstractmethod
    def _kill(self) -> None: ...

    @abstractmethod
    def _how_it_ended(self) -> str: ...

    def _ask(self, request: tuple[str, str, tuple[object, ...]], effort: float = 1) -> Any:
        patience, start = self._patience * effort, time.monotonic()
        watchdog = threading.Timer(patience, self._kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            self._requests.write(pickle.dumps(request, serve.PROTOCOL))
            self._requests.flush()
            result, raised = pickle.load(self._replies)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            if time.monotonic() - start >= patience:
                raise ChildFault(f"gave no answer for {patience:g} s ({_PATIENCE} sets that time)") from None
            raise ChildFault(self._how_it_ended() + self._last_words()) from None
        finally:
            watchdog.cancel()
        if raised:
            raise ChildFault(*raised)
        return result

    def _last_words(self) -> str:
        lines = []
        with suppress(ValueError):  # The log is closed if we ended the child ourselves.
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f", after printing: {lines[-1][:300]}" if lines else ""


class Child(Served):
    def __init__(self, python: str, variables: Mapping[str, str] | None = None, first_import: str = "") -> None:
        self.later_variables: dict[str, str] = {}  # They are set before it loads anything.
        patience, scratch = _patience(), tempfile.mkdtemp(prefix="audit-")
        log = tempfile.TemporaryFile()  # noqa: SIM115
        self._own = {"AUDIT_SCRATCH": scratch, "HF_DATASETS_CACHE": scratch, serve.FIRST_IMPORT: first_import}
        self._copy_requests, their_end = socket.socketpair()
        with their_end:
            passed = [their_end.fileno()] if sys.platform == "linux" else []
            self._process = process = subprocess.Popen(
                [python, serve.__file__, *map(str, passed)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=passed,
                cwd=scratch,  # So that no file of the user's shadows an import.
                env={**os.environ, **_QUIET_AND_ON_THE_CPU, **(variables or {}), **self._own},
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        assert process.stdin and process.stdout
        super().__init__(process.stdin, process.stdout, log, patience)
        streams = process.stdin, process.stdout, log, self._copy_requests
        self.close = weakref.finalize(self, _end, process, streams, scratch, os.getpid())

    def load(self, target: str, *arguments: object) -> Any:
        if variables := {name: value for name, value in self.later_variables.items() if name not in self._own}:
            self._ask(("set", "", (variables,)))
            self.later_variables = {}
        return super().load(target, *arguments)

    def copy(self) -> "ChildCopy":
        """Has the child fork itself, on Linux. It is all that a forked worker may ask of its parent's child."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            with suppress(OSError):  # If the child is gone, the copy says so when it is asked.
                socket.send_fds(self._copy_requests, [b"?"], [theirs.fileno()])
            return ChildCopy(ours.makefile("wb"), ours.makefile("rb"), self._log, self._patience)

    def _kill(self) -> None:
        self._process.kill()

    def _how_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        return f"stopped with status {self._process.returncode}"


class ChildCopy(Served):
    """It ends with the process that asked for it, or with the child."""

    _process_id: int | None = None

    def has_loaded(self, target: str, *arguments: object) -> bool:
        """Whether this is what the child had loaded last. Ask it first."""
        self._process_id, loaded = self._ask(("identify", "", ()))
        return bool(loaded == (target, arguments))

    def _kill(self) -> None:
        if self._process_id:
            os.kill(self._process_id, signal.SIGKILL)

    def _how_it_ended(self) -> str:
        return "stopped without an answer"


def _patience() -> float:
    try:
        return float(os.environ.get(_PATIENCE) or _USUAL_PATIENCE_SECONDS)
    except ValueError:
        raise AuditError(f"{_PATIENCE} takes a number of seconds.") from None


def _end(process: subprocess.Popen[bytes], streams: Iterable[Any], scratch: str, owner: int) -> None:
    if os.getpid() != owner:
        return  # A forked worker has only a copy.
    if sys.platform == "linux" and process.returncode is None:  # Until it is waited for, no other has its number.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With its copies.
    process.kill()
    process.wait()
    for stream in streams:
        with suppress(OSError):
            stream.close()
    shutil.rmtree(scratch, ignore_errors=True)

"""A long-lived process in another interpreter, which holds one object and is asked through it. serve.py runs there."""

import os
import pickle
import shutil
import socket
import subprocess
import tempfile
import threading
import time
import weakref
from abc import ABC, abstractmethod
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
    def _give_up(self) -> None:
        """Ends the wait for an answer."""

    @abstractmethod
    def _how_it_ended(self) -> str: ...

    def _ask(self, request: tuple[str, str, tuple[object, ...]], effort: float = 1) -> Any:
        patience, start = self._patience * effort, time.monotonic()
        watchdog = threading.Timer(patience, self._give_up)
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
        own = dict.fromkeys(("AUDIT_SCRATCH", "HF_DATASETS_CACHE", "TMPDIR"), scratch)
        try:
            process = subprocess.Popen(
                [python, serve.__file__, first_import],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=scratch,  # So that no file of the user's shadows an import.
                env={**os.environ, **_QUIET_AND_ON_THE_CPU, **(variables or {}), **own},
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        except OSError:
            log.close()
            os.rmdir(scratch)
            raise
        assert process.stdin and process.stdout
        super().__init__(process.stdin, process.stdout, log, patience)
        self._process, self._scratch = process, scratch
        self.close = weakref.finalize(self, _end, process, log, scratch, os.getpid())

    def load(self, target: str, *arguments: object) -> Any:
        if self.later_variables:
            self._ask(("set", "", (self.later_variables,)))
            self.later_variables = {}
        return super().load(target, *arguments)

    def copy(self) -> "ChildCopy | None":
        """Has the child fork itself, on Linux. It is all that a forked worker may ask of its parent's child.

        None where it cannot be reached in this way, as when it runs in a container.
        """
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(None)
        with suppress(OSError), serve.copies_address(self._scratch) as address:
            connection.connect(address)
            if connection.recv(1):  # A child that is busy forks later. Whoever keeps it busy sees to a hang.
                return ChildCopy(connection, self._log, self._patience)
        connection.close()
        return None

    def _give_up(self) -> None:
        self._process.kill()

    def _how_it_ended(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        return f"stopped with status {self._process.returncode}"


class ChildCopy(Served):
    """It ends with the process that asked for it, or with the child."""

    def __init__(self, connection: socket.socket, log: IO[bytes], patience: float) -> None:
        super().__init__(connection.makefile("wb"), connection.makefile("rb"), log, patience)
        self._connection = connection
        weakref.finalize(self, connection.close)

    def has_loaded(self, target: str, *arguments: object) -> bool:
        """Whether this is what the child had loaded last."""
        return bool(self._ask(("origin", "", ())) == (target, arguments))

    def _give_up(self) -> None:
        self._connection.shutdown(socket.SHUT_RDWR)

    def _how_it_ended(self) -> str:
        return "stopped without an answer"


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

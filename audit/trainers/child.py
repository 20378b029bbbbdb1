"""Long-lived processes in a trainer's interpreter. inside/serve.py is the other end."""

from __future__ import annotations

import os
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from audit.core.errors import AuditError
from audit.core.records import Json, Row

_INSIDE = Path(__file__).with_name("inside")
_PATIENCE = "AUDIT_TRAINER_TIMEOUT"
_USUAL_PATIENCE_SECONDS = 600
_VERSIONS = """
import importlib.metadata as m, importlib.util as u, sys
def version(name):
    try: return m.version(name)
    except m.PackageNotFoundError: return "unknown"
if u.find_spec(sys.argv[1]): print(*map(version, (sys.argv[1], "transformers", "tokenizers")))
"""
_QUIET_AND_ON_THE_CPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "TOKENIZERS_PARALLELISM": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_MODE": "disabled",
}


class Installation(NamedTuple):
    python: str
    version: str
    libraries: tuple[str, ...]  # the versions of transformers and tokenizers


def find_installation(package: str, python: str | None) -> Installation | None:
    """In the interpreter that was named; or else in this one, or in the active environment."""
    if python == "none":
        return None
    active = (os.environ.get(variable) for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"))
    for place in [python] if python else [sys.executable, *filter(None, active)]:
        interpreter = shutil.which(os.path.join(place, "bin", "python") if os.path.isdir(place) else place)
        if interpreter is None and python:
            raise AuditError(f"--python {python} is not a Python interpreter. Name the training environment's.")
        with suppress(OSError, ValueError, subprocess.TimeoutExpired), tempfile.TemporaryDirectory() as empty:
            command = [os.path.abspath(interpreter or place), "-c", _VERSIONS, package]
            run = subprocess.run(command, cwd=empty, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
            version, transformers, tokenizers = run.stdout.decode(errors="replace").split()[-3:]
            return Installation(command[0], version, (transformers, tokenizers))
    return None


class Launch(NamedTuple):
    """All that starting a child takes, on this machine or on a node of a cluster."""

    title: str
    python: str
    script: str  # in inside/
    variables: dict[str, str]
    setup: Json
    tested_version: str

    def unusable(self, cause: str) -> AuditError:
        return AuditError(
            f"{self.title} in {self.python} could not be asked ({cause}). Its functions have moved, or its "
            f"installation is broken. Install version {self.tested_version}, or pass --python none for estimates."
        )

    def check(self, loaded: Json) -> Json:
        if cause := loaded.get("moved"):
            raise self.unusable(cause)
        if cause := loaded.get("refused"):
            remedy = " If you trust that code, pass --trust-remote-code." if "trust_remote_code" in cause else ""
            raise AuditError(f"{self.title} cannot prepare this config: {cause.rstrip('.')}.{remedy}")
        return loaded


class Child:
    def __init__(self, launch: Launch) -> None:
        self._title, self._owner = launch.title, os.getpid()
        scratch = tempfile.mkdtemp(prefix="audit-")
        self._log = Path(scratch, "log")
        own = {"AUDIT_SCRATCH": scratch, "HF_DATASETS_CACHE": scratch}
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [launch.python, str(_INSIDE / "serve.py"), str(_INSIDE / launch.script)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=scratch,
                env=os.environ | _QUIET_AND_ON_THE_CPU | launch.variables | own,
                start_new_session=True,  # Ctrl-C is for the parent to handle.
            )
        self.close = weakref.finalize(self, _end, self._process, scratch, self._owner)

    def ask(self, request: Json) -> Json:
        process, patience = self._process, _patience()
        assert process.stdin and process.stdout
        hung = threading.Event()

        def give_up() -> None:
            hung.set()
            process.kill()

        watchdog = threading.Timer(patience, give_up)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(pickle.dumps(request, 4))
            process.stdin.flush()
            reply: Json = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            what = f"gave no answer for {patience:g} s ({_PATIENCE} sets that time)" if hung.is_set() else self._end()
            raise AuditError(
                f"{self._title} {what}. Finished pieces are saved: run the same command to go on."
            ) from None
        finally:
            watchdog.cancel()
        return reply

    def _end(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        lines = self._log.read_text(errors="replace").strip().splitlines() if self._log.exists() else []
        last_words = f", after printing: {lines[-1][:300]}" if lines else ""
        return f"stopped with status {self._process.returncode}{last_words}"


def _patience() -> float:
    try:
        return float(os.environ.get(_PATIENCE) or _USUAL_PATIENCE_SECONDS)
    except ValueError:
        raise AuditError(f"{_PATIENCE} takes a number of seconds.") from None


def _end(process: subprocess.Popen[bytes], scratch: str, owner: int) -> None:
    if os.getpid() != owner:
        return
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()
    shutil.rmtree(scratch, ignore_errors=True)


class Children:
    """Children that threads take turns with. They start together, since importing a trainer takes many seconds."""

    def __init__(self, launch: Launch, count: int = 1) -> None:
        self._launch, self._count = launch, count
        self._lock = threading.Lock()
        self._all: list[Child] = []
        self._idle: queue.SimpleQueue[tuple[Child, Json] | AuditError] = queue.SimpleQueue()

    def __reduce__(self) -> tuple[object, ...]:
        return Children, (self._launch,)

    def description(self) -> Json:
        """What loading the config showed."""
        child, description = self._take()
        self._idle.put((child, description))
        return description

    def encode(self, dataset: str, rows: list[Row]) -> list[Json]:
        child, description = self._take()
        try:
            reply = child.ask({"dataset": dataset, "rows": rows})
            if cause := reply.get("moved"):
                raise self._launch.unusable(cause)
            encoded: list[Json] = reply["rows"]
        except BaseException as error:
            self._idle.put(error if isinstance(error, AuditError) else AuditError("The run was stopped."))
            raise
        self._idle.put((child, description))
        return encoded

    def close(self) -> None:
        with self._lock:
            for child in self._all:
                child.close()
            self._count = 0
            self._idle.put(AuditError("The run was stopped."))

    def _take(self) -> tuple[Child, Json]:
        with self._lock:
            while len(self._all) < self._count:
                self._all.append(Child(self._launch))
                threading.Thread(target=self._load, args=(self._all[-1],), daemon=True).start()
        taken = self._idle.get()
        if isinstance(taken, AuditError):
            self._idle.put(taken)  # For the other threads that wait.
            raise taken
        return taken

    def _load(self, child: Child) -> None:
        try:
            self._idle.put((child, self._launch.check(child.ask({"setup": self._launch.setup}))))
        except AuditError as error:
            self._idle.put(error)

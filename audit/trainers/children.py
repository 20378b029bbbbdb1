"""Long-lived processes in a trainer's interpreter. inside/rows.py is the other end."""

import queue
import threading
from typing import Any, NamedTuple

from audit.core.errors import AuditError
from audit.core.records import Json, Row
from audit.environment.child import Child, ChildFault
from audit.environment.interpreters import Environment

_SIGNS_OF_A_MOVE = {"ImportError", "AttributeError", "TypeError"}


class Launch(NamedTuple):
    """All that starting a child takes, on this machine or on a node of a cluster."""

    title: str
    environment: Environment
    preparation: str
    variables: dict[str, str]
    setup: Json
    tested_version: str

    def explained(self, fault: ChildFault, was_loading: bool) -> AuditError:
        title, python = f"{self.title} {self.environment.version}", self.environment.python
        if not fault.kinds:
            return AuditError(f"{title} {fault.cause}. Finished pieces are saved: run the same command to go on.")
        if was_loading and _SIGNS_OF_A_MOVE.isdisjoint(fault.kinds):
            remedy = " If you trust that code, pass --trust-remote-code." if fault.wants_trust else ""
            return AuditError(f"{title} cannot prepare this config: {fault.cause.rstrip('.')}.{remedy}")
        return AuditError(
            f"{title} in {python} could not be asked ({fault.cause}). Its functions have moved, or its "
            f"installation is broken. Install version {self.tested_version}, or pass --python none for estimates."
        )


class Children:
    """Children that threads take turns with. They start together, since importing a trainer takes many seconds."""

    def __init__(self, launch: Launch, count: int = 1) -> None:
        self.launch, self._count = launch, count
        self._lock = threading.Lock()
        self._all: list[Child] = []
        self._idle: queue.SimpleQueue[tuple[Child, Json] | AuditError] = queue.SimpleQueue()

    def __reduce__(self) -> tuple[object, ...]:
        return Children, (self.launch,)

    def description(self) -> Json:
        """What loading the config showed."""
        child, description = self._take()
        self._idle.put((child, description))
        return description

    def encode(self, dataset: str, rows: list[Row]) -> list[Json]:
        encoded: list[Json] = self._call("encode", dataset, rows)
        return encoded

    def rehearse(self, setup: Json, files: list[tuple[str, bytes]]) -> Json:
        """Each file is its path and its rows' lengths. The setup may differ from the one that was loaded."""
        outcome: Json = self._call("rehearse", setup, files)
        return outcome

    def _call(self, method: str, *arguments: object) -> Any:
        child, description = self._take()
        try:
            answer = child.call(method, *arguments)
        except ChildFault as fault:
            self._idle.put(error := self.launch.explained(fault, was_loading=False))
            raise error from None
        except BaseException:
            self._idle.put(AuditError("The run was stopped."))
            raise
        self._idle.put((child, description))
        return answer

    def close(self) -> None:
        with self._lock:
            for child in self._all:
                child.close()
            self._count = 0
            self._idle.put(AuditError("The run was stopped."))

    def _take(self) -> tuple[Child, Json]:
        with self._lock:
            while len(self._all) < self._count:
                self._all.append(Child(self.launch.environment.python, self.launch.variables))
                threading.Thread(target=self._load, args=(self._all[-1],), daemon=True).start()
        taken = self._idle.get()
        if isinstance(taken, AuditError):
            self._idle.put(taken)  # For the other threads that wait.
            raise taken
        return taken

    def _load(self, child: Child) -> None:
        launch = self.launch
        try:
            self._idle.put(
                (child, child.load("audit.trainers.inside.rows:RowServer", launch.preparation, launch.setup))
            )
        except ChildFault as fault:
            self._idle.put(launch.explained(fault, was_loading=True))

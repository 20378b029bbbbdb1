"""Long-lived processes in a trainer's interpreter. inside/rows.py is the other end."""

import os
import queue
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from audit.core.errors import AuditError
from audit.core.records import Json, Path, Row
from audit.environment.child import Child, ChildFault, Served
from audit.environment.interpreters import Environment

_SERVER = "audit.trainers.inside.rows:RowServer"
_SIGNS_OF_A_MOVE = {"ImportError", "AttributeError", "TypeError"}
_ROWS_A_REQUEST = 128  # Few enough that a long silence means a hang.
_ROWS_IN_THE_USUAL_TIME = 200_000  # A rehearsal is one request, however large the data.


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


class _Loaded(NamedTuple):
    child: Served
    launch: Launch
    description: Json  # empty for a copy


@dataclass
class _Pool:
    """What all the configs of a run share."""

    count: int
    started: list[Child]
    owner: int = field(default_factory=os.getpid)
    children: list[Child] = field(default_factory=list)
    # The child that was used last most likely has the right config loaded.
    idle: queue.LifoQueue[_Loaded | AuditError] = field(default_factory=queue.LifoQueue)
    lock: threading.Lock = field(default_factory=threading.Lock)
    is_stopped: bool = False


class Children:
    """Threads take turns with the children, which start together. A forked worker gets its own copy of the first."""

    def __init__(self, launch: Launch, count: int = 1, started: Child | None = None) -> None:
        self.launch, self._pool = launch, _Pool(count, [started] if started else [])

    def __reduce__(self) -> tuple[object, ...]:
        return Children, (self.launch,)

    def relaunched(self, launch: Launch) -> "Children":
        """The same processes, for another config. Each loads it when it is next asked about rows."""
        other = Children(launch)
        other._pool = self._pool
        return other

    def is_loading(self) -> bool:
        """Starts them, if that was not done."""
        self._start()
        return self._pool.idle.empty()

    def _start(self) -> None:
        pool, launch = self._pool, self.launch
        with pool.lock:
            while len(pool.children) < pool.count and not pool.is_stopped:
                child = pool.started.pop() if pool.started else Child(launch.environment.python, launch.variables)
                pool.children.append(child)
                threading.Thread(target=lambda own: pool.idle.put(self._load(own)), args=(child,), daemon=True).start()

    def description(self) -> Json:
        """What loading the config showed."""
        self._pool.idle.put(loaded := self._take())
        return loaded.description

    def encode(self, dataset: str, rows: list[Row]) -> list[Json]:
        starts = range(0, len(rows), _ROWS_A_REQUEST)
        return [own for start in starts for own in self._call("encode", dataset, rows[start : start + _ROWS_A_REQUEST])]

    def watch(self, dataset: str, row: Row, paths: list[Path]) -> Json | None:
        """What it does with the row when blanks stand at these paths, as inside/watching.py tells it."""
        seen: Json | None = self._call("watch", dataset, row, paths)
        return seen

    def encode_within(self, dataset: str, row: Row, limit: int) -> Json | None:
        encoded: Json | None = self._call("encode_within", dataset, row, limit)
        return encoded

    def rehearse(self, setup: Json, files: list[tuple[str, list[bytes]]]) -> Json:
        """Each file is its path and its rows' figures. The setup may differ from the one that was loaded."""
        rows = sum(len(figures[0]) // 8 for _, figures in files)
        outcome: Json = self._call("rehearse", setup, files, effort=1 + rows // _ROWS_IN_THE_USUAL_TIME)
        return outcome

    def close(self) -> None:
        pool = self._pool
        with pool.lock:
            for child in pool.children:
                child.close()
            pool.is_stopped = True
            pool.idle.put(AuditError("The run was stopped."))

    def _call(self, method: str, *arguments: object, effort: int = 1) -> Any:
        loaded = self._take()
        try:
            answer = loaded.child.call(method, *arguments, effort=effort)
        except ChildFault as fault:
            self._pool.idle.put(error := self.launch.explained(fault, was_loading=False))
            raise error from None
        except BaseException:
            self._pool.idle.put(AuditError("The run was stopped."))
            raise
        self._pool.idle.put(loaded)
        return answer

    def _take(self) -> _Loaded:
        pool = self._pool
        if pool.owner != os.getpid():
            pool.owner, pool.lock, pool.idle = os.getpid(), threading.Lock(), queue.LifoQueue()
            pool.idle.put(self._copy_of(pool.children[0]))
        self._start()
        taken = pool.idle.get()
        if isinstance(taken, _Loaded) and taken.launch is not self.launch:
            taken = self._load(taken.child)
        if isinstance(taken, AuditError):
            pool.idle.put(taken)  # For the other threads that wait.
            raise taken
        return taken

    def _copy_of(self, child: Child) -> _Loaded | AuditError:
        launch, copy = self.launch, child.copy()
        if copy is None:
            return self._load(Child(launch.environment.python, launch.variables))
        try:
            is_ready = copy.has_loaded(_SERVER, launch.preparation, launch.setup)
        except ChildFault as fault:
            return launch.explained(fault, was_loading=False)
        return _Loaded(copy, launch, {}) if is_ready else self._load(copy)

    def _load(self, child: Served) -> _Loaded | AuditError:
        launch = self.launch
        try:
            description = child.load(_SERVER, launch.preparation, launch.setup)
        except ChildFault as fault:
            return launch.explained(fault, was_loading=True)
        return _Loaded(child, launch, description)

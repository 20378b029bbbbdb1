"""The main program of a `Child`. Requests and replies are pickled, on standard input and output.

On Linux it also forks a copy of itself for each connection to its socket, which spares importing all again.
Our dependencies may be missing here. So the modules that it loads import none, and of ours only each other.
"""

from __future__ import annotations

import copy
import ctypes
import gc
import importlib
import os
import pickle
import pkgutil
import select
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, NoReturn

PROTOCOL = 4
_SET_PARENT_DEATH_SIGNAL = 1


def described(error: BaseException) -> str:
    cause = f" ({described(error.__cause__)})" if error.__cause__ else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}{cause}"


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Looking for garbage among all that torch and a tokenizer bring would take a sixth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _made(target: str, arguments: tuple[object, ...]) -> object:
    with nullcontext() if target.partition(":")[0] in sys.modules else _without_collecting():
        return pkgutil.resolve_name(target)(*arguments)


class _Server:
    def __init__(self) -> None:
        self._served: object = None
        self._origin: object = None  # the target and the arguments that it was made from

    def answer(self, requests: BinaryIO, replies: BinaryIO) -> None:
        request = pickle.load(requests)
        result = raised = None
        try:
            result = self._result(*request)
        except Exception as error:
            kinds = tuple(kind.__name__ for kind in type(error).__mro__)
            raised = described(error), kinds, "trust_remote_code" in f"{error} {error.__cause__}"
        pickle.dump((result, raised), replies, PROTOCOL)
        replies.flush()

    def _result(self, action: str, name: str, arguments: tuple[object, ...]) -> object:
        if action == "origin":
            return self._origin
        if action == "set":
            return os.environ.update(*arguments)
        if action == "load":
            self._origin, as_given = None, copy.deepcopy((name, arguments))
            self._served = _made(name, arguments)
            self._origin, name, arguments = as_given, "description", ()
        return getattr(self._served, name)(*arguments)


@contextmanager
def copies_address(scratch: str) -> Iterator[str]:
    """Of a socket in the scratch folder, which only its owner may enter. The whole path could be too long for one."""
    folder = os.open(scratch, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/copies.socket"
    finally:
        os.close(folder)


def _listener() -> socket.socket | None:
    if sys.platform == "linux":
        with suppress(OSError), copies_address(os.environ["AUDIT_SCRATCH"]) as address:
            return socket.create_server(address, family=socket.AF_UNIX)
    return None


def _serve(requests: BinaryIO, replies: BinaryIO, listener: socket.socket | None) -> None:
    server = _Server()
    while True:
        if listener is None or requests.fileno() in _readable(requests.fileno(), listener.fileno()):
            server.answer(requests, replies)
            continue
        # If the fork fails, the worker sees its connection close, and starts a child of its own.
        with suppress(OSError), listener.accept()[0] as connection:
            if not (process := os.fork()):
                _serve_as_copy(server, connection, inherited=(requests, replies, listener))
            threading.Thread(target=os.waitpid, args=(process, 0), daemon=True).start()
            connection.send(b"!")


def _readable(*descriptors: int) -> list[int]:
    """Waits for one. `select` would refuse a high number, as in a program with many open files."""
    waiting = select.poll()
    for descriptor in descriptors:
        waiting.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in waiting.poll()]


def die_with_parent() -> None:
    """For a process that was just forked, on Linux."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _serve_as_copy(server: _Server, connection: socket.socket, inherited: Iterable[Any]) -> NoReturn:
    """It leaves without Python's clearing up, which would remove files that the original still needs."""
    try:
        die_with_parent()
        for stream in inherited:
            stream.close()
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # Its pool of threads was not copied, and it would wait for them.
        connection.settimeout(None)  # A library may have set one for all sockets.
        requests, replies = connection.makefile("rb"), connection.makefile("wb")
        while True:
            server.answer(requests, replies)
    except (EOFError, ConnectionError):
        pass
    except BaseException as error:
        print(described(error), file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _leave() -> None:
    """A parent that was killed cannot clear up."""
    shutil.rmtree(os.environ["AUDIT_SCRATCH"], ignore_errors=True)
    os._exit(1)


def _leave_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    _leave()


def _main() -> None:
    # Libraries print and prompt, which must not touch the two pipes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    threading.Thread(target=_leave_with, args=(os.getppid(),), daemon=True).start()
    # Putting the package's folder on sys.path would bring along all that is installed beside it.
    sys.modules["audit"] = package = ModuleType("audit")
    package.__path__ = [str(Path(__file__).parents[1])]
    pkgutil.resolve_name("audit.core.reads:start_noting")()
    pkgutil.resolve_name("audit.environment.deferred:defer")("bitsandbytes")
    if first_import := sys.argv.pop():
        with _without_collecting(), suppress(Exception):
            importlib.import_module(first_import)
    try:
        _serve(requests, replies, _listener())
    except (EOFError, BrokenPipeError):
        _leave()


if __name__ == "__main__":
    _main()

"""The main program of a `Child`. Requests and replies are pickled, on standard input and output.

On Linux it also forks a copy of itself for each connection that it is sent, which spares importing all again.
Our dependencies may be missing here. So the modules that it loads import none, and of ours only each other.
"""

from __future__ import annotations

import copy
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
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import BinaryIO, NoReturn

PROTOCOL = 4
FIRST_IMPORT = "AUDIT_FIRST_IMPORT"  # a variable that names a module to import at once, if it is there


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


def _loaded(target: str, arguments: tuple[object, ...]) -> object:
    with nullcontext() if target.partition(":")[0] in sys.modules else _without_collecting():
        return pkgutil.resolve_name(target)(*arguments)


class _Server:
    def __init__(self) -> None:
        self._served: object = None
        self._loaded: object = None  # the target and the arguments that it was made from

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
        if action == "identify":
            return os.getpid(), self._loaded
        if action == "set":
            return os.environ.update(*arguments)
        if action == "load":
            self._loaded, as_given = None, copy.deepcopy((name, arguments))
            self._served = _loaded(name, arguments)
            self._loaded, name, arguments = as_given, "description", ()
        return getattr(self._served, name)(*arguments)


def _serve(requests: BinaryIO, replies: BinaryIO, copy_requests: socket.socket | None) -> None:
    server = _Server()
    while True:
        if copy_requests is None or requests.fileno() in _readable(requests.fileno(), copy_requests.fileno()):
            server.answer(requests, replies)
            continue
        if not (received := socket.recv_fds(copy_requests, 1, 1)[1]):
            raise EOFError
        with socket.socket(fileno=received[0]) as connection:
            if not (process := os.fork()):
                for inherited in (requests, replies, copy_requests):
                    inherited.close()
                _serve_as_copy(server, connection)
        threading.Thread(target=os.waitpid, args=(process, 0), daemon=True).start()


def _readable(*descriptors: int) -> list[int]:
    """Waits for one. `select` would refuse a high number, as in a program with many open files."""
    waiting = select.poll()
    for descriptor in descriptors:
        waiting.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in waiting.poll()]


def _serve_as_copy(server: _Server, connection: socket.socket) -> NoReturn:
    """It leaves without Python's clearing up, which would remove files that the original still needs."""
    try:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # Its pool of threads was not copied, and it would wait for them.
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
    if sys.platform == "linux":
        os.killpg(0, signal.SIGKILL)  # Its group holds only itself, its copies and what they started.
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
    if name := os.environ[FIRST_IMPORT]:
        with _without_collecting(), suppress(Exception):
            importlib.import_module(name)
    copy_requests = socket.socket(fileno=int(sys.argv.pop())) if sys.argv[1:] else None
    try:
        _serve(requests, replies, copy_requests)
    except (EOFError, BrokenPipeError):
        _leave()


if __name__ == "__main__":
    _main()

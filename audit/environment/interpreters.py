"""Finds the training environment."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import NamedTuple

from audit.core.errors import AuditError

_TIMEOUT_SECONDS = 300
_VERSIONS = """
import importlib.metadata as m, importlib.util as u, sys
def version(name):
    try: return m.version(name)
    except m.PackageNotFoundError: return next(map(m.version, m.packages_distributions().get(name, ())), "unknown")
if u.find_spec(sys.argv[1]): print(*map(version, (sys.argv[1], "transformers", "tokenizers")))
"""


class Environment(NamedTuple):
    python: str
    version: str  # of the package that was looked for
    transformers: str
    tokenizers: str


def find_environment(python: str | None, package: str = "transformers", may_lack: bool = False) -> Environment | None:
    """The interpreter that was named; or else this one or the active environment's, whichever has the package."""
    if python == "none":
        return None
    if python:
        interpreter = _interpreter_at(python)
        found = _inspect(interpreter, package)
        if not (found or (interpreter and may_lack)):
            raise AuditError(
                f"--python {python} is not a Python interpreter that has {package}. "
                "Name the training environment's python, or pass --python none."
            )
        return found
    return next(filter(None, (_inspect(_interpreter_at(place), package) for place in _usual_places(package))), None)


def likely_interpreter(python: str | None) -> str | None:
    """Where `find_environment` will most likely find a trainer. It starts no process."""
    places = [] if python == "none" else [python] if python else _usual_places("transformers")
    return next(map(os.path.abspath, filter(None, map(_interpreter_at, places))), None)


def _usual_places(package: str) -> list[str]:
    active = [os.environ.get(variable) for variable in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    places = [sys.executable] if importlib.util.find_spec(package) else []
    return places + [prefix for prefix in active if prefix and prefix != sys.prefix]


def _interpreter_at(place: str) -> str | None:
    """`place` is a program, or an environment's folder."""
    if os.path.isdir(place):
        return shutil.which("python", path=os.pathsep.join([os.path.join(place, "bin"), place]))
    return shutil.which(place)


def _inspect(interpreter: str | None, package: str) -> Environment | None:
    if interpreter is None:
        return None
    command = [os.path.abspath(interpreter), "-c", _VERSIONS, package]
    # An empty working folder, so that no file of the user's shadows an import.
    with suppress(OSError, ValueError, subprocess.TimeoutExpired), tempfile.TemporaryDirectory() as empty:
        run = subprocess.run(
            command, cwd=empty, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
        version, transformers, tokenizers = run.stdout.decode(errors="replace").split()[-3:]
        return Environment(command[0], version, transformers, tokenizers)
    return None

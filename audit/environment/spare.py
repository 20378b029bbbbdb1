"""Starts the likely training environment before it is known which trainer it will be asked for.

Every trainer that is slow to import begins with torch. So that import runs while this process does its own.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from audit.environment.child import Child
from audit.environment.interpreters import likely_interpreter

_spares: dict[str, Child] = {}  # by interpreter


@contextmanager
def spare_child(python: str | None) -> Iterator[None]:
    """`python` is the setting. The child is ended afterwards, unless it was taken."""
    if interpreter := likely_interpreter(python):
        with suppress(OSError):  # Finding the environment will say what is wrong with it.
            _spares[interpreter] = Child(interpreter, first_import="torch")
    try:
        yield
    finally:
        _end_spares()


def take_spare(python: str, variables: Mapping[str, str]) -> Child | None:
    if child := _spares.pop(python, None):
        child.later_variables = dict(variables)
    _end_spares()  # A run has one trainer.
    return child


def _end_spares() -> None:
    while _spares:
        _spares.popitem()[1].close()

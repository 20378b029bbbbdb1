"""Puts off running a package until something in it is used. It runs in a child, so it imports nothing of ours.

peft imports bitsandbytes, which takes over a second and is needed only for a model's weights. The standard library's
LazyLoader would not do: it runs a package as soon as anything asks whether that is installed.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class _DeferringLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        names, run = vars(module), super().exec_module
        path = names.pop("__path__")  # Importing a part of the package asks for this, and so runs the package first.

        def first_use(name: str) -> Any:
            del names["__getattr__"]
            names["__path__"] = path
            try:
                run(module)
            except Exception as error:  # Whatever looks through all modules expects no other.
                raise AttributeError(f"{module.__name__} cannot be imported: {error}") from error
            return getattr(module, name)

        names["__getattr__"] = first_use


class _DeferringFinder:
    def __init__(self, package: str) -> None:
        self._package = package

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._package else None
        if not (spec and spec.submodule_search_locations and type(spec.loader) is SourceFileLoader):
            return None
        spec.loader = _DeferringLoader(name, spec.loader.path)
        return spec


def defer(package: str) -> None:
    sys.meta_path.insert(0, _DeferringFinder(package))

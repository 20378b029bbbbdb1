"""What a shell knows at one place in a script."""

from __future__ import annotations

import re
from copy import deepcopy
from dataclasses import dataclass, field

from audit.launch.unknown import unknown

_SET_WHEN_IT_RUNS = re.compile(r"(SLURM|PBS|LSB|OMPI)_\w+|RANDOM|SECONDS|HOSTNAME|BASHPID|E?UID|[$!?_-]")


@dataclass
class ShellState:
    folder: str
    script: str  # $0
    arguments: list[str]
    variables: dict[str, list[str]]  # A plain variable is an array of one.
    exported: set[str] = field(default_factory=set)  # by the script itself
    exports_all: bool = False
    unread: str | None = None  # a command that may have set any variable
    leaving: str | None = None  # exit, return, break or continue, while the statements after it are passed over

    def values(self, name: str) -> list[str] | None:
        """None for a variable that is not set."""
        if name in ("@", "*"):
            return self.arguments or None
        if name.isdecimal():
            return [self.script, *self.arguments][int(name) : int(name) + 1] or None
        if own := {"#": str(len(self.arguments)), "PWD": self.folder, "BASH_SOURCE": self.script}.get(name):
            return [own]
        if _SET_WHEN_IT_RUNS.fullmatch(name) and name not in self.variables:
            return [unknown(f"${name}")]
        if self.unread and name not in self.variables:
            return [unknown(f"${name}, which `{self.unread}` may set")]
        return self.variables.get(name)

    def value(self, name: str) -> str:
        return (self.values(name) or [""])[0]

    def assign(self, name: str, values: list[str]) -> None:
        self.variables[name] = values
        if self.exports_all:
            self.exported.add(name)

    def end_of_loop_body(self) -> bool:
        """Whether the loop was broken off."""
        leaving = self.leaving
        if leaving in ("break", "continue"):
            self.leaving = None
        return leaving == "break"

    def environment(self) -> dict[str, str]:
        return {name: self.value(name) for name in sorted(self.exported) if name in self.variables}

    def copy(self) -> ShellState:
        return deepcopy(self)

    def either(self, other: ShellState, condition: str) -> ShellState:
        """After one of two branches. One that exits leads to no launch, so the other's values hold."""
        if "exit" in (self.leaving, other.leaving):
            return other if self.leaving == "exit" else self
        merged = self.copy()
        for name in self.variables.keys() | other.variables.keys():
            if self.variables.get(name) != other.variables.get(name):
                merged.variables[name] = [unknown(f"${name}, which depends on `{condition}`")]
        if self.folder != other.folder:
            merged.folder = unknown(f"the folder, which depends on `{condition}`")
        if self.arguments != other.arguments:
            merged.arguments = [unknown(f"$@, which depends on `{condition}`")]
        merged.exported |= other.exported
        merged.unread = self.unread or other.unread
        if self.leaving != other.leaving:  # What follows may or may not be run.
            merged.leaving = None
        return merged

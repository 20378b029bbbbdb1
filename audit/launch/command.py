"""A trainer's launch, taken apart."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

COMMAND_MARK = "--"  # In a list of paths, the words that follow it are a command.
SCRIPT_ENDINGS = (".sh", ".bash", ".sbatch", ".slurm")
YAML_ENDINGS = (".yaml", ".yml")


class EarlierStep(NamedTuple):
    """Something that a script does before its launch, which may change the files that it names."""

    place: str
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Command:
    """`wrappers`, `start` and `arguments` are its words, in that order."""

    wrappers: tuple[str, ...]  # variables and launchers, with their options
    start: tuple[str, ...]  # such as `swift`, or `-m verl.trainer.main_ppo`, or `src/train.py`
    arguments: tuple[str, ...]
    folder: str  # the working folder
    variables: dict[str, str] = field(default_factory=dict)  # that the launch sets, beside those that it inherits
    python: str | None = None  # where the path of the program or of a launcher shows it
    processes: int | None = None  # on all machines, where a launcher or a variable says so
    visible_gpus: int | None = None  # some trainers start a process for each
    earlier: tuple[EarlierStep, ...] = ()
    stand_ins: tuple[
        str, ...
    ] = ()  # settings that leave the data alone, and whose values a script works out as it runs

    @property
    def program(self) -> str:
        return program_name(self.start)

    @property
    def own_start(self) -> tuple[str, ...]:
        """The words that start the program with no launcher."""
        needs_python = self.start[0] == "-m" or self.start[0].endswith(".py")
        return (self.python or "python", *self.start) if needs_python else self.start


def program_name(start: Sequence[str]) -> str:
    """A module's name, a script's path, or an executable's name without its folder."""
    return start[-1] if start[-1].endswith(".py") else start[-1].replace("\\", "/").rpartition("/")[2]


def command_words(paths: Sequence[str]) -> list[str] | None:
    """None where the paths name data, a config or a script."""
    return list(paths[1:]) if paths and paths[0] == COMMAND_MARK else None

"""The command that trains on a fix's output."""

import os
import shlex
from typing import NamedTuple

from audit.core.quoting import listed, shell_command, shell_word
from audit.core.secrets import Secret, how_to_supply, split_secret_words, without_secrets
from audit.launch.command import Command
from audit.launch.wrappers import split_assignments
from audit.trainers.base import Reading
from audit.trainers.config import TrainerConfig

SCRIPT = ".audit/train.sh"


class Relaunch(NamedTuple):
    words: list[str]  # from the trainer's program on
    whole: str  # with its variables and launchers, quoted for a shell
    script: str
    notes: list[str]


def relaunch(reading: Reading, config: TrainerConfig) -> Relaunch:
    """`config` is the rewritten one."""
    trainer = reading.trainer
    command = config.command or Command((), tuple(shlex.split(reading.usual_start)), (), config.folder)
    values, secrets = without_secrets(config.values)
    arguments = trainer.rewritten_arguments(reading, values, config.spelled(config.path))
    variables = [f"{name}={value}" for name, value in command.variables.items() if name != "PATH"]
    launchers = _launchers(command)
    start = command.start if launchers else command.own_start
    words, of_words = split_secret_words([*variables, *launchers, *start, *arguments])
    # The launch may have activated its environment. The rest of its PATH is that of one machine.
    programs = os.path.dirname(command.python) if command.python and "PATH" in command.variables else None
    whole = typed = (f'PATH={shell_word(programs)}:"$PATH" ' if programs else "") + _as_typed(words)
    notes = _notes(command, [*secrets, *of_words])
    folder = os.path.relpath(command.folder)
    whole = whole if folder == "." else f"(cd {shell_word(folder)} && {whole})"
    script = ["#!/usr/bin/env bash", *(f"# {note}" for note in notes if note.isprintable()), "set -e"]
    script += [f"cd {shell_word(command.folder)}", f'{typed} "$@"', ""]
    return Relaunch([*command.own_start, *split_secret_words(arguments)[0]], whole, "\n".join(script), notes)


def _launchers(command: Command) -> list[str]:
    """Without the options that choose a folder, which is entered first."""
    return (
        []
        if command.folder != os.getcwd() and _enters_a_folder(command)
        else list(split_assignments(command.wrappers)[1])
    )


def _enters_a_folder(command: Command) -> bool:
    return any(word.partition("=")[0] in ("-C", "--chdir", "--directory") for word in command.wrappers)


def _as_typed(words: list[str]) -> str:
    """A shell takes `A=b` for a variable only if its name is not in quotes."""
    assigned, rest = split_assignments(words)
    return " ".join([*(f"{name}={shell_word(value)}" for name, value in assigned.items()), shell_command(rest)])


def _notes(command: Command, secrets: list[Secret]) -> list[str]:
    notes = how_to_supply(secrets)
    if command.stand_ins:
        notes.append(f"The script works out {listed(command.stand_ins)} as it runs. Here a 1 stands for that part.")
    return notes

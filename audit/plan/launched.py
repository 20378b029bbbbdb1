"""From a command in place of a dataset to its trainer, and to the settings that the trainer reads in it."""

import os
import re
from collections.abc import Sequence

from audit.core.errors import AuditError
from audit.core.quoting import listed, shell_command, shortened
from audit.core.secrets import public_words
from audit.core.settings import Settings
from audit.launch.command import command_words
from audit.launch.wrappers import unwrap
from audit.trainers.base import Trainer
from audit.trainers.config import TrainerConfig
from audit.trainers.registry import TRAINERS


def trainer_running(program: str, arguments: Sequence[str]) -> Trainer | None:
    words = " ".join([program, *arguments[:1]])
    return next((own for own in TRAINERS if own.programs and re.match(rf"(?:{own.programs})( |$)", words)), None)


def is_trainer(program: str, arguments: Sequence[str]) -> bool:
    return trainer_running(program, arguments) is not None


def is_launch(paths: Sequence[str]) -> bool:
    return command_words(paths) is not None


def read_launch(paths: Sequence[str], settings: Settings) -> tuple[Trainer, TrainerConfig]:
    words = command_words(paths) or []
    command = unwrap(words, is_trainer, os.getcwd())
    if not command or not (trainer := trainer_running(command.program, command.arguments)):
        shown = shortened(shell_command(public_words(words)), 80) or "Nothing follows --, so it"
        raise AuditError(
            f"{shown} starts no training by {listed([own.title for own in TRAINERS], 9)}. For a script of your own, "
            "call audit.scan_trainer(trainer) in it before trainer.train(), or scan its data with --model."
        )
    if settings.trainer not in (None, trainer.name):
        raise AuditError(f"This command starts {trainer.title}. Leave out --trainer {settings.trainer}.")
    return trainer, trainer.read_command(command, settings)

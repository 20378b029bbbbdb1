"""From a command in place of a dataset to its trainer, and to the settings that the trainer reads in it."""

import os
import re
from collections.abc import Sequence

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed, shell_command, shortened
from audit.core.secrets import public_words
from audit.core.settings import Settings
from audit.formats.discovery.source import Source
from audit.launch.command import SCRIPT_ENDINGS, Command, command_words
from audit.launch.wrappers import unwrap
from audit.trainers.base import Trainer
from audit.trainers.config import TrainerConfig


def _trainers() -> list[Trainer]:
    from audit.trainers.registry import TRAINERS  # A scan of data alone need not import them.

    return TRAINERS


def trainer_running(program: str, arguments: Sequence[str]) -> Trainer | None:
    words = " ".join([program, *arguments[:1]])
    return next((own for own in _trainers() if own.programs and re.match(rf"(?:{own.programs})( |$)", words)), None)


def is_trainer(program: str, arguments: Sequence[str]) -> bool:
    return trainer_running(program, arguments) is not None


def _is_harmless(command: Command, setting: str) -> bool:
    trainer = trainer_running(command.program, command.arguments)
    return bool(trainer and trainer.leaves_data_alone(setting))


def is_script(paths: Sequence[str]) -> bool:
    return len(paths) == 1 and paths[0].lower().endswith(SCRIPT_ENDINGS) and os.path.isfile(paths[0])


def is_launch(paths: Sequence[str]) -> bool:
    return command_words(paths) is not None or is_script(paths)


def doubts_about_script(config: TrainerConfig, source: Source) -> dict[str, str]:
    """A scan reads the files as they are now, and a script may write them before its launch."""
    if not config.command:
        return {}
    read = [config.path, *(file.path for file in source.files)]
    for step in config.command.earlier:
        named = (path for path in step.paths if not storage.contains(path, config.folder))
        if changed := next((own for path in named for own in read if storage.contains(path, own)), None):
            return {
                "the data as the launch will find it": f"{storage.relative_to_here(changed)} may be changed at "
                f"{step.place}, before the launch. Put `audit run --` in front of the launch in the script."
            }
    return {}


def read_launch(paths: Sequence[str], settings: Settings) -> tuple[Trainer, TrainerConfig]:
    words = ["bash", *map(storage.relative_to_here, paths)] if is_script(paths) else command_words(paths) or []
    command = unwrap(words, is_trainer, os.getcwd())
    if words and not command:
        from audit.launch.script import launch_in  # Most scans need no shell parser.

        command = launch_in(words, is_trainer, _is_harmless, settings.python)
    if not command or not (trainer := trainer_running(command.program, command.arguments)):
        shown = shortened(shell_command(public_words(words)), 80) or "Nothing follows --, so it"
        raise AuditError(
            f"{shown} starts no training by {listed([own.title for own in _trainers()], 9)}. For a script of your own, "
            "call audit.scan_trainer(trainer) in it before trainer.train(), or scan its data with --model."
        )
    if settings.trainer not in (None, trainer.name):
        raise AuditError(f"This command starts {trainer.title}. Leave out --trainer {settings.trainer}.")
    return trainer, trainer.read_command(command, settings)

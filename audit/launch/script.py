"""Finds the one launch of a shell or Slurm script."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from audit.core.errors import AuditError
from audit.core.quoting import listed, shortened
from audit.launch.command import Command, EarlierStep
from audit.launch.shell_state import ShellState
from audit.launch.unknown import Unsettled, is_unknown, settled
from audit.launch.walk import Started, Walk
from audit.launch.wrappers import IsTrainer, split_assignments, unwrap

# Of a launch's variables, these can change its data or its examples.
_MATTERING_VARIABLES = re.compile(
    r"\w*(PIXELS|FPS|FRAMES|TOKEN_NUM|IMAGE_DIR|USE_HF|USE_MODELSCOPE)\w*|HF_\w*(HOME|CACHE)"
)


def launch_in(
    words: Sequence[str], is_trainer: IsTrainer, is_harmless: Callable[[Command, str], bool], python: str | None = None
) -> Command | None:
    """`words` start a script, as `bash train.sh 8` does. None if that starts no known trainer.

    `is_harmless` says of a launch's setting whether it leaves the data alone, so that its value need not be known.
    """
    assigned, words = split_assignments(words)
    walk = Walk(ShellState(os.getcwd(), "", [], {}), python)
    walk.run(list(words), assigned, "the command")
    launches = {}
    for number, started in enumerate(walk.started):
        plain = [word.partition("\0")[0] + "?" if is_unknown(word) else word for word in started.words]
        folder = os.getcwd() if is_unknown(started.folder) else started.folder
        variables = {name: value for name, value in started.variables.items() if not is_unknown(value)}
        if command := unwrap(plain, is_trainer, folder, variables):
            launches[started.folder, *started.words[len(plain) - len(command.arguments) :]] = number, command
    if len(launches) > 1:
        places = listed(dict.fromkeys(walk.started[number].place for number, _ in launches.values()))
        raise AuditError(
            f"The script may start {len(launches)} different runs, at {places}. Put `audit run --` in front of each "
            "launch in the script; or name one after `audit scan --`."
        )
    for number, command in launches.values():
        steps = tuple(map(_step, walk.started[:number]))
        return replace(_with_values(command, walk.started[number], is_harmless), earlier=steps)
    _refuse_hidden_launch(walk, is_trainer)
    return None


def _refuse_hidden_launch(walk: Walk, is_trainer: IsTrainer) -> None:
    for started in walk.started:
        words = split_assignments(started.words)[1]
        if is_unknown(words[0]) and any(is_trainer(word, words[at + 1 :]) for at, word in enumerate(words)):
            source = shortened(words[0].split("\0")[1], 160)
            raise AuditError(
                f"At {started.place}, the program comes from {source}, and no part of a script is ever run. "
                "Set the variables that decide it; or put `audit run --` in front of the launch in the script."
            )
    if walk.ended_at:
        raise AuditError(
            f"The script exits at {walk.ended_at}, before any launch that is known. Make any file that it looks for. "
            "If it needs arguments or variables, give them: audit scan -- NAME=value bash SCRIPT ARGUMENTS"
        )


def _with_values(command: Command, started: Started, is_harmless: Callable[[Command, str], bool]) -> Command:
    words = started.words[len(started.words) - len(command.arguments) :]
    arguments, mattering, harmless = settled(words, lambda setting: is_harmless(command, setting))
    variables = started.variables | split_assignments(started.words)[0]
    unsure = {name: value.split("\0")[1] for name, value in variables.items() if is_unknown(value)}
    mattering += [Unsettled(name, source) for name, source in unsure.items() if _MATTERING_VARIABLES.fullmatch(name)]
    if is_unknown(started.folder):
        mattering.append(Unsettled("the working folder", started.folder.split("\0")[1]))
    if mattering:
        setting, source = mattering[0]
        raise AuditError(
            f"At {started.place}, {setting or 'an argument'} comes from {shortened(source, 100)}, and no part of a "
            "script is ever run. Write the value out; or check it as the script runs, by putting `audit run --` "
            f"in front of the launch:\n  audit run -- {' '.join([*command.own_start, *arguments[:1]])} ..."
        )
    # A launcher's options are no settings of the trainer, and those with unknown values cannot be repeated.
    is_whole = not any(map(is_unknown, started.words[: len(started.words) - len(words)]))
    return replace(
        command,
        wrappers=command.wrappers if is_whole else (),
        arguments=tuple(arguments),
        variables={name: value for name, value in command.variables.items() if name not in unsure},
        stand_ins=tuple(harmless),
    )


def _step(started: Started) -> EarlierStep:
    named = (word.rpartition("=")[2] for word in started.words[1:] if not is_unknown(word + started.folder))
    paths = tuple(os.path.normpath(os.path.join(started.folder, name)) for name in named if name)
    return EarlierStep(started.place, paths)

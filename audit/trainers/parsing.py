"""Asks a trainer, in its own interpreter, what the words of a launch mean."""

import os
import re

from audit.core.errors import AuditError
from audit.core.secrets import split_secret_words
from audit.environment.child import Child, ChildFault
from audit.environment.interpreters import Environment
from audit.environment.spare import take_spare
from audit.launch.command import YAML_ENDINGS, Command
from audit.trainers.config import TrainerConfig

# These would have the child wait for other processes, use a GPU or report to a service.
_OF_THE_REAL_RUN = re.compile(
    r"\w*(VISIBLE_DEVICES|RANK|WORLD_SIZE|TORCHRUN|DO_NOT_TRACK)|NPROC_PER_NODE|NNODES|PATH|USE_RAY"
    r"|(MASTER|NCCL|WANDB|SWANLAB|ACCELERATE|RDZV|RAY|LD|PYTHON)_?\w*"
)


def child_variables(command: Command | None) -> dict[str, str]:
    """Those of a launch that its data preparation may read."""
    own = command.variables if command else {}
    return {name: value for name, value in own.items() if not _OF_THE_REAL_RUN.fullmatch(name)}


def spare_for(python: str, command: Command | None, variables: dict[str, str]) -> Child | None:
    """`variables` are the trainer's. It started without the launch's, of which Python reads some only at its start."""
    spare = take_spare(python, variables)
    if spare and child_variables(command):
        spare.close()
        return None
    return spare


def parse_command(
    command: Command, title: str, environment: Environment, parser: str, variables: dict[str, str]
) -> TrainerConfig:
    """`parser` is `module:function`, as inside/words.py describes it. The child stays, since importing is slow."""
    if not os.path.isdir(command.folder):
        raise AuditError(f"The launch starts in {command.folder}, which is no folder. Make it, or correct the `cd`.")
    python = environment.python
    child = spare_for(python, command, variables) or Child(python, child_variables(command) | variables)
    reader, arguments = "audit.trainers.inside.words:CommandReader", list(command.arguments)
    try:
        told = child.load(reader, parser, command.folder, command.program, arguments)
    except ChildFault as fault:
        raise AuditError(
            f"{title} in {environment.python} could not be asked to read the command ({fault.cause}). "
            "Mend its installation, or name another with --python."
        ) from None
    if refusal := told.get("refusal"):
        for secret in split_secret_words(arguments)[1]:
            refusal = refusal.replace(secret.value, "…")
        raise AuditError(f"{title} refuses this command: {refusal.rstrip('.')}. Correct it.")
    return TrainerConfig(config_path(command), told["values"], command.folder, command, child)


def config_path(command: Command) -> str:
    """Of the config file that a command names; or else the name that a copy of its settings will have."""
    named = (os.path.join(command.folder, word.rpartition("=")[2]) for word in command.arguments[:3])
    found = (path for path in named if path.endswith(YAML_ENDINGS) and os.path.isfile(path))
    return next(found, os.path.join(command.folder, "launch.yaml"))

"""Finds a trainer's program behind variables and launchers, and takes from those what bears on the run."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, takewhile
from typing import TypeAlias

from audit.core.errors import AuditError
from audit.launch.command import Command, program_name

# Whether a program, with these arguments, is a known trainer's.
IsTrainer: TypeAlias = Callable[[str, Sequence[str]], bool]

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_IN_AN_ENVIRONMENT = re.compile(r"python[\d.]*(\.exe)?|accelerate|torchrun|deepspeed")
_OTHER_LAUNCHERS = ("env", "uv", "srun", "nohup", "time", "exec", "nice", "stdbuf", "timeout", "ray", "audit")
_MODULE_FLAGS = ("-m", "--module")
_FOLDER_FLAGS = {"env": ("C", "chdir"), "uv": ("directory",), "srun": ("chdir",)}


def unwrap(
    words: Sequence[str], is_trainer: IsTrainer, folder: str, variables: Mapping[str, str] = {}
) -> Command | None:
    """None where the words start no known trainer. `variables` are those that a script has exported."""
    first = len(words) - len(split_assignments(words)[1])
    for place in range(first, len(words)):
        if is_trainer(program_name(words[place : place + 1]), words[place + 1 :]):
            return _command(words, place, folder, variables)
        # What follows any other program or script is its own business.
        if (place == first and not _is_launcher(words[place])) or words[place].endswith(".py"):
            break
    return None


def split_assignments(words: Sequence[str]) -> tuple[dict[str, str], Sequence[str]]:
    """The variables in front of a command, and its other words."""
    assigned = [found for found in takewhile(bool, map(_ASSIGNMENT.fullmatch, words)) if found]
    return {found[1]: found[2] for found in assigned}, words[len(assigned) :]


def _is_launcher(word: str) -> bool:
    name = os.path.basename(word)
    return name in _OTHER_LAUNCHERS or bool(_IN_AN_ENVIRONMENT.fullmatch(name))


def _command(words: Sequence[str], place: int, folder: str, exported: Mapping[str, str]) -> Command:
    wrappers, start = tuple(words[:place]), tuple(words[place : place + 1])
    is_dotted = "." in os.path.basename(words[place]) and not words[place].endswith(".py")
    if wrappers and (is_dotted or wrappers[-1] in _MODULE_FLAGS):
        flag = max((at for at, word in enumerate(wrappers) if word in _MODULE_FLAGS), default=None)
        if flag is not None:  # A launcher takes it anywhere among its options.
            wrappers, start = wrappers[:flag] + wrappers[flag + 1 :], ("-m", words[place])
    names = [os.path.basename(word) for word in wrappers]
    for launcher, flags in _FOLDER_FLAGS.items():
        if launcher in names and (other := _option(wrappers, *flags)):
            folder = os.path.normpath(os.path.join(folder, other))
    assigned = filter(None, map(_ASSIGNMENT.fullmatch, wrappers))
    variables = {**exported, **{found[1]: found[2] for found in assigned}}
    known = {**os.environ, **variables}
    gpus = known.get("CUDA_VISIBLE_DEVICES") or known.get("ASCEND_RT_VISIBLE_DEVICES")
    return Command(
        wrappers,
        start,
        tuple(words[place + 1 :]),
        folder,
        variables,
        python=_interpreter(wrappers, start, folder, known),
        processes=_processes(wrappers, folder, known),
        visible_gpus=len(gpus.split(",")) if gpus else None,
    )


def _option(words: Sequence[str], *names: str) -> str | None:
    """The last value given under one of these names. Launchers take a dash and an underscore alike."""
    found = None
    for word, following in pairwise([*words, ""]):
        flag, has_value, value = word.partition("=")
        if flag.startswith("-") and flag.lstrip("-").replace("-", "_") in names:
            found = value if has_value else following
    return found


def _interpreter(wrappers: Sequence[str], start: Sequence[str], folder: str, known: Mapping[str, str]) -> str | None:
    search_path = known.get("PATH", os.defpath)
    if "uv" in map(os.path.basename, wrappers):
        project = os.path.join(folder, _option(wrappers, "project") or "")
        environment = os.path.join(project, known.get("UV_PROJECT_ENVIRONMENT", ".venv"))
        search_path = os.pathsep.join([os.path.join(environment, "bin"), search_path])
    launchers = [word for word in wrappers if _IN_AN_ENVIRONMENT.fullmatch(os.path.basename(word))]
    is_executable = start[0] != "-m" and not start[0].endswith(".py")
    for word in [*(start if is_executable else ()), *reversed(launchers)]:
        if path := shutil.which(os.path.join(folder, word) if os.sep in word else word, path=search_path):
            return os.path.abspath(path) if os.path.basename(path).startswith("python") else _python_of(path)
    return None


def _python_of(program: str) -> str | None:
    """An installed program names its interpreter in its first line, or else lies beside it."""
    with open(program, "rb") as stream:
        named = re.match(rb"#!\s*(/\S*/python[\d.]*)\s", stream.readline(1024))
    if named and os.path.exists(named[1]):
        return os.fsdecode(named[1])
    return shutil.which("python", path=os.path.dirname(os.path.realpath(program)))


def _processes(wrappers: Sequence[str], folder: str, known: Mapping[str, str]) -> int | None:
    if total := _count(_option(wrappers, "num_processes")):
        return total
    if config := _option(wrappers, "config_file"):
        return processes_in(os.path.join(folder, config))
    if slots := _option(wrappers, "include", "i"):  # deepspeed's host:0,1@other:0,1
        hosts = slots.split("@")
        return sum(host.count(",") + 1 for host in hosts) if all(":" in host for host in hosts) else None
    each = _count(_option(wrappers, "nproc_per_node", "num_gpus") or known.get("NPROC_PER_NODE"))
    machines = _count(_option(wrappers, "nnodes", "num_nodes") or known.get("NNODES") or "1")
    return each * machines if each and machines else None


def processes_in(config: str) -> int | None:
    """From a config file of accelerate's."""
    import yaml

    try:
        with open(config, "rb") as stream:
            values = yaml.safe_load(stream)
    except (OSError, yaml.YAMLError) as error:
        raise AuditError(f"The launcher's --config_file {config} cannot be read: {error}. Correct it.") from error
    return _count(values.get("num_processes")) if isinstance(values, dict) else None


def _count(value: object) -> int | None:
    """None for `auto`, or a range of machines."""
    return int(str(value)) if str(value).isdecimal() else None

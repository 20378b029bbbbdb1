"""LLaMA-Factory's command line: a config with `key=value` overrides, or flags alone."""

import os
import re
from dataclasses import replace
from pathlib import Path

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.records import Json
from audit.launch.command import Command
from audit.trainers.base import Reading
from audit.trainers.config import TrainerConfig

PROGRAMS = r"(llamafactory-cli|lmf|llamafactory\.cli) train|(\S*/)?(src/train|llamafactory/launcher)\.py"
ABOUT_NO_DATA = re.compile(
    r"(lora|swanlab|warmup|ddp)_\w+|deepspeed|adapter_name_or_path|resume_from_checkpoint|eval_steps|weight_decay"
)
_TAKES_TEXT = re.compile(r"deepspeed|\w+_(dir|path|name|id|token|key|project|target|checkpoint)")


def _is_on(variable: str, command: Command | None) -> bool:
    variables = {**os.environ, **(command.variables if command else {})}
    return variables.get(variable, "").lower() in ("true", "y", "1")


def check_program(command: Command) -> None:
    """Many projects have a src/train.py."""
    script = Path(command.folder, command.program)
    if script.name == "train.py" and not (script.is_file() and b"llamafactory" in script.read_bytes()):
        raise AuditError(
            f"{command.program} is not LLaMA-Factory's, or is not here. For a script of your own, call "
            "audit.scan_trainer(trainer) in it before trainer.train(), or scan its data with --model."
        )
    if _is_on("USE_V1", command):
        raise AuditError(
            "USE_V1 starts LLaMA-Factory's experimental trainer, which is not covered. Scan its data with --model."
        )


def with_stand_ins_as_text(config: TrainerConfig, command: Command) -> TrainerConfig:
    """The 1 that stands for what a script works out is a number to the reader of overrides."""
    names = (name for name in command.stand_ins if name in config.values and _TAKES_TEXT.fullmatch(name))
    return replace(config, values=config.values | {name: str(config.values[name]) for name in names})


def doubts_about_launch(reading: Reading, config: TrainerConfig) -> dict[str, str]:
    doubts, values = {}, config.values
    is_packed = reading.settings.packed or values.get("packing") or values.get("neat_packing")
    for name, matters in (
        ("preprocessing_num_workers", is_packed),
        ("dataloader_num_workers", values.get("streaming")),
    ):
        if matters and config.command and name in config.command.stand_ins:
            doubts["the workers' shares of the rows"] = (
                f"The script works out {name} as it runs, and each worker prepares its own share of the rows. "
                "Put `audit run --` in front of the launch in the script."
            )
    paths = [path for dataset in reading.datasets for path in dataset.paths]
    uses_hub = not os.path.isdir(reading.settings.model or "") or any(map(storage.is_remote, paths))
    for variable in ("USE_MODELSCOPE_HUB", "USE_OPENMIND_HUB"):
        if uses_hub and _is_on(variable, config.command):
            doubts["the copies on another hub"] = (
                f"With {variable} the run downloads from another hub, and Hugging Face's copies were checked. "
                "Download the model and the data, and name their folders."
            )
    return doubts


def arguments_for(command: Command, values: Json, config: str) -> list[str]:
    """In the manner of this launch, so that what a user adds to it is still understood."""
    subcommand = ["train"] if command.arguments[:1] == ("train",) else []
    if not command.arguments[len(subcommand)].startswith("-"):
        return [*subcommand, config]
    return [*subcommand, *(word for key, value in values.items() for word in _as_flag(key, value))]


def _as_flag(key: str, value: object) -> list[str]:
    if isinstance(value, list):
        return [f"--{key}", *map(str, value)]
    return [f"--{key}={value}"] if str(value).startswith("-") else [f"--{key}", str(value)]

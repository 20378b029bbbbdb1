"""Every trainer. To add one, write its file and name it here."""

from audit.core.errors import AuditError
from audit.launch.command import YAML_ENDINGS
from audit.trainers.axolotl import Axolotl
from audit.trainers.base import Trainer
from audit.trainers.config import TrainerConfig
from audit.trainers.llamafactory import LlamaFactory
from audit.trainers.mlx import Mlx
from audit.trainers.swift import Swift
from audit.trainers.trl import Trl
from audit.trainers.verl import Verl

TRAINERS: list[Trainer] = [Axolotl(), LlamaFactory(), Swift(), Trl(), Verl(), Mlx()]


def trainer_named(name: str | None) -> Trainer:
    if name is None:
        return Trainer()
    for trainer in TRAINERS:
        if trainer.name == name:
            return trainer
    raise AuditError(f"--trainer takes one of {_names()}; not {name!r}.")


def trainer_of(config: TrainerConfig, name: str | None) -> Trainer | None:
    """None for a JSON file that is data after all."""
    recognised = next((trainer for trainer in TRAINERS if trainer.recognises(config.values)), None)
    if not recognised and not config.path.endswith(YAML_ENDINGS):
        return None
    if not (recognised or name):
        raise AuditError(
            f"The keys of {config.name} show no trainer's model and data. Pass --trainer: one of {_names()}."
        )
    return trainer_named(name) if name else recognised


def _names() -> str:
    return ", ".join(trainer.name for trainer in TRAINERS)

"""Every trainer. To add one, write its file and name it here."""

from __future__ import annotations

from audit.core.errors import AuditError
from audit.trainers.axolotl import Axolotl
from audit.trainers.base import Trainer
from audit.trainers.config import YAML_ENDINGS, Config
from audit.trainers.llamafactory import LlamaFactory
from audit.trainers.trl import Trl

TRAINERS: list[type[Trainer]] = [Axolotl, LlamaFactory, Trl]


def trainer_named(name: str | None) -> type[Trainer]:
    return next((kind for kind in TRAINERS if kind.name == name), Trainer)


def trainer_of(config: Config, name: str | None) -> type[Trainer] | None:
    """None for a JSON file that is data after all."""
    recognised = next((kind for kind in TRAINERS if kind.recognises(config.values)), None)
    if not recognised and not config.path.endswith(YAML_ENDINGS):
        return None
    if name:
        return trainer_named(name)
    if not recognised:
        names = ", ".join(kind.name for kind in TRAINERS)
        raise AuditError(f"The keys of {config.name} show no trainer's model and data. Pass --trainer: one of {names}.")
    return recognised

"""Every trainer. To add one, write its file and name it here."""

from audit.trainers.base import Trainer
from audit.trainers.trl import Trl

TRAINERS: list[type[Trainer]] = [Trl]


def trainer_named(name: str | None) -> Trainer:
    return next((kind for kind in TRAINERS if kind.name == name), Trainer)()

"""TRL, whose formatting is small and stable enough to be followed without asking it."""

from audit.trainers.base import Trainer


class Trl(Trainer):
    name = "trl"
    title = "TRL"
    default_max_length = 1024
    appends_eos = True

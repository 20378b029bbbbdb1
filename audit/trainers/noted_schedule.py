"""Reads the schedule that a trainer's interpreter noted."""

from typing import NamedTuple

import numpy as np

from audit.core.arrays import Ints
from audit.core.records import Json
from audit.trainers.schedule import Order, Padding, Schedule, Sequences


class NotedSteps(NamedTuple):
    fields: Json  # of a Schedule
    feed: list[bytes] | None  # as a `Feed` packs it


def numbered_rows(numbers: Ints, runs: list[tuple[int, int, str]]) -> tuple[Ints, Ints, Ints]:
    """For each number that a `Stage` gave out: its place in `runs`, its file, and its row there."""
    firsts, files = np.array([run[:2] for run in runs], np.int64).reshape(-1, 2).T
    places = np.searchsorted(firsts, numbers, side="right") - 1
    return places, files[places], numbers - firsts[places]


def staged_schedule(told: Json) -> Schedule | None:
    """From a `Stage`'s outcome."""
    if told["schedule"] is None:
        return None
    sizes, numbers, tokens = (np.frombuffer(packed, np.int64) for packed in told["training_set"])
    _, files, rows = numbered_rows(numbers, told["runs"])
    return noted_schedule(NotedSteps(told["schedule"], told["feed"]), Sequences(sizes, files, rows, tokens))


def noted_schedule(noted: NotedSteps, sequences: Sequences) -> Schedule:
    fields, feed = noted
    order = Order(sequences, *(np.frombuffer(packed, np.int64) for packed in feed)) if feed else None
    padding = fields.get("padding", {})
    decoded: Json = {"padding": None if padding is None else Padding(**padding), "order": order}
    return Schedule(**fields | decoded)

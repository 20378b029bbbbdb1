"""Which rows of which file each dataset of a config gives to each split.

Slices, samples and seeded splits choose other rows once a row is dropped or chunked. So where a config chooses, a fix
writes the choice itself: files for each dataset and split, which hold exactly its rows.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from audit.core.arrays import Ints, run_starts
from audit.core.errors import Refusal
from audit.core.quoting import listed
from audit.core.records import Json
from audit.pipeline.measure_all import MeasuredDataset
from audit.plan.plan import Plan
from audit.trainers.base import Reading
from audit.trainers.config import Dataset
from audit.trainers.rehearsal import EVALUATION, TRAINING, TakenRows

_CHOOSING_KEYS = ("path", "data_files", "split")


@dataclass(frozen=True, eq=False)
class Share:
    """The rows of one file that one dataset gives to one split."""

    split: str
    dataset: int  # its place in the config
    file: str
    rows: Ints  # in the trainer's order, and as often as it takes each


@dataclass(frozen=True)
class Choice:
    reading: Reading
    shares: list[Share]
    is_divided: bool  # false where each dataset gives all its rows, once, to its own split
    keeps_order: bool  # whether the shares, one after another, are in the trainer's order

    @cached_property
    def shares_of(self) -> dict[str, list[Share]]:
        """By file."""
        shares = defaultdict(list)
        for share in self.shares:
            shares[share.file].append(share)
        return dict(shares)

    def was_measured_as_taken(self, share: Share) -> bool:
        """A file is measured as the first dataset that names it, and another may format its rows otherwise."""
        return _formatting(self.reading.datasets[share.dataset]) == _formatting(self._measured_as[share.file])

    @cached_property
    def _measured_as(self) -> dict[str, Dataset]:
        reading = self.reading
        return {name: own for own in reversed(reading.datasets) for name in reading.files_of.get(own.name, ())}

    def name_in_output(self, share: Share, name: str) -> str:
        """Of the file that holds the share. `name` is what it would be called if it were written whole."""
        if not self.is_divided:
            return name
        # A trainer may read all that lies in a folder, so each dataset of each split has its own.
        dataset = re.sub(r"\W+", "-", self.reading.datasets[share.dataset].name, flags=re.ASCII).strip("-")
        inner = name.removeprefix(self._folders[share.dataset]).lstrip("/")
        return f"{share.split}/{share.dataset}-{dataset}/{inner}"

    @cached_property
    def _folders(self) -> dict[int, str]:
        """By dataset: the deepest folder that holds all its files."""
        folders = defaultdict(list)
        for share in self.shares:
            folders[share.dataset].append(os.path.dirname(share.file))
        return {dataset: os.path.commonpath(own) for dataset, own in folders.items()}


def _formatting(dataset: Dataset) -> Json:
    return {key: value for key, value in dataset.entry.items() if key not in (*_CHOOSING_KEYS, *dataset.choosing)}


def choice_of(plan: Plan, measured: MeasuredDataset) -> Choice:
    """Without a config there are no shares."""
    datasets, rehearsal = plan.reading.datasets, measured.rehearsal
    choosing = list(dict.fromkeys(setting for dataset in datasets for setting in dataset.choosing))
    whole = _whole_shares(plan, measured)
    if not (rehearsal and rehearsal.taken):
        if choosing:
            raise _not_rehearsed(plan, measured, choosing)
        return Choice(plan.reading, whole, is_divided=False, keeps_order=True)

    names = [file.name for file, _ in plan.files]
    shares = [share for split, taken in rehearsal.taken.items() for share in _shares(split, taken, names)]
    # With nothing to choose, any other order is a shuffle that the trainer will make again.
    if not choosing and _are_the_same([replace(own, rows=np.sort(own.rows)) for own in shares], whole):
        return Choice(plan.reading, whole, is_divided=False, keeps_order=True)
    in_turn = any(np.any(np.diff(own.datasets) < 0) for own in rehearsal.taken.values())
    runs = sum(len(run_starts(_places(own, names))) for own in rehearsal.taken.values())
    return Choice(plan.reading, shares, not _are_the_same(shares, whole), not in_turn and runs == len(shares))


def _whole_shares(plan: Plan, measured: MeasuredDataset) -> list[Share]:
    sizes: Counter[str] = Counter()
    for piece in measured.pieces:
        sizes[piece.planned.piece.file.name] += piece.rows
    return [
        Share(EVALUATION if dataset.is_eval else TRAINING, number, name, np.arange(sizes[name]))
        for number, dataset in enumerate(plan.reading.datasets)
        for name in plan.reading.files_of.get(dataset.name, ())
    ]


def _places(taken: TakenRows, names: list[str]) -> Ints:
    """A number for each row's dataset and file together."""
    return np.asarray(taken.datasets, np.int64) * len(names) + np.asarray(taken.files, np.int64)


def _shares(split: str, taken: TakenRows, names: list[str]) -> Iterator[Share]:
    """Dataset by dataset, each with its files in the order in which the trainer comes to them."""
    places = _places(taken, names)
    order = np.argsort(places, kind="stable")
    groups = np.split(order, run_starts(places[order])[1:]) if len(order) else []
    for own in sorted(groups, key=lambda own: (taken.datasets[own[0]], own[0])):
        dataset, file = divmod(int(places[own[0]]), len(names))
        yield Share(split, dataset, names[file], taken.rows[own].astype(np.int64))


def _are_the_same(shares: list[Share], whole: list[Share]) -> bool:
    taken = {(own.split, own.dataset, own.file): own.rows for own in shares}
    wanted = {(own.split, own.dataset, own.file): own.rows for own in whole if len(own.rows)}
    return taken.keys() == wanted.keys() and all(np.array_equal(taken[key], wanted[key]) for key in wanted)


def _not_rehearsed(plan: Plan, measured: MeasuredDataset, choosing: list[str]) -> Refusal:
    doubts = plan.context.session.doubts | (measured.rehearsal.doubts if measured.rehearsal else {})
    cause = measured.setup.refusal or " ".join(doubts.values())
    return Refusal(
        f"The config chooses among the rows ({listed(choosing)}), and would choose others after a repair. Which it "
        f"takes now could not be rehearsed. {cause} Nothing was written. Mend that; or fix the data files themselves."
    )

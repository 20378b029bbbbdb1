"""Finds the evaluation splits that lie wholly in the training data."""

from collections.abc import Iterator

import numpy as np

from audit.core.arrays import Ints, run_starts
from audit.pipeline.located import LocatedPiece, is_training, keys_by_split

_FOR_EVALUATION = ("val", "dev", "eval", "test")
_FEWEST_EXAMPLES = 3  # Fewer may all be in the training data by chance.
_MOST_KEYS = 4_000_000


def leaked_splits(pieces: list[LocatedPiece]) -> dict[str, int]:
    """Each with its number of rows. To leave rows out, give the pieces a `taken` that is 0 for them."""
    splits = dict.fromkeys(split for piece in pieces for split in piece.splits)
    if not any(map(is_training, splits)):
        return {}
    rows = {split: _leaked_rows(pieces, split) for split in splits if split.lower().startswith(_FOR_EVALUATION)}
    return {split: count for split, count in rows.items() if count}


def _leaked_rows(pieces: list[LocatedPiece], split: str) -> int:
    """0 unless every example of the split is trained on."""
    training = [piece for piece in pieces if any(map(is_training, piece.splits))]
    rows = distinct = 0
    for keys in _growing_runs(pieces, split):
        wanted = np.sort(keys)
        wanted = wanted[run_starts(wanted)]
        rows, distinct, is_found = rows + len(keys), max(distinct, len(wanted)), np.zeros(len(wanted), bool)
        for own in keys_by_split(training):
            if is_training(own.split):
                places = wanted[:-1].searchsorted(own.keys)
                is_found[places[wanted[places] == own.keys]] = True
        if not is_found.all():
            return 0
    return rows if distinct >= _FEWEST_EXAMPLES or _is_taken_twice(pieces, split) else 0


def _growing_runs(pieces: list[LocatedPiece], split: str) -> Iterator[Ints]:
    """The keys of the split's examples. The first run is short, since it nearly always settles the matter."""
    waiting, size = np.zeros(0, np.int64), _FEWEST_EXAMPLES
    for own in keys_by_split([piece for piece in pieces if split in piece.splits]):
        if own.split == split:
            waiting = np.concatenate([waiting, own.keys[own.keys != 0]])
        if len(waiting) >= size:
            yield waiting[:size]
            waiting, size = waiting[size:], _MOST_KEYS
    if len(waiting):
        yield waiting


def _is_taken_twice(pieces: list[LocatedPiece], split: str) -> bool:
    """Whether the trainer takes the very same rows for training, which is no chance."""
    return all(own.taken and np.all(own.taken.get("train", 0) >= (own.taken.get(split, 0) > 0)) for own in pieces)

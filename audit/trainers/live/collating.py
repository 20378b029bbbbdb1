"""Runs a live trainer's datasets through its own collator, and leaves the trainer as it was."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import numpy as np

from audit.core.errors import AuditError
from audit.core.records import Row
from audit.environment.serve import described
from audit.trainers.live.batches import BatchReader


def splits_of(trainer: Any) -> dict[str, Any]:
    evaluated = trainer.eval_dataset
    named = evaluated if isinstance(evaluated, Mapping) else {"": evaluated}
    splits = {"train": trainer.train_dataset}
    for number, (name, dataset) in enumerate(named.items()):
        # The name becomes a file's, and must not make it a training split.
        is_plain = str(name).isidentifier() and "train" not in str(name)
        splits["validation" + (f"-{name if is_plain else number}" if name else "")] = dataset
    return {name: dataset for name, dataset in splits.items() if dataset is not None}


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Collators and datasets draw random numbers, as in masking and cropping."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with sys.modules["torch"].random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


class Collating:
    """One split. `is_cut_short` says afterwards whether a stream had more rows than were taken."""

    def __init__(self, trainer: Any, split: str, reader: BatchReader, stream_rows: int) -> None:
        self._split, self._reader, self._stream_rows = split, reader, stream_rows
        arguments = trainer.args
        self._batch_size = (
            arguments.per_device_train_batch_size if split == "train" else arguments.per_device_eval_batch_size
        )
        self.is_cut_short = False
        # Both a trainer and a collator remember things, so copies are used.
        self._trainer = copy.copy(trainer)
        self._collate = self._trainer._get_collator_with_removed_columns(_copy_of(trainer.data_collator, trainer))

    def rows(self, dataset: Any) -> Iterator[Row]:
        """What the model is fed of each row, in the dataset's order."""
        for features in self._batches(dataset):
            yield from self._fed(features)

    def _batches(self, dataset: Any) -> Iterator[list[Any]]:
        try:
            if hasattr(dataset, "__len__") and not isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset):
                yield from self._by_index(dataset)
            else:
                yield from self._from_stream(dataset)
        except AuditError:
            raise
        except Exception as error:
            raise AuditError(
                f"The {self._split} dataset raised {described(error)} when it was read, as it would in training."
            ) from error

    def _by_index(self, dataset: Any) -> Iterator[list[Any]]:
        for start in range(0, len(dataset), self._batch_size):
            rows = list(range(start, min(start + self._batch_size, len(dataset))))
            yield dataset.__getitems__(rows) if hasattr(dataset, "__getitems__") else [dataset[row] for row in rows]

    def _from_stream(self, dataset: Any) -> Iterator[list[Any]]:
        try:
            stream = iter(copy.deepcopy(dataset))
        except TypeError as error:
            raise AuditError(
                f"The {self._split} stream cannot be copied ({error}), so reading it would take rows from training. "
                "Scan a second trainer that is built the same way from a list of its first rows."
            ) from error
        taken = islice(stream, self._stream_rows)
        while features := list(islice(taken, self._batch_size)):
            yield features
        self.is_cut_short = next(stream, None) is not None

    def _try(self, features: list[Any]) -> Any:
        """The batch, or what the collator raised. Some collators edit the rows that they are given."""
        try:
            return self._collate([copy.copy(row) for row in features])
        except Exception as error:
            return error

    def _fed(self, features: list[Any]) -> list[Row]:
        batch = self._try(features)
        if not isinstance(batch, Exception) and (rows := self._reader.rows(batch, len(features))):
            return rows
        # Either a row is at fault, or the collator joins all rows into one. Alone, each shows which.
        rows = [self._fed_alone(row) for row in features]
        if isinstance(batch, Exception) and not any("rejection" in row for row in rows):
            why = f"the collator raised {described(batch)} on its batch of {len(features)}, though on no row alone"
            return [{"rejection": why}] * len(features)
        return rows

    def _fed_alone(self, features: Any) -> Row:
        batch = self._try([features])
        if isinstance(batch, Exception):
            return {"rejection": f"the collator raised {described(batch)}"}
        return self._reader.rows(batch, 1)[0]


def _copy_of(collator: Any, trainer: Any) -> Any:
    """It may hold a random generator of its own. The model and the tokenizer are large, and are shared."""
    large = (trainer.model, getattr(collator, "tokenizer", None), getattr(collator, "processor", None))
    with suppress(TypeError, RuntimeError):
        return (
            collator if hasattr(collator, "__self__") else copy.deepcopy(collator, {id(part): part for part in large})
        )
    return collator

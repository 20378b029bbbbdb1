"""Stores what a live trainer's collator makes of its datasets, and measures that as stored ids.

The trainer is left as it was.
"""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from audit.core.errors import AuditError
from audit.core.measurements import Measurements, SequenceIds
from audit.core.records import ANSWER_POSITIONS, Bounds, Flag, Layout, Row
from audit.environment.serve import described
from audit.formats.base import Batch, ragged_from_lists
from audit.formats.discovery.inspection import Inspection
from audit.measure.base import Measurer
from audit.measure.stored import StoredMeasurer
from audit.model.limits import ModelFacts
from audit.shapes.header import Request
from audit.shapes.prompt import Prompt
from audit.shapes.tokens import Tokens
from audit.tokenizing.engine import Engine
from audit.trainers.base import Reading, Trainer
from audit.trainers.live.batches import PER_TOKEN, BatchReader, BatchShape, shape_of_batch
from audit.trainers.live.prompts import PromptBuilder, generates
from audit.trainers.live.tables import zero_rows
from audit.trainers.noted_schedule import NotedSteps, noted_schedule
from audit.trainers.rehearsal import MeasuredFile, Rehearsal
from audit.trainers.schedule import Sequences
from audit.trainers.session import ModelParts, Session

_IDS = pa.list_(pa.int64())
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("input_ids", *PER_TOKEN, "decoder_input_ids"), _IDS),
        **dict.fromkeys(("label", *ANSWER_POSITIONS), pa.int64()),
        "others": pa.list_(_IDS),  # the row's further sequences
        "rejection": pa.string(),
    }
)
_ROWS_A_GROUP = 1024


def collate(trainer: Any, facts: ModelFacts, stream_rows: int, folder: str) -> tuple[LiveTrainer, list[str]]:
    """Stores each split in `folder`. Returns how to read them, and the streams that had more rows than were taken."""
    from audit.trainers.live.steps import live_steps  # It imports torch.

    filled = {}
    shapes: set[BatchShape] = set()
    cut_short: list[str] = []
    with _random_state_kept():
        for split, dataset in _splits(trainer).items():
            batches = _batches(dataset, split, trainer.args, stream_rows, cut_short)
            collator = PromptBuilder(trainer) if generates(trainer) else _Collator(trainer, facts, shapes)
            rows = (row for features in batches for row in collator.fed(features))
            filled[f"{split}.parquet"] = _store(rows, f"{folder}/{split}.parquet")
    if not filled:
        raise AuditError("The trainer has no train_dataset and no eval_dataset. Pass it one first.")
    with _random_state_kept():
        dataset = trainer.train_dataset
        steps = None if dataset is None else live_steps(trainer, _is_stream(dataset), shapes)
    return LiveTrainer(filled, zero_rows(trainer.model), generates(trainer), steps), cut_short


def _splits(trainer: Any) -> dict[str, Any]:
    evaluated = trainer.eval_dataset
    named = evaluated if isinstance(evaluated, Mapping) else {"": evaluated}
    splits = {"train": trainer.train_dataset}
    for number, (name, dataset) in enumerate(named.items()):
        # The name becomes a file's, and must not make it a training split.
        is_plain = str(name).isidentifier() and "train" not in str(name)
        splits["validation" + (f"-{name if is_plain else number}" if name else "")] = dataset
    return {name: dataset for name, dataset in splits.items() if dataset is not None}


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Collators and datasets draw random numbers, as in masking and cropping."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with sys.modules["torch"].random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _is_stream(dataset: Any) -> bool:
    return not hasattr(dataset, "__len__") or isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)


def _batches(dataset: Any, split: str, arguments: Any, stream_rows: int, cut_short: list[str]) -> Iterator[list[Any]]:
    """In the dataset's order. A stream that has more than `stream_rows` is added to `cut_short`."""
    size = arguments.per_device_train_batch_size if split == "train" else arguments.per_device_eval_batch_size
    loading = sys.modules["torch"].utils.data
    try:
        if not _is_stream(dataset):
            yield from loading.DataLoader(dataset, size, collate_fn=list)
            return
        stream = _copy_of_stream(dataset, split)
        taken = islice(stream, stream_rows)
        while features := list(islice(taken, size)):
            yield features
        if next(stream, None) is not None:
            cut_short.append(split)
    except AuditError:
        raise
    except Exception as error:
        raise AuditError(
            f"The {split} dataset raised {described(error)} when it was read, as it would in training."
        ) from error


def _copy_of_stream(dataset: Iterable[Any], split: str) -> Iterator[Any]:
    try:
        return iter(copy.deepcopy(dataset))
    except TypeError as error:
        raise AuditError(
            f"The {split} stream cannot be copied ({error}), so reading it would take rows from training. "
            "Scan a second trainer that is built the same way from a list of its first rows."
        ) from error


class _Collator:
    """Both a trainer and a collator remember things, so copies are used."""

    def __init__(self, trainer: Any, facts: ModelFacts, shapes: set[BatchShape]) -> None:
        self._shapes = shapes  # It adds that of each batch.
        self._reader, collator = BatchReader(trainer, facts), trainer.data_collator
        # It may hold a random generator of its own. The model and the tokenizer are large, and are shared.
        large = (trainer.model, getattr(collator, "tokenizer", None), getattr(collator, "processor", None))
        if not hasattr(collator, "__self__"):
            with suppress(TypeError, RuntimeError):
                collator = copy.deepcopy(collator, {id(part): part for part in large})
        self._collate = copy.copy(trainer)._get_collator_with_removed_columns(collator)

    def _try(self, features: list[Any]) -> Any:
        """The batch, or what the collator raised. Some collators edit the rows that they are given."""
        try:
            return self._collate([copy.copy(row) for row in features])
        except Exception as error:
            return error

    def fed(self, features: list[Any]) -> list[Row]:
        """What the model is fed of each row."""
        batch = self._try(features)
        rows = [] if isinstance(batch, Exception) else self._reader.rows(batch, len(features))
        # With none, a row is at fault or the collator joins all rows into one. Alone, each shows which.
        rows = rows or [self._fed_alone(row) for row in features]
        if shape := shape_of_batch(batch, rows):
            self._shapes.add(shape)
        if isinstance(batch, Exception) and not any("rejection" in row for row in rows):
            why = f"the collator raised {described(batch)} on its batch of {len(features)}, though on no row alone"
            return [{"rejection": why}] * len(features)
        return rows

    def _fed_alone(self, features: Any) -> Row:
        batch = self._try([features])
        if isinstance(batch, Exception):
            return {"rejection": f"the collator raised {described(batch)}"}
        return self._reader.rows(batch, 1)[0]


def _store(rows: Iterator[Row], path: str) -> set[str]:
    """Returns the columns that any row fills."""
    filled: set[str] = set()
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        while group := list(islice(rows, _ROWS_A_GROUP)):
            filled.update(*group)
            writer.write_table(pa.Table.from_pylist(group, _SCHEMA))
    return filled


@dataclass(frozen=True)
class LiveTrainer(Trainer):
    is_live = True
    filled: dict[str, set[str]]  # the columns of each file
    untrained_ids: tuple[int, ...]  # of the live embedding
    has_prompts: bool  # to generate from, of which no token is learnt
    steps: NotedSteps | str | None = field(repr=False)  # or why they are not known; None without a training set

    def rehearse(self, reading: Reading, session: Session, files: list[MeasuredFile]) -> Rehearsal | None:
        if not isinstance(self.steps, NotedSteps):
            return Rehearsal(notes=(f"The run's steps. {self.steps}",)) if self.steps else None
        sequences = Sequences(*[np.zeros(0, int)] * 4)
        for index, file in enumerate(files):
            if file.name == "train.parquet":
                ones, rows = np.ones_like(file.lengths), np.arange(len(file.lengths))
                sequences = Sequences(ones, ones * index, rows, np.maximum(file.lengths, 0))
        return Rehearsal(schedule=noted_schedule(self.steps, sequences))

    def layout(self, reading: Reading, found: Inspection, request: Request) -> Layout:
        wanted = {"input_ids", "others", "rejection", *self.filled[found.file.name]}
        roles = {name: name for name in _SCHEMA.names if name in wanted}
        if request.encoder_decoder and "labels" in roles:
            roles["target_ids"] = roles.pop("labels")
        parallel = tuple(name for name in PER_TOKEN if name in roles)
        return Layout(Tokens.name, roles, parallel=parallel, variant=Prompt.name if self.has_prompts else "")

    def start(self, reading: Reading, model: ModelParts, processes: int) -> Session:
        return _LiveSession(model.load_tokenizer(), {}, untrained_ids=self.untrained_ids)


class _LiveSession(Session):
    def measurer(self, layout: Layout, bounds: Bounds, engine: Engine | None, add_eos: bool) -> Measurer:
        measurer = _CollatedMeasurer(layout, bounds, engine)
        if layout.variant == Prompt.name:  # So that no stop token is looked for.
            measurer.shape = Prompt()
        return measurer


class _CollatedMeasurer(StoredMeasurer):
    def _measure(self, batch: Batch) -> Measurements:
        measurements = super()._measure(batch)
        others = [own or [] for own in batch.values("others")]
        for index in range(max(map(len, others))):
            ids = ragged_from_lists("others", [own[index] if index < len(own) else None for own in others])
            measurements.add(SequenceIds(f"sequence {index + 2}", ids))
        if len(measurements.sequences) == 2 and not measurements.target:
            first, second = (sequence.ids for sequence in measurements.sequences)
            same = (first.common_prefix(second) == first.lengths) & (first.lengths == second.lengths)
            measurements.flag(same & (batch.id_lists("completion_mask").lengths > 0), Flag.SAME_SIDES)
        measurements.fault({row: why for row, why in enumerate(batch.values("rejection")) if why}, Flag.REJECTED)
        return measurements

"""The collated rows of a live trainer, stored and then measured as any other stored ids are."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from audit.core.errors import AuditError
from audit.core.measurements import Measurements, SequenceIds
from audit.core.records import ANSWER_POSITIONS, Flag, Layout, Row
from audit.formats.base import Batch, ragged_from_lists
from audit.formats.discovery.inspection import Inspection
from audit.measure.base import Measurer
from audit.measure.stored import StoredMeasurer
from audit.model.limits import ModelFacts
from audit.shapes.header import Request
from audit.shapes.tokens import Tokens
from audit.trainers.base import Reading, Trainer
from audit.trainers.live.batches import PER_TOKEN, BatchReader
from audit.trainers.live.collating import Collating, random_state_kept, splits_of
from audit.trainers.live.tables import zero_rows
from audit.trainers.session import ModelParts, Session, Toolkit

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
    filled, cut_short = {}, []
    with random_state_kept():
        for split, dataset in splits_of(trainer).items():
            collating = Collating(trainer, split, BatchReader(trainer, facts), stream_rows)
            filled[f"{split}.parquet"] = _store(collating.rows(dataset), f"{folder}/{split}.parquet")
            cut_short += [split] if collating.is_cut_short else []
    if not filled:
        raise AuditError("The trainer has no train_dataset and no eval_dataset. Pass it one first.")
    return LiveTrainer(filled, zero_rows(trainer.model)), cut_short


def _store(rows: Iterable[Row], path: str) -> set[str]:
    """Returns the columns that any row fills."""
    filled: set[str] = set()
    remaining = iter(rows)
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        while group := list(islice(remaining, _ROWS_A_GROUP)):
            filled.update(*group)
            writer.write_table(pa.Table.from_pylist(group, _SCHEMA))
    return filled


@dataclass(frozen=True)
class LiveTrainer(Trainer):
    filled: dict[str, set[str]]  # the columns of each file
    untrained_ids: tuple[int, ...]  # of the live embedding

    def layout(self, reading: Reading, found: Inspection, request: Request) -> Layout:
        wanted = {"input_ids", "others", "rejection", *self.filled[found.file.name]}
        roles = {name: name for name in _SCHEMA.names if name in wanted}
        if request.encoder_decoder and "labels" in roles:
            roles["target_ids"] = roles.pop("labels")
        return Layout(Tokens.name, roles, parallel=tuple(name for name in PER_TOKEN if name in roles))

    def start(self, reading: Reading, model: ModelParts, processes: int) -> Session:
        return _LiveSession(model.load_tokenizer(), {}, untrained_ids=self.untrained_ids)


class _LiveSession(Session):
    def measurer(self, layout: Layout, toolkit: Toolkit) -> Measurer:
        return _CollatedMeasurer(layout, toolkit.bounds, toolkit.engine)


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

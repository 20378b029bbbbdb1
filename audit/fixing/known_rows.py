"""Saves the measurements of a staged output ahead of its scan, so that few untouched rows are tokenized again.

Every changed row is measured, and so are the first rows of each batch, which show that the others stand where they
should and are formatted as before. The others keep the measurements that they had in the input.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from audit.core import storage
from audit.core.arrays import Mask, number_array, offsets_of
from audit.fixing.counting import rows_in
from audit.fixing.picking import picked
from audit.fixing.portions import Portion
from audit.formats.base import Batch, RowBatch
from audit.pipeline.executors import PieceExecutor
from audit.pipeline.located import LocatedPiece
from audit.pipeline.measure import MeasureTask, Receipt, measure_pieces
from audit.pipeline.parts import part_writer, read_part, write_receipt
from audit.plan.context import PlannedPiece, WorkerContext
from audit.plan.plan import Plan

_SAMPLE_OF_A_BATCH = 8
_BYTES_OF_A_ROW = 200  # of its measurements


class _Task(NamedTuple):
    planned: PlannedPiece
    is_changed: Mask
    folder: str


class _Some(RowBatch):
    """Some rows of a batch, with what reading showed of them all."""

    def __init__(self, whole: Batch, rows: list[int], columns: list[str]) -> None:
        super().__init__(whole.rows([*columns, *whole.column_names()], rows))
        self.faults = {place: whole.faults[row] for place, row in enumerate(rows) if row in whole.faults}
        self.lines_read, self.loader_notes, self._whole = whole.lines_read, whole.loader_notes, whole

    def column_types(self) -> set[tuple[str, str]]:
        return self._whole.column_types()


class _ChangedRows(PlannedPiece):
    """Gives only the rows that `wanted` marks, and marks its samples there."""

    wanted: Mask

    def batches(self, whole_rows: bool = False) -> Iterator[Batch]:
        first = 0
        for batch in super().batches(whole_rows):
            wanted = self.wanted[first : (first := first + batch.size)]
            wanted[:_SAMPLE_OF_A_BATCH] = True
            yield _Some(batch, np.flatnonzero(wanted).tolist(), self.layout.names)


def save_known_rows(
    staged: Plan, portions: dict[str, Portion], before: list[LocatedPiece], folder: str, executor: PieceExecutor
) -> None:
    """`portions` has what each file holds, by its path. A file that this leaves out is measured whole."""
    pieces_of = defaultdict(list)
    for piece in before:  # Without what only the whole input showed.
        plain = LocatedPiece(piece.planned, piece.saved, piece.rows, 0, 0, offset=piece.offset)
        pieces_of[piece.planned.piece.file.name].append(plain)
    pieces = [
        own
        for own in staged.pieces
        if own.piece.file.path in portions and not (own.piece.file.is_tiny or own.layout.media_setup)
    ]
    sizes = executor.map_in_runs(rows_in, [own.piece for own in pieces], lambda piece: piece.read_from_the_top)
    tasks, known = [], []
    for path, group in groupby(zip(pieces, sizes, strict=True), lambda pair: pair[0].piece.file.path):
        (own_pieces, own_sizes), portion = zip(*group, strict=True), portions[path]
        if sum(own_sizes) == len(portion.rows):  # If not, the scan will say so.
            old = _in_runs(_old_rows(portion, pieces_of[portion.share.file], folder), own_sizes)
            masks = np.split(portion.is_changed, offsets_of(own_sizes)[1:-1])
            tasks += [_Task(planned, mask, folder) for planned, mask in zip(own_pieces, masks, strict=True)]
            known.append(old)
    measured = executor.map_in_runs(_measure_changed, tasks, lambda task: task.planned.piece.read_from_the_top)
    for task, (receipt, is_fresh), old_rows in zip(tasks, measured, chain.from_iterable(known), strict=True):
        if len(is_fresh) and not (receipt.is_provisional or receipt.readings[0].fault):
            _save(storage.join(folder, task.planned.key), receipt, is_fresh, old_rows)


def _measure_changed(context: WorkerContext, task: _Task) -> tuple[Receipt, Mask]:
    planned = _ChangedRows(task.planned.piece, task.planned.layout, f"{task.planned.key}.changed")
    planned.wanted = task.is_changed.copy()
    return measure_pieces(context, MeasureTask([planned], (task.folder,))), planned.wanted


def _old_rows(portion: Portion, pieces: list[LocatedPiece], folder: str) -> Iterator[pa.RecordBatch]:
    """What was measured of the input row that each of the portion's came from."""
    tables = (
        pa.RecordBatch.from_arrays([number_array(columns[name]) for name in sorted(columns)], sorted(columns))
        for piece in pieces
        for columns, _ in piece.measurements()
    )
    return picked(tables, portion.origins, len(portion.origins) * _BYTES_OF_A_ROW, storage.join(folder, "picked"))


def _in_runs(tables: Iterator[pa.RecordBatch], sizes: Sequence[int]) -> Iterator[pa.Table]:
    waiting = pa.Table.from_batches([next(tables)])
    for size in sizes:
        while waiting.num_rows < size:
            waiting = pa.concat_tables([waiting, pa.Table.from_batches([next(tables)])])
        yield waiting.slice(0, size)
        waiting = waiting.slice(size)


def _save(base: str, receipt: Receipt, is_fresh: Mask, old: pa.Table) -> None:
    """As if the whole piece had been measured."""
    fresh = pa.Table.from_batches(list(read_part(receipt.path)))
    places = number_array(np.maximum(np.cumsum(is_fresh) - 1, 0), valid=is_fresh)
    columns = {name: fresh.column(name).combine_chunks().take(places) for name in fresh.column_names}
    for name in columns.keys() & set(old.column_names):
        columns[name] = pc.coalesce(columns[name], old.column(name).combine_chunks())
    with part_writer(f"{base}.arrow", compressed=True) as write:
        write(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))
    readings = [replace(receipt.readings[0], rows=len(is_fresh))]
    write_receipt(base, [".arrow"], asdict(replace(receipt, readings=readings)))

"""A piece has a fixed cost, which for a tiny file is nearly all. So a long run of them is measured and saved as one."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import accumulate, groupby, islice
from typing import NamedTuple

import numpy as np

from audit.core import storage
from audit.core.errors import FileFault
from audit.core.records import Row
from audit.formats.base import BATCH_ROWS, Batch, RowBatch
from audit.measure.left_out import refuse_left_out_text
from audit.pipeline.measure import PieceReceipt, measure_batches, measure_piece, saved_table
from audit.pipeline.parts import part_writer, read_receipt, write_receipt
from audit.plan.context import PlannedPiece, WorkerContext
from audit.shapes.registry import shape_of

FEWEST_TO_BUNDLE = 64
_MOST_FILES, _MOST_BYTES, _MOST_ROWS = 512, 1 << 20, 16 * BATCH_ROWS


def bundles(pieces: Sequence[PlannedPiece]) -> Iterator[list[PlannedPiece]]:
    """All the pieces, in order. Most are alone."""
    for kind, group in groupby(pieces, _kind):
        alike = list(group)
        if kind is None or len(alike) < FEWEST_TO_BUNDLE:
            yield from ([planned] for planned in alike)
            continue
        start = size = 0
        for stop, planned in enumerate(alike, 1):
            size += planned.piece.file.size
            if size >= _MOST_BYTES or stop - start == _MOST_FILES or stop == len(alike):
                yield alike[start:stop]
                start, size = stop, 0


def _kind(planned: PlannedPiece) -> object:
    """What the files of a bundle share. None for one that is measured alone."""
    file, layout = planned.piece.file, planned.layout
    if not file.is_tiny or layout.unused.media or layout.media_setup or not shape_of(layout).tokenizes:
        return None
    return layout, file.split, file.format


class Share(NamedTuple):
    """What one piece has of the measurements that a receipt stands for."""

    rows: int
    lines: int
    loader_notes: Sequence[str]
    column_types: Sequence[tuple[str, str]]
    offset: int | None = None  # of its first row, in a bundle


Shares = tuple[PieceReceipt, list[Share]]


class BundleTask(NamedTuple):
    pieces: list[PlannedPiece]
    folders: tuple[str, ...]  # as `measure_piece` takes them


def measure_bundle(context: WorkerContext, task: BundleTask) -> list[Shares]:
    """A share for each piece. A bundle with anything unusual in it is measured piece by piece."""
    pieces, folders = task
    if len(pieces) > 1 and (together := _measure_together(context, pieces, folders)):
        return [together]
    receipts = (measure_piece(context, (planned, folders)) for planned in pieces)
    return [(own, [Share(own.rows, own.lines, own.loader_notes, own.column_types)]) for own in receipts]


def _measure_together(context: WorkerContext, pieces: list[PlannedPiece], folders: tuple[str, ...]) -> Shares | None:
    # Saved work is kept for as long as the key that begins its name is current.
    name = f"{pieces[0].key}.{hashlib.sha256(ascii([planned.key for planned in pieces]).encode()).hexdigest()[:32]}"
    for base in (storage.join(folder, name) for folder in folders):
        if saved := read_receipt(base):
            whole = replace(PieceReceipt(**saved["whole"]), path=f"{base}.arrow", reused=True)
            return whole, [Share(*share) for share in saved["shares"]]

    batches = _read_all(pieces)
    if batches is None:
        return None
    base, layout = storage.join(folders[0], name), pieces[0].layout
    whole = PieceReceipt(path=f"{base}.arrow")
    ((columns, details),) = measure_batches(context, layout, [_joined(batches, layout.names)], whole, {})
    if whole.is_provisional:
        return None
    with part_writer(whole.path, compressed=True) as write:
        write(saved_table([columns], details))
    offsets = accumulate((batch.size for batch in batches), initial=0)
    shares = [
        Share(batch.size, batch.lines_read, sorted(batch.loader_notes), sorted(batch.column_types()), offset)
        for batch, offset in zip(batches, offsets, strict=False)
    ]
    write_receipt(base, [".arrow"], {"whole": asdict(whole), "shares": shares})
    return whole, shares


def _read_all(pieces: list[PlannedPiece]) -> list[Batch] | None:
    """Each piece's one batch. None if one has more, or none, or a fault."""
    batches, rows = [], 0
    for planned in pieces:
        try:
            own = list(islice(planned.batches(), 2))
        except FileFault:
            return None
        if len(own) != 1 or not own[0].size or (rows := rows + own[0].size) > _MOST_ROWS:
            return None
        if planned.layout.unused.are_watched:
            refuse_left_out_text(planned.piece.file.name, own[0], planned.layout)
        batches += own
    return batches if len({batch.lines is None for batch in batches}) == 1 else None


def _joined(batches: list[Batch], columns: list[str]) -> Batch:
    rows: list[Row] = []
    faults: dict[int, str] = {}
    for batch in batches:
        faults |= {len(rows) + row: fault for row, fault in batch.faults.items()}
        # Where there is no schema, a late row can bring a column that matters, such as images.
        rows += batch.rows([*columns, *batch.column_names()] if isinstance(batch, RowBatch) else columns)
    joined = RowBatch(rows)
    joined.faults = faults
    if lines := [batch.lines for batch in batches if batch.lines is not None]:
        joined.lines = np.concatenate(lines)
    return joined

"""A piece has a fixed cost, which for a tiny file is nearly all. So a long run of them is measured and saved as one."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby, islice

import numpy as np

from audit.core import storage
from audit.core.errors import FileFault
from audit.core.records import Row
from audit.formats.base import BATCH_ROWS, Batch, RowBatch
from audit.measure.left_out import refuse_left_out_text
from audit.run.piece.context import PlannedPiece, WorkerContext
from audit.run.piece.measure import PieceReceipt, measure_batches, measure_piece, saved_table
from audit.run.piece.parts import part_writer, read_receipt, write_receipt
from audit.shapes.registry import shape_of

TINY_BYTES = 32 << 10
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
    if file.size > TINY_BYTES or layout.media or layout.media_setup or not shape_of(layout).tokenizes:
        return None
    return layout, file.split, file.format


def measure_bundle(context: WorkerContext, task: tuple[list[PlannedPiece], tuple[str, ...]]) -> list[PieceReceipt]:
    """A receipt for each piece. A bundle with anything unusual in it is measured piece by piece."""
    pieces, folders = task
    together = _measure_together(context, pieces, folders) if len(pieces) > 1 else None
    return together or [measure_piece(context, (planned, folders)) for planned in pieces]


def _measure_together(
    context: WorkerContext, pieces: list[PlannedPiece], folders: tuple[str, ...]
) -> list[PieceReceipt] | None:
    # Saved work is kept for as long as the key that begins its name is current.
    name = f"{pieces[0].key}.{hashlib.sha256(ascii([planned.key for planned in pieces]).encode()).hexdigest()[:32]}"
    for base in (storage.join(folder, name) for folder in folders):
        if saved := read_receipt(base):
            return _receipts(PieceReceipt(**saved["whole"]), saved["files"], base, reused=True)

    batches = _read_all(pieces)
    if batches is None:
        return None
    whole, base = PieceReceipt(), storage.join(folders[0], name)
    layout = pieces[0].layout
    ((columns, details),) = measure_batches(context, layout, [_joined(batches, layout.names)], whole, {})
    if whole.is_provisional:
        return None
    with part_writer(f"{base}.arrow", compressed=True) as write:
        write(saved_table([columns], details))
    files = [(own.size, own.lines_read, sorted(own.loader_notes), sorted(own.column_types())) for own in batches]
    write_receipt(base, [".arrow"], {"whole": asdict(whole), "files": files})
    return _receipts(whole, files, base, reused=False)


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
        if planned.layout.is_detected:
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


def _receipts(
    whole: PieceReceipt, files: list[tuple[int, int, list[str], list[tuple[str, str]]]], base: str, reused: bool
) -> list[PieceReceipt]:
    """The first has the counts that are only ever added up, for the whole bundle."""
    receipts: list[PieceReceipt] = []
    offset, blank = 0, PieceReceipt()
    for rows, lines, notes, types in files:
        own = replace(blank if receipts else whole, rows=rows, lines=lines, loader_notes=notes, column_types=types)
        own.path, own.offset, own.reused = f"{base}.arrow", offset, reused
        receipts.append(own)
        offset += rows
    return receipts

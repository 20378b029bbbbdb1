"""A piece has a fixed cost, which for a tiny file is nearly all. So a long run of them is measured and saved as one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from audit.core.code_digest import digest_of
from audit.core.records import Row
from audit.formats.base import BATCH_ROWS, Batch, RowBatch
from audit.plan.context import PlannedPiece
from audit.shapes.registry import shape_of

FEWEST_TO_BUNDLE = 64
_MOST_FILES, _MOST_BYTES = 512, 1 << 20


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


def saved_name(pieces: list[PlannedPiece]) -> str:
    """Saved work is kept for as long as the key that begins its name is current."""
    keys = [planned.key for planned in pieces]
    return keys[0] if len(keys) == 1 else f"{keys[0]}.{digest_of(keys)}"


def joined(batches: Iterable[Batch], columns: list[str]) -> Iterator[Batch]:
    """The same rows, in batches of about the usual size."""
    waiting: list[Batch] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        rows += batch.size
        if rows >= BATCH_ROWS:
            yield _as_one(waiting, columns)
            waiting, rows = [], 0
    if waiting:
        yield _as_one(waiting, columns)


def _as_one(batches: list[Batch], columns: list[str]) -> Batch:
    rows: list[Row] = []
    faults: dict[int, str] = {}
    for batch in batches:
        faults |= {len(rows) + row: fault for row, fault in batch.faults.items()}
        # Where there is no schema, a late row can bring a column that matters, such as images.
        rows += batch.rows([*columns, *batch.column_names()] if isinstance(batch, RowBatch) else columns)
    one = RowBatch(rows)
    one.faults = faults
    if lines := [batch.lines for batch in batches if batch.lines is not None]:
        one.lines = np.concatenate(lines)
    return one

"""Every chunk repeats its row's other columns, so a batch can grow a thousandfold. It is written in instalments."""

from __future__ import annotations

from collections.abc import Iterator

from audit.core.records import Edits
from audit.formats.base import Batch

INSTALMENT_BYTES = 8 << 20
_FEW_CHUNKS = 16


def instalments(batch: Batch, edits: Edits, copies_columns: bool) -> Iterator[Edits]:
    """Edits that each leave out all but some of the output rows. In order, they give what `edits` gives."""
    most = max(map(len, edits.values()), default=0)
    if not most and len(edits) == batch.size:
        return
    may_grow = copies_columns and most > _FEW_CHUNKS
    first_chunks = batch.rewrite({row: own[:1] for row, own in edits.items()}) if may_grow else None
    if first_chunks is None or most * first_chunks.nbytes <= INSTALMENT_BYTES:
        yield edits
        return
    # Each instalment costs a pass over the batch, so it is never smaller than that.
    room = max(INSTALMENT_BYTES, first_chunks.nbytes)
    current: Edits = {}
    filled = 0
    for place, row in enumerate(row for row in range(batch.size) if edits.get(row) != []):
        size = first_chunks.slice(place, 1).nbytes
        for patch in edits.get(row, [{}]):
            if filled >= room:
                yield _only(current, edits, batch.size)
                current, filled = {}, 0
            current.setdefault(row, []).append(patch)
            filled += size
    yield _only(current, edits, batch.size)


def _only(chosen: Edits, edits: Edits, size: int) -> Edits:
    """A chosen row that had no edit still has none, and so is copied as it is."""
    return {row: chosen.get(row, []) for row in range(size) if row in edits or row not in chosen}

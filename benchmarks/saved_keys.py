"""Finds duplicates among made-up saved keys, with no scan: `python -m benchmarks.saved_keys ROWS`."""

from __future__ import annotations

import sys
from pathlib import Path

ROWS_A_PIECE = 100_000


def write_keys(folder: Path, rows: int, share_of_copies: float) -> None:
    """So many of the rows are copies of one example."""
    import numpy as np
    import pyarrow as pa

    from audit.core.arrays import number_array
    from audit.pipeline.parts import part_writer

    chance = np.random.default_rng(0)
    for start in range(0, rows, ROWS_A_PIECE):
        keys = chance.integers(2, 2**63, min(ROWS_A_PIECE, rows - start))
        keys[chance.random(len(keys)) < share_of_copies] = 1
        with part_writer(str(folder / f"{start}.arrow"), compressed=True) as write:
            write(pa.RecordBatch.from_arrays([number_array(keys)], ["example_key"]))


def count_copies(folder: Path, rows: int) -> int:
    import audit.rules.base  # noqa: F401
    from audit.formats.base import DataFile, Piece
    from audit.pipeline.copies import with_matches
    from audit.pipeline.located import LocatedPiece
    from audit.plan.context import PlannedPiece

    piece = Piece(DataFile("train.jsonl", "train.jsonl", 0, None, "jsonl"), 0, 0, 0)
    planned = PlannedPiece(piece, None, "")  # type: ignore[arg-type]
    pieces = [
        LocatedPiece(planned, str(folder / f"{start}.arrow"), min(ROWS_A_PIECE, rows - start), start, start)
        for start in range(0, rows, ROWS_A_PIECE)
    ]
    with with_matches(pieces) as found:
        return sum(len(own.matches.rows) for own in found if own.matches)


if __name__ == "__main__":
    print(count_copies(Path.cwd(), int(sys.argv[1])))

"""Groups the saved examples by their ids, and gives each piece what the rules about the whole dataset found in it.

A large dataset is dealt into buckets by its keys, which wait on disk, so that memory is bounded.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from audit.core.arrays import Ints, offsets_of
from audit.core.measurements import Columns
from audit.pipeline.located import LocatedPiece, Matches, is_training, keys_by_split
from audit.rules.base import DATASET_RULES
from audit.rules.dataset import split_overlap

if TYPE_CHECKING:
    import polars as pl

ROWS_A_BUCKET = 2_000_000
_GROUP = ("key", "split", "label")


@contextmanager
def with_matches(pieces: list[LocatedPiece]) -> Iterator[Iterator[LocatedPiece]]:
    """The pieces again, each with its matches, which are read only as they are needed."""
    with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
        found = _find_matches(pieces, scratch)
        yield _matched(pieces, found) if found else iter(pieces)


def _find_matches(pieces: list[LocatedPiece], scratch: str) -> list[pl.LazyFrame]:
    """For each bucket: a row, a rule, and the other row that it names. Rows count through all the pieces."""
    count = -(-sum(piece.rows for piece in pieces) // ROWS_A_BUCKET)
    if count == 1 and not _repeats_a_key(pieces):
        return []  # Importing Polars would take a tenth of such a scan.
    import polars as pl

    splits = list(dict.fromkeys(split for piece in pieces for split in piece.splits))
    training = [number for number, name in enumerate(splits) if is_training(name)]
    buckets: dict[object, list[str]] = {}
    for number, run in enumerate(_runs_of_examples(pieces, splits)):
        dealt = run.with_columns(bucket=pl.col("key") % count).partition_by("bucket", as_dict=True, include_key=False)
        for (bucket,), examples in dealt.items():
            buckets.setdefault(bucket, []).append(path := os.path.join(scratch, f"{bucket}-{number}.arrow"))
            examples.write_ipc(path)
    found = []
    for bucket, paths in buckets.items():
        target = os.path.join(scratch, f"matches-{bucket}.parquet")
        _matches(pl.scan_ipc(paths), training).sink_parquet(target, compression="lz4")
        found.append(pl.scan_parquet(target))
    return found


def _repeats_a_key(pieces: list[LocatedPiece]) -> bool:
    keys = np.sort(np.concatenate([own.keys for own in keys_by_split(pieces)]))
    return bool(np.any((keys[1:] == keys[:-1]) & (keys[1:] != 0)))


def _runs_of_examples(pieces: list[LocatedPiece], splits: list[str]) -> Iterator[pl.DataFrame]:
    """Each run fits in memory. A row with the key 0 has no example, and is left out."""
    import polars as pl

    waiting: list[pl.DataFrame] = []
    run_start = 0
    for split, first, keys, labels in keys_by_split(pieces):
        if first - run_start >= ROWS_A_BUCKET:
            yield pl.concat(waiting).filter(pl.col("key") != 0)
            waiting, run_start = [], first
        examples = pl.DataFrame({"key": keys, "label": labels, "row": np.arange(first, first + len(keys))})
        waiting.append(examples.with_columns(split=pl.lit(splits.index(split), pl.UInt32)))
    yield pl.concat(waiting).filter(pl.col("key") != 0)


def _matches(examples: pl.LazyFrame, training: list[int]) -> pl.LazyFrame:
    """The rules see each group once, so a million copies of one example need no more memory than two."""
    import polars as pl

    groups = examples.group_by(_GROUP).agg(first=pl.col("row").min(), rows=pl.len()).collect(engine="streaming")
    shared = groups.filter((pl.col("rows") > 1) | pl.col("key").is_duplicated())
    shared = shared.with_columns(is_training=pl.col("split").is_in(training))
    named = pl.concat(
        shared.select(*_GROUP, rule=pl.lit(number, pl.Int8), other=rule.find(shared)).drop_nulls()
        for number, rule in enumerate(DATASET_RULES)
    )
    matches = examples.join(named.lazy(), on=_GROUP, maintain_order="left")
    # A row that two splits take overlaps with itself.
    is_overlap = pl.col("rule") == DATASET_RULES.index(split_overlap)
    return matches.filter((pl.col("row") != pl.col("other")) | is_overlap).select("row", "rule", "other")


def _matched(pieces: list[LocatedPiece], found: list[pl.LazyFrame]) -> Iterator[LocatedPiece]:
    starts = offsets_of([piece.rows for piece in pieces])
    first_rows = np.array([piece.first_row for piece in pieces], np.int64)
    block: Columns = {}
    block_stop = 0
    for piece, start, stop in zip(pieces, starts.tolist(), starts[1:].tolist(), strict=False):
        if stop > block_stop:
            block_stop = max(stop, start + ROWS_A_BUCKET)
            block = _read_block(found, start, block_stop)
        own = slice(*np.searchsorted(block["row"], [start, stop]))
        if own.start == own.stop:
            yield piece
            continue
        others = block["other"][own]
        other_pieces = np.searchsorted(starts, others, "right") - 1
        holders, files = np.unique(other_pieces, return_inverse=True)
        names = [pieces[holder].planned.piece.file.name for holder in holders.tolist()]
        other_rows = others - starts[other_pieces] + first_rows[other_pieces]
        yield piece._replace(matches=Matches(block["row"][own] - start, block["rule"][own], files, other_rows, names))


def _read_block(found: list[pl.LazyFrame], start: int, stop: int) -> dict[str, Ints]:
    import polars as pl

    block = pl.concat(found).filter(pl.col("row").is_between(start, stop - 1)).sort("row").collect()
    return {column.name: column.to_numpy() for column in block}

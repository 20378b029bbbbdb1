"""Judges the tiny files that were measured together at once, and writes one part of the table for them all."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, Mask, number_array, offsets_of, string_array
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.records import Bounds, Flag
from audit.repair.costs import needs_a_cut
from audit.rules.registry import bit_of, error_bits, judge
from audit.rules.rows import too_long
from audit.run.piece.context import WorkerContext
from audit.run.piece.judge import Summary, examples_table, examples_writer, judge_piece, summary_of
from audit.run.piece.located import LocatedPiece

Numbered = list[tuple[int, LocatedPiece]]


def saved_together(pieces: Iterable[LocatedPiece]) -> Iterator[Numbered]:
    """The pieces with their numbers, in a list for each part of the table."""
    return (list(own) for _, own in groupby(enumerate(pieces), lambda pair: pair[1].saved))


def judge_bundle(context: WorkerContext, task: tuple[Numbered, str, frozenset[str]]) -> list[Summary]:
    """A summary for each piece. The first also has what is only ever added up, for the whole bundle."""
    numbered, target, listed_enough = task
    if len(numbered) == 1:
        return [judge_piece(context, (*numbered[0], target, listed_enough))]
    (first, located), pieces = numbered[0], [piece for _, piece in numbered]
    edges = offsets_of([piece.rows for piece in pieces])
    columns, details = _joined(pieces)
    places = np.repeat(np.arange(len(pieces), dtype=np.int32), np.diff(edges))
    findings = judge(columns, context.bounds)
    columns["piece"] = places.astype(np.int64) + first
    columns["row"] = np.arange(len(places)) + (np.array([piece.first_row for piece in pieces]) - edges[:-1])[places]
    if "line" in columns:
        columns["line"] += np.array([piece.first_line for piece in pieces])[places]
    names = string_array([piece.planned.piece.file.name for piece in pieces])
    table = examples_table(located.planned, columns, findings, details)
    with examples_writer(target) as write:
        write(table.set_column(0, "file", pa.DictionaryArray.from_arrays(number_array(places), names)))
    whole = summary_of(columns, findings, details, context.bounds, located.planned.layout, listed_enough)
    return _shared_out(whole, columns, findings, edges, context.bounds)


def _joined(pieces: list[LocatedPiece]) -> tuple[Columns, pa.Array]:
    """Only a piece that has a match has the columns of the rules about the whole dataset."""
    tables, details = zip(*(table for piece in pieces for table in piece.measurements()), strict=True)
    columns = {
        name: np.concatenate([own[name] if name in own else np.zeros_like(own["flags"]) for own in tables])
        for name in set().union(*tables)
    }
    return columns, pa.concat_arrays(details)


def _shared_out(whole: Summary, columns: Columns, findings: Ints, edges: Ints, bounds: Bounds) -> list[Summary]:
    """Moves what the report gives for each file from `whole`, which stands for the first, to the others."""

    def for_each(rows: Mask) -> list[int]:
        return list(np.add.reduceat(rows.astype(np.int64), edges[:-1]).tolist())

    errors = findings & error_bits(bounds)
    counts = {
        "examples": np.diff(edges).tolist(),
        "with_errors": for_each(errors != 0),
        "cut.rows": for_each(needs_a_cut(columns, errors, bounds)),
    }
    long, measured = for_each(findings & bit_of(too_long) != 0), columns["flags"] & Flag.UNMEASURED == 0
    summaries = [whole, *(Summary() for _ in long[1:])]
    for place, summary in enumerate(summaries):
        for name, own in counts.items():
            summary.counts[name] = own[place]
        summary.broken[too_long.name] = long[place]
        summary.broken += Counter()  # This leaves out a count of 0.
        rows = slice(edges[place], edges[place + 1])
        summary.histograms["length"] = Histogram.of(columns["length"][rows][measured[rows]])
    return summaries

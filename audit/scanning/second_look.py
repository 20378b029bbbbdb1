"""Reads a few measured pieces once more, to quote rows and try the repairs. Which ones depends on the data alone."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from audit.core.errors import FileFault
from audit.formats.registry import format_of
from audit.pipeline.executors import PieceExecutor
from audit.pipeline.located import LocatedPiece
from audit.plan.context import WorkerContext
from audit.report.schema.scan import RenderedExample, RowExcerpt
from audit.scanning.quote import example_parts, quote_row
from audit.scanning.summary.tally import Tally
from audit.scanning.trial import PieceTrial, Trial, TrialSize, trial_sizes

_MOST_QUOTED_PIECES = 48


@dataclass
class _RowsToSee:
    """Rows count from the start of the file."""

    located: LocatedPiece
    findings: dict[int, list[str]] = field(default_factory=dict)  # of each row to quote
    example: int | None = None  # the row to show as rendered
    trial: TrialSize | None = None


@dataclass
class Seen:
    excerpts: dict[tuple[str, int], RowExcerpt] = field(default_factory=dict)  # by file and row
    example: RenderedExample | None = None
    trial: Trial = field(default_factory=Trial)

    @classmethod
    def joined(cls, parts: Iterable[Seen]) -> Seen:
        whole = cls()
        for part in parts:
            whole.excerpts |= part.excerpts
            whole.example = whole.example or part.example
            whole.trial.add(part.trial)
        return whole


def look_again(pieces: Sequence[LocatedPiece], tally: Tally, excerpts: bool, executor: PieceExecutor) -> Iterator[Seen]:
    """The workers start at once."""
    by_piece: dict[int, _RowsToSee] = {}

    def wanted_of(piece: int) -> _RowsToSee:
        return by_piece.setdefault(piece, _RowsToSee(pieces[piece]))

    for piece, listed in tally.offenders() if excerpts else ():
        if piece in by_piece or len(by_piece) < _MOST_QUOTED_PIECES:
            wanted_of(piece).findings[listed["row"]] = listed["findings"]
    if excerpts and tally.total.example:
        piece, row = tally.total.example
        wanted_of(piece).example = row
    for piece, size in trial_sizes(pieces, tally).items():
        wanted_of(piece).trial = size
    # In order, since a compressed file can only be read forwards.
    tasks = [by_piece[piece] for piece in sorted(by_piece)]
    return executor.map_in_runs(_look_at_piece, tasks, lambda task: task.located.read_from_the_top)


def _look_at_piece(context: WorkerContext, wanted: _RowsToSee) -> Seen:
    planned, first_row = wanted.located.planned, wanted.located.first_row
    trial = PieceTrial(context, wanted.located, wanted.trial) if wanted.trial else None
    tried_rows = trial.rows if trial else []
    rows = sorted({*wanted.findings, *tried_rows, *([] if wanted.example is None else [wanted.example])})
    measurer, name, seen = context.measurer(planned.layout), planned.piece.file.name, Seen()
    if not rows:
        return seen
    with suppress(FileFault):
        # A trial must see the batches that a fix will, since they are what its other columns are judged by.
        towards = 0 if tried_rows else rows[0] - first_row
        rest, skipped = format_of(planned.piece.file).skip_towards(planned.piece, towards)
        first = first_row + skipped
        for batch in planned._replace(piece=rest).batches(whole_rows=bool(tried_rows)):
            stop = first + batch.size
            for row in rows[bisect_left(rows, first) : bisect_left(rows, stop)]:
                if row in wanted.findings:
                    seen.excerpts[name, row] = quote_row(measurer, batch, row - first, wanted.findings[row])
                if row == wanted.example:
                    seen.example = {"file": name, "row": row, "parts": example_parts(measurer, batch, row - first)}
            if trial:
                seen.trial.add(trial.of_batch(batch, first))
            if (first := stop) > rows[-1]:
                break
    return seen

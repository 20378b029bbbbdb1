"""Reads a measured piece once more, for all that the report wants of its rows: quotes, and a trial of the repairs."""

from __future__ import annotations

from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from audit.core.errors import FileFault
from audit.formats.registry import format_of
from audit.pipeline.located import LocatedPiece
from audit.plan.context import WorkerContext
from audit.report.schema.scan import RowExcerpt
from audit.scanning.quote import example_parts, quote_row
from audit.scanning.trial import PieceTrial, Trial, TrialSize


@dataclass
class Request:
    """Rows count from the start of the file."""

    located: LocatedPiece
    findings: dict[int, int] = field(default_factory=dict)  # of each row to quote
    example: int | None = None  # the row to show as rendered
    trial: TrialSize | None = None


class Seen(NamedTuple):
    excerpts: dict[int, RowExcerpt]
    example: list[tuple[str, str]] | None
    trial: Trial


def look_again(context: WorkerContext, request: Request) -> Seen:
    planned, first_row = request.located.planned, request.located.first_row
    measurer, trial = context.measurer(planned.layout), PieceTrial(context, request.located, request.trial)
    wanted = sorted({*request.findings, *trial.rows, *([] if request.example is None else [request.example])})
    excerpts, example, trials = {}, None, []
    if not wanted:
        return Seen({}, None, Trial())
    with suppress(FileFault):
        # A trial must see the batches that a fix will, since they are what its other columns are judged by.
        towards = 0 if trial.rows else wanted[0] - first_row
        rest, skipped = format_of(planned.piece.file).skip_towards(planned.piece, towards)
        first = first_row + skipped
        for batch in planned._replace(piece=rest).batches(whole_rows=bool(trial.rows)):
            stop = first + batch.size
            for row in wanted[bisect_left(wanted, first) : bisect_left(wanted, stop)]:
                if row in request.findings:
                    excerpts[row] = quote_row(measurer, batch, row - first, request.findings[row])
                if row == request.example:
                    example = example_parts(measurer, batch, row - first)
            trials.append(trial.of_batch(batch, first))
            if (first := stop) > wanted[-1]:
                break
    return Seen(excerpts, example, Trial.joined(trials))

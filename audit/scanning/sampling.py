"""Chooses the rows that a scan looks at a second time. The choice depends on the data alone, never on the workers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from audit.pipeline.executors import PieceExecutor
from audit.pipeline.located import LocatedPiece
from audit.repair.costs import is_plain
from audit.report.epoch import PACKED_TOGETHER
from audit.report.schema.scan import RowExcerpt
from audit.scanning.judge import Offender
from audit.scanning.second_look import Request, Seen
from audit.scanning.summary.tally import Tally
from audit.scanning.trial import Trial, TrialSize, lengths_in

_MOST_RUNS = 16
_MOST_QUOTED_PIECES = 48  # Each is read again.
# The most rows that a trial repairs, and the most tokens. Of plain text, lengths tell nearly all.
_TRIAL, _PLAIN_TRIAL = (100, 80_000), (16, 20_000)
_TRIED_TOKENS_SHARE = 1 / 1000  # of a large dataset, if that is more
_MOST_EXAMINED = 1000  # long rows of a small dataset, for a column that forbids cuts
_REREAD_BYTES, _REREAD_SHARE = 8 << 20, 1 / 16


def sample_runs(pieces: Sequence[LocatedPiece], executor: PieceExecutor) -> Callable[[], list[list[int]]]:
    """Starts reading the lengths in evenly spaced runs of rows, since how well rows pack depends on their order.

    The function that it returns waits for them.
    """
    edges = np.cumsum([0, *(piece.rows for piece in pieces)]).tolist()
    count = -(-edges[-1] // PACKED_TOGETHER)
    taken = min(count, _MOST_RUNS)
    wanted: defaultdict[int, dict[int, range]] = defaultdict(dict)  # by piece, then by run
    for run in range(taken):
        start = (2 * run + 1) * count // (2 * taken) * PACKED_TOGETHER
        stop = min(start + PACKED_TOGETHER, edges[-1])
        for piece in range(int(np.searchsorted(edges, start, "right")) - 1, int(np.searchsorted(edges, stop))):
            wanted[piece][run] = range(max(start - edges[piece], 0), stop - edges[piece])
    results = executor.map(lengths_in, ((pieces[piece], list(own.values())) for piece, own in wanted.items()))

    def wait() -> list[list[int]]:
        runs: list[list[int]] = [[] for _ in range(taken)]
        for own, found in zip(wanted.values(), results, strict=True):
            for run, lengths in zip(own, found, strict=True):
                runs[run] += lengths
        return runs

    return wait


def second_looks(
    pieces: Sequence[LocatedPiece], tally: Tally, offenders: list[Offender], excerpts: bool
) -> dict[int, Request]:
    """By piece and in order, since a compressed file can only be read forwards."""
    requests: dict[int, Request] = {}

    def request(piece: int) -> Request:
        return requests.setdefault(piece, Request(pieces[piece]))

    for offender in offenders if excerpts else ():
        if offender.piece in requests or len(requests) < _MOST_QUOTED_PIECES:
            request(offender.piece).findings[offender.row] = offender.findings
    if excerpts and tally.total.example:
        piece, row = tally.total.example
        request(piece).example = row
    for piece, size in _trial_sizes(pieces, tally).items():
        request(piece).trial = size
    return dict(sorted(requests.items()))


class Samples(NamedTuple):
    excerpts: dict[tuple[int, int], RowExcerpt]  # by piece and row
    example: list[tuple[str, str]] | None
    trial: Trial

    @classmethod
    def of(cls, seen: dict[int, Seen]) -> Samples:
        excerpts = {(piece, row): excerpt for piece, own in seen.items() for row, excerpt in own.excerpts.items()}
        example = next((own.example for own in seen.values() if own.example is not None), None)
        return cls(excerpts, example, Trial.joined(own.trial for own in seen.values()))


def _trial_sizes(pieces: Sequence[LocatedPiece], tally: Tally) -> dict[int, TrialSize]:
    """By piece, how many of the rows that need a cut are repaired."""
    counts, long_rows = tally.total.counts, tally.rows_to_cut
    if not (total := counts["cut.rows"]):
        return {}
    most_rows, most_tokens = _PLAIN_TRIAL if all(is_plain(piece.planned.layout) for piece in pieces) else _TRIAL
    allowed = int(max(most_tokens, tally.total.histograms["length"].total * _TRIED_TOKENS_SHARE))
    if total <= 2 * most_rows and counts["cut.tokens"] <= 2 * allowed:  # Exact figures are worth a little more.
        most_rows, allowed = total, counts["cut.tokens"]
    rows = max(min(total, most_rows, allowed * total // counts["cut.tokens"]), 1)
    size = sum(piece.planned.piece.weight for piece in pieces)
    draws = rows if size <= _REREAD_BYTES else min(rows, max(int(len(pieces) * _REREAD_SHARE), 2))
    drawn = Counter(np.searchsorted(np.cumsum(long_rows), (np.arange(draws) + 0.5) * total / draws).tolist())
    more = _MOST_EXAMINED // len(drawn) if size <= _REREAD_BYTES else 0
    return {piece: TrialSize(times * rows // draws, allowed, more) for piece, times in drawn.items()}

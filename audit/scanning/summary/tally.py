"""Has every piece judged, and adds up the results: in total, by split, and as a few figures for each file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby, starmap, zip_longest
from operator import mul

from audit.core import storage
from audit.core.histogram import Histogram
from audit.core.records import Bounds
from audit.formats.registry import format_of
from audit.pipeline.copies import with_matches
from audit.pipeline.executors import PieceExecutor
from audit.pipeline.located import LocatedPiece
from audit.report import statistics
from audit.report.epoch import sampled_runs
from audit.report.schema.scan import FileFigures, SplitFigures
from audit.rules import rows as row_rules
from audit.rules.registry import ROW_RULES
from audit.scanning.judge import LISTED_FOR_A_RULE, Offender, Summary
from audit.scanning.judge_parts import PartTask, PieceFigures, judge_part, judged_together

_MOST_CHARTED_FILES = 2000
_MOST_OFFENDERS = 500
_TRAINING = "train"


class Tally:
    def __init__(self, pieces: list[LocatedPiece], bounds: Bounds) -> None:
        self._pieces, self._bounds = pieces, bounds
        self.parts = 0
        self.total = Summary()
        self.splits: defaultdict[str, Summary] = defaultdict(Summary)
        self.files: list[FileFigures] = []
        self.rows_to_cut = [0] * len(pieces)
        # The budget is for the training split, if there are several and one is so named. None stands for all.
        splits = {piece.planned.piece.file.split for piece in pieces}
        self.costed_split = _TRAINING if splits > {_TRAINING} else None

    def judge(self, executor: PieceExecutor, folder: str) -> None:
        """The table of examples is written to `folder`."""
        with with_matches(self._pieces) as matched:
            results = executor.map(judge_part, self._tasks(matched, folder))
            figures = chain.from_iterable(starmap(self._add_part, results))
            for _, own in groupby(figures, lambda own: self._pieces[own.piece].planned.piece.file.name):
                self._add_file(own)
        for summary in self.splits.values():
            self.total.add(summary)

    def _tasks(self, matched: Iterator[LocatedPiece], folder: str) -> Iterator[PartTask]:
        runs, done = sampled_runs(sum(piece.rows for piece in self._pieces if self._is_costed(piece))), 0
        for part in judged_together(matched):
            number, first = part[0]
            rows = sum(piece.rows for _, piece in part) if self._is_costed(first) else 0
            own_runs = {run.start: range(run.start - done, run.stop - done) for run in runs if rows}
            listed = self.splits[first.planned.piece.file.split].first
            enough = frozenset(rule for rule, offenders in listed.items() if len(offenders) == LISTED_FOR_A_RULE)
            yield PartTask(part, storage.join(folder, f"part-{number:06}.parquet"), enough, own_runs)
            done += rows

    def _is_costed(self, piece: LocatedPiece) -> bool:
        return self.costed_split in (None, piece.planned.piece.file.split)

    def _add_part(self, summary: Summary, figures: list[PieceFigures]) -> list[PieceFigures]:
        self.parts += 1
        self.splits[self._pieces[figures[0].piece].planned.piece.file.split].add(summary)
        for own in figures:
            self.rows_to_cut[own.piece] += own.to_cut
        return figures

    def _add_file(self, figures: Iterator[PieceFigures]) -> None:
        piece, examples, with_errors, too_long, _, lengths = next(figures)
        for own in figures:
            examples += own.examples
            with_errors += own.with_errors
            too_long += own.too_long
            lengths.add(own.lengths)
        planned = self._pieces[piece].planned
        file, is_charted = planned.piece.file, len(self.files) < _MOST_CHARTED_FILES
        counts = self._figures(file.split, examples, with_errors, too_long, lengths, is_charted)
        self.files.append(
            {"file": file.name, "format": format_of(file).describe(file), "shape": planned.layout.shape, **counts}
        )

    def of_split(self, name: str) -> SplitFigures:
        own = self.splits[name]
        counts = own.counts["examples"], own.counts["with_errors"], own.broken[row_rules.too_long.name]
        return self._figures(name, *counts, own.histograms["length"], True)

    def _figures(
        self, split: str, examples: int, with_errors: int, too_long: int, lengths: Histogram, is_charted: bool
    ) -> SplitFigures:
        return {
            "split": split,
            "examples": examples,
            "tokens": sum(map(mul, *lengths.as_lists())),
            "with_errors": with_errors,
            "too_long": too_long,
            "length": statistics.figures(lengths),
            "histogram": statistics.coarse(lengths, self._bounds.max_length) if is_charted else None,
        }

    def offenders(self) -> list[Offender]:
        """The longest rows, then the first rows of each rule in each split in turn, so that none is crowded out."""
        by_rule = [split.first[rule.name] for split in self.splits.values() for rule in ROW_RULES]
        in_turn = filter(None, chain.from_iterable(zip_longest(*filter(None, by_rule))))
        distinct = {(own.piece, own.listed["row"]): own for own in (*self.total.longest, *in_turn)}
        return list(distinct.values())[:_MOST_OFFENDERS]

"""Adds up what judging gave: in total, by split, and as a few figures for each file."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from operator import mul

from audit.core.histogram import Histogram
from audit.formats.registry import format_of
from audit.pipeline.located import LocatedPiece
from audit.report import statistics
from audit.report.schema.scan import FileFigures, PartFigures
from audit.scanning.judge import LISTED_FOR_A_RULE, Summary
from audit.scanning.judge_parts import PieceFigures

_MOST_CHARTED_FILES = 2000


class Tally:
    def __init__(self, pieces: list[LocatedPiece], limit: int | None) -> None:
        self._pieces, self._limit = pieces, limit
        self.parts = 0
        self.total = Summary()
        self.splits: dict[str, Summary] = {}
        self.files: list[FileFigures] = []
        self.rows_to_cut = [0] * len(pieces)

    def add_all(self, parts: Iterator[tuple[Summary, list[PieceFigures]]]) -> None:
        figures = (own for part in parts for own in self._add_part(*part))
        for _, own in groupby(figures, lambda own: self._pieces[own.piece].planned.piece.file.name):
            self._add_file(own)

    def _add_part(self, summary: Summary, figures: list[PieceFigures]) -> list[PieceFigures]:
        self.parts += 1
        self.total.add(summary)
        bare = Summary(summary.counts, summary.broken, first=summary.first)
        bare.histograms.update({name: summary.histograms[name] for name in ("length", "target_length")})
        self.splits.setdefault(self._pieces[figures[0].piece].planned.piece.file.split, Summary()).add(bare)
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
        self.files.append(
            {
                "file": file.name,
                "split": file.split,
                "format": format_of(file).describe(file),
                "shape": planned.layout.shape,
                **self._part(examples, with_errors, too_long, lengths, is_charted),
            }
        )

    def listed_enough(self, split: str) -> frozenset[str]:
        """The rules for which no more rows of this split are needed."""
        first = self.splits[split].first if split in self.splits else {}
        return frozenset(name for name, rows in first.items() if len(rows) == LISTED_FOR_A_RULE)

    def of_split(self, name: str) -> PartFigures:
        own = self.splits[name]
        counts = own.counts["examples"], own.counts["with_errors"], own.broken["too-long"]
        return self._part(*counts, own.histograms["length"], True)

    def _part(self, examples: int, with_errors: int, too_long: int, lengths: Histogram, charted: bool) -> PartFigures:
        return {
            "examples": examples,
            "tokens": sum(map(mul, *lengths.as_lists())),
            "with_errors": with_errors,
            "too_long": too_long,
            "length": statistics.figures(lengths),
            "histogram": statistics.coarse(lengths, self._limit) if charted else None,
        }

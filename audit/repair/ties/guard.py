"""Accounts for every other column of a batch before its rows are cut."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

from audit.core.errors import RowFault
from audit.core.records import EVERY_ITEM, Row
from audit.formats.base import Batch
from audit.measure.base import Measurer
from audit.repair.base import Outcome, Reason, set_aside
from audit.repair.ties.evidence import Evidence, Tie, decoded
from audit.repair.ties.judgements import judging_column
from audit.repair.ties.parallel import parallel_ties
from audit.repair.ties.positions import position_ties
from audit.repair.ties.recordings import placeholders, recording_column
from audit.shapes import cells

_WITNESSES = 40  # rows that need no cut, and help to tell a pattern from chance


class TiedColumn(Exception):
    """Cutting this row of the batch would leave a column wrong."""

    def __init__(self, row: int, tie: Tie) -> None:
        self.row, self.tie = row, tie


class Guard:
    """`sources` has the example's columns of each row that may be cut. The columns in `copied` are not looked at."""

    def __init__(
        self, batch: Batch, measurer: Measurer, sources: dict[int, Row], lengths: Sequence[int], copied: Sequence[str]
    ) -> None:
        self._batch, self._measurer, self._layout = batch, measurer, measurer.layout
        self._sources, self._lengths = sources, lengths
        # A column of which the example holds only a part may annotate that part. A label may be a list of tags.
        whole = {
            name for role, name in self._layout.columns.items() if role not in self._layout.paths and role != "label"
        }
        self._accounted = {*whole, *self._layout.parallel, *copied}

    def judge(self, row: int) -> str | None:
        """The column that seems to judge the last answer of this row."""
        evidence = self._evidence.get(row)
        return judging_column(evidence) if evidence and evidence.turns else None

    def checked(self, row: int, outcome: Outcome) -> Outcome:
        """The outcome of a cut if it keeps the row's meaning; otherwise the row is set aside, or TiedColumn raised."""
        source, evidence = self._sources[row], self._evidence.get(row)
        before = placeholders(source) if self._layout.unused.media else None
        if self._layout.unused.media and any(placeholders(own.row) != before for own in outcome.outputs):
            return set_aside(Reason.never_cut("a cut would part its images or audio from their placeholders"))
        if evidence is None:
            return outcome
        # A recording with a placeholder is a part of the prompt, and only an answer could transcribe it.
        if (column := recording_column(evidence)) and (outcome.answers_lost or not placeholders(source)):
            return set_aside(Reason.never_cut(f"a cut would part its words from the recording in {column}"))
        self.refuse_if_tied(row)
        return outcome

    def refuse_if_tied(self, row: int) -> None:
        evidence = self._evidence.get(row)
        if evidence and self._ties:
            filled = {site for site, value in evidence.values if value not in (None, [], -1)}
            if tie := next((tie for tie in self._ties if tie.site in filled), None):
                raise TiedColumn(row, tie)

    @cached_property
    def _ties(self) -> list[Tie]:
        rows = list(self._evidence.values())
        return list(dict.fromkeys(chain(parallel_ties(rows), position_ties(rows))))

    @cached_property
    def _evidence(self) -> dict[int, Evidence]:
        batch = self._batch
        if self._accounted.issuperset(batch.column_names()):
            return {}
        sound = (row for row in range(batch.size) if row not in self._sources and row not in batch.faults)
        rows = [*self._sources, *islice(sound, _WITNESSES)]
        examples = [cells.unpack_json(values, self._layout) for values in batch.rows(self._layout.names, rows)]
        return {
            row: self._describe(example, decoded(self._others(record, "")), int(self._lengths[row]))
            for row, example, record in zip(rows, examples, batch.records(rows), strict=True)
        }

    def _others(self, values: Row, prefix: str) -> Row:
        return {
            key: self._others(value, f"{prefix}{key}.") if isinstance(value, dict) and prefix.count(".") < 8 else value
            for key, value in values.items()
            if f"{prefix}{key}" not in self._accounted and not self._is_the_text(f"{prefix}{key}")
        }

    def _is_the_text(self, column: str) -> bool:
        """Whether the example holds all of this list of strings, or picks its texts from among them."""
        paths = self._layout.paths
        return any(len(path) == 1 for role, path in paths.items() if self._layout.columns[role] == column)

    def _describe(self, example: Row, others: Row, tokens: int) -> Evidence:
        builder = self._measurer.builder
        joined = [self._layout.columns[role] for role, path in self._layout.paths.items() if EVERY_ITEM in path]
        sizes = [len(example[name]) for name in joined if isinstance(example[name], list)]
        if builder is None:
            return Evidence(others, [], [], tokens, sizes)
        try:
            if self._layout.conversational:
                builder.build(example)  # Only a row that can be built has turns to look at.
            paths = dict.fromkeys(passage.places[0].path for passage in builder.passages(example))
            dialogue = builder.dialogue(example)
        except RowFault:
            return Evidence({}, [], [], tokens, sizes)
        texts: list[Any] = [cells.read(example, path) for path in paths]
        return Evidence(others, texts, dialogue.turns if dialogue else [], tokens, sizes)

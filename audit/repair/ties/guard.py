"""Accounts for every other column of a batch before its rows are cut."""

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
from audit.repair.ties.meanings import is_judgement, is_recording, placeholders
from audit.repair.ties.parallel import parallel_ties
from audit.repair.ties.positions import position_ties
from audit.shapes import cells

_WITNESSES = 40  # rows that need no cut, and help to tell a pattern from chance


class TiedColumn(Exception):
    """Cutting this row of the batch would leave a column wrong."""

    def __init__(self, row: int, tie: Tie) -> None:
        self.row, self.tie = row, tie


class Guard:
    """`rows` are those that may be cut. The columns in `copied` are not looked at."""

    def __init__(
        self, batch: Batch, measurer: Measurer, rows: list[int], lengths: Sequence[int], copied: Sequence[str]
    ) -> None:
        self._batch, self._measurer, self._layout = batch, measurer, measurer.layout
        self.sources, self._lengths = self._examples(rows), lengths
        # A column of which the example holds only a part may annotate that part. A label may be a list of tags.
        columns, paths = self._layout.columns, self._layout.paths
        whole = [name for role, name in columns.items() if role not in paths and role != "label"]
        lists_of_texts = [columns[role] for role, path in paths.items() if len(path) == 1]
        self._accounted = {*whole, *lists_of_texts, *self._layout.parallel, *copied}

    def judge(self, row: int) -> str | None:
        """The column that seems to judge the last answer of this row."""
        evidence = self._evidence.get(row)
        return evidence.column_where(is_judgement) if evidence and evidence.turns else None

    def checked(self, row: int, outcome: Outcome) -> Outcome:
        """The outcome of a cut if it keeps the row's meaning; otherwise the row is set aside, or TiedColumn raised."""
        source, evidence = self.sources[row], self._evidence.get(row)
        before = placeholders(source) if self._layout.unused.media else None
        if self._layout.unused.media and any(placeholders(own.row) != before for own in outcome.outputs):
            return set_aside(Reason.never_cut("a cut would part its images or audio from their placeholders"))
        if evidence is None:
            return outcome
        # A recording with a placeholder is a part of the prompt, and only an answer could transcribe it.
        if (column := evidence.column_where(is_recording)) and (outcome.answers_lost or not placeholders(source)):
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
        aligned = (name for name in self._batch.aligned_columns if name != self._layout.columns.get("label"))
        side_ties = (Tie((name,), "is a file that matches the text line for line") for name in aligned)
        return list(dict.fromkeys(chain(parallel_ties(rows), position_ties(rows), side_ties)))

    @cached_property
    def _evidence(self) -> dict[int, Evidence]:
        batch = self._batch
        if self._accounted.issuperset(batch.column_names()):
            return {}
        sound = (row for row in range(batch.size) if row not in self.sources and row not in batch.faults)
        rows = [*self.sources, *islice(sound, _WITNESSES)]
        return {
            row: self._describe(example, decoded(self._others(record, "")), int(self._lengths[row]))
            for (row, example), record in zip(self._examples(rows).items(), batch.records(rows), strict=True)
        }

    def _examples(self, rows: list[int]) -> dict[int, Row]:
        stored = self._batch.rows(self._layout.names, rows)
        return {row: cells.unpack_json(values, self._layout) for row, values in zip(rows, stored, strict=True)}

    def _others(self, values: Row, prefix: str) -> Row:
        return {
            key: self._others(value, f"{prefix}{key}.") if isinstance(value, dict) and prefix.count(".") < 8 else value
            for key, value in values.items()
            if f"{prefix}{key}" not in self._accounted
        }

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

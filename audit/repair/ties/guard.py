"""Accounts for every other column of a row before it is cut."""

from collections.abc import Sequence
from itertools import chain

from audit.core.quoting import shell_command
from audit.core.records import Row
from audit.formats.base import Batch
from audit.measure.base import Measurer
from audit.media.registry import media_columns
from audit.repair.base import Outcome, Reason, set_aside
from audit.repair.ties.evidence import Evidence, Tie
from audit.repair.ties.meanings import is_judgement, is_recording, placeholders
from audit.repair.ties.others import OtherColumns
from audit.repair.ties.parallel import parallel_ties, proven_parallel
from audit.repair.ties.positions import position_ties, proven_positions
from audit.repair.ties.repeats import repeating, repeats_cut
from audit.shapes.cells import unpack_json


def ties_among(rows: list[Evidence]) -> list[Tie]:
    """What these rows show together. They are in the dataset's order."""
    aligned = (Tie((name,), "is a file that matches the text line for line") for row in rows for name in row.aligned)
    return list(dict.fromkeys(chain(parallel_ties(rows), position_ties(rows), aligned)))


def tie_in(row: Evidence, ties: Sequence[Tie]) -> Tie | None:
    """One of `ties` for which this row has a value, or else one that the row proves alone."""
    known = (tie for tie in ties if tie.site in row.filled)
    return next(chain(known, proven_parallel(row), proven_positions(row)), None)


def copy_flag(tie: Tie) -> str:
    return shell_command(["--copy-column", tie.column])


class Guard:
    """`rows` are those that may be cut. `ties` are the dataset's; for an estimate, None takes those of these rows."""

    def __init__(
        self,
        batch: Batch,
        measurer: Measurer,
        rows: list[int],
        lengths: Sequence[int],
        copied: Sequence[str],
        ties: Sequence[Tie] | None,
    ) -> None:
        self._measurer, self._layout = measurer, measurer.layout
        self._columns = columns = OtherColumns(batch, measurer, copied)
        self.sources, self._records = columns.examples(rows), columns.stored(rows)
        self._evidence = {
            row: columns.evidence(self.sources[row], columns.values(record), int(lengths[row]))
            for row, record in self._records.items()
        }
        self._ties = ties_among(list(self._evidence.values())) if ties is None else ties

    def judge(self, row: int) -> str | None:
        """The column that seems to judge the last answer of this row."""
        evidence = self._evidence.get(row)
        return evidence.column_where(is_judgement) if evidence and evidence.turns else None

    def checked(self, row: int, outcome: Outcome) -> Outcome:
        """The outcome of a cut if it keeps the row's meaning; otherwise the row is set aside."""
        source, evidence = self.sources[row], self._evidence.get(row)
        has_media = self._layout.unused.media or media_columns(self._layout)
        if has_media and any(placeholders(own.row) != placeholders(source) for own in outcome.outputs):
            return set_aside(Reason.never_cut("a cut would part its images or audio from their placeholders"))
        if evidence is None:
            return outcome
        # A recording with a placeholder is a part of the prompt, and only an answer could transcribe it.
        if (column := evidence.column_where(is_recording)) and (outcome.answers_lost or not placeholders(source)):
            return set_aside(Reason.never_cut(f"a cut would part its words from the recording in {column}"))
        if tie := tie_in(evidence, self._ties):
            remedy = f"Raise the limit; or if that column does not depend on the text, add {copy_flag(tie)}."
            return set_aside(Reason(f"its column {tie.column} {tie.why}, which a cut would leave wrong", remedy))
        return outcome

    def with_repeats_cut(self, row: int, outcome: Outcome) -> Outcome:
        """For an outcome whose outputs are patches."""
        builder, source = self._measurer.builder, self.sources[row]
        if builder is None or row not in self._records:
            return outcome
        others = repeating(self._columns.whole_columns(self._records[row]), source)
        names: Row = {}
        for output in outcome.outputs if others else ():
            names |= (repeats := repeats_cut(others, source, source | unpack_json(output.row, self._layout), builder))
            output.row.update(repeats)
        outcome.reason += f"; cut the repeated text in {', '.join(names)} too" if names else ""
        return outcome

"""Adds a row's media to what an asked trainer measures.

The trainer expands them itself, so their tokens are found among its ids. It seldom says why it fails on a row, and
may open a file only when it trains, so the files and the placeholders are checked here.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from audit.core.arrays import Ints, places_of_ids
from audit.core.measurements import Measurements, SequenceIds
from audit.core.quoting import any_of, counted
from audit.core.records import Flag, Row
from audit.formats.base import Batch, RowBatch
from audit.measure.attachments import Attachment, MediaReader
from audit.media.faults import Broken, Remote, Unchecked
from audit.media.placement import ChatMedium, parts_in
from audit.shapes.cells import unpack_json

# Where a model's config names no id for its media, such a token stands for them.
_MEDIA_TOKEN = re.compile(r"<\|?(image|img|video)(_?(pad|context|soft_token|patch))?\|?>", re.IGNORECASE)
_AFTER_EVERY_TURN = 1 << 30


class AskedMediaMeasurer(MediaReader):
    # Beside the media themselves: ms-swift's marks for what is pointed at in them.
    placeholder_pattern = re.compile(r"<(image|video|audio|ref-object|bbox)>|<img>.*?</img>")

    @cached_property
    def control_pattern(self) -> re.Pattern[str]:
        """A mark is no stray control token, though a model may have it as one."""
        marks = any_of([medium.mark for medium in self._placed])
        return re.compile(f"(?!{marks})(?:{super().control_pattern.pattern})")

    @cached_property
    def _token_ids(self) -> list[int]:
        assert self.engine
        names = list(filter(_MEDIA_TOKEN.fullmatch, self.engine.spec.control_tokens))
        return [*self._setup.token_ids.values(), *self.engine.encode(names, False).values.tolist()]

    def measure(self, batch: Batch) -> Measurements:
        rows = [unpack_json(row, self.layout) for row in batch.rows(self.layout.names)]
        attachments = [[*self._listed_in(row), *self._held_in(row)] for row in rows]
        remote = {at for at, own in enumerate(attachments) if any(isinstance(each.fault, Remote) for each in own)}
        withheld = remote if self._setup.use.fetches_urls else set()
        measurements = super().measure(self._withholding(batch, withheld) if withheld else batch)
        self._find_tokens(measurements)
        measurements.columns["media_files"] = np.array(list(map(len, attachments)), np.int64)
        for at, row in enumerate(rows):
            if at in withheld:
                self._note_faults(measurements, at, (each.fault for each in attachments[at]))
            elif measurements.columns["flags"][at] & Flag.REJECTED:
                self._explain_rejection(measurements, at, row, attachments[at])
            else:
                self._check_accepted(measurements, at, row, attachments[at])
        self._note_sightings(measurements)
        return measurements

    def _withholding(self, batch: Batch, withheld: set[int]) -> Batch:
        """With the text alone of these rows, so that the trainer fetches nothing."""
        rows = list(batch.rows([*self.layout.names, *self.layout.unused.media]))
        for at in withheld:
            row = unpack_json(rows[at], self.layout)
            texts = {name: self._text_alone(row[name]) for name in self._may_hold_messages}
            rows[at] = row | texts | dict.fromkeys(self._columns.values())
        shown = RowBatch(rows)
        shown.faults = batch.faults
        return shown

    def _text_alone(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._text_alone(own) for key, own in value.items()}
        if isinstance(value, list):
            return [self._text_alone(own) for own in value if not any(medium.is_part(own) for medium in self._placed)]
        return self.placeholder_pattern.sub("", value) if isinstance(value, str) else value

    def _find_tokens(self, measurements: Measurements) -> None:
        tokens, ends, needs = np.zeros((3, len(measurements.ids)), np.int64)
        for sequence in measurements.sequences:
            ids = sequence.ids
            places = places_of_ids(ids.values, self._token_ids)
            rows, own_ends = ids.rows_of(places), np.zeros_like(ends)
            np.maximum.at(own_ends, rows, places + 1 - ids.offsets[rows])
            tokens, ends = np.maximum(tokens, np.bincount(rows, minlength=len(ids))), np.maximum(ends, own_ends)
            if self._setup.use.shares_the_limit:
                needs = np.maximum(needs, _limits_that_spare(own_ends, sequence))
        measurements.columns |= {"media_tokens": tokens, "media_end": ends, "media_need": needs}

    def _explain_rejection(self, measurements: Measurements, at: int, row: Row, attachments: list[Attachment]) -> None:
        """What could not be checked here is broken after all, since the trainer fails on it."""
        if faults := [each.fault for each in attachments if each.fault]:
            gravest = max(faults, key=lambda fault: isinstance(fault, Broken))
            detail = str(gravest) if isinstance(gravest, Broken | Remote) else f"{gravest}; {measurements.details[at]}"
            measurements.fault({at: detail}, Flag.BROKEN_MEDIA)
        if mismatch := self._mismatch(row, self._placed):
            measurements.fault({at: mismatch}, Flag.MEDIA_MISMATCH)

    def _check_accepted(self, measurements: Measurements, at: int, row: Row, attachments: list[Attachment]) -> None:
        tokens = measurements.columns["media_tokens"][at]
        is_counted = tokens > len(attachments) or (tokens > 0 and self._setup.is_one_token)
        faults = [each.fault for each in attachments if isinstance(each.fault, Broken) or not is_counted]
        if attachments and not is_counted:
            faults.insert(0, Unchecked("the tokens of its media are not among the ids that the trainer gave"))
        if self._holds_other_parts(row):
            faults.insert(0, Unchecked("it holds audio or another kind of part, whose tokens may not be counted"))
        self._note_faults(measurements, at, faults)
        if mismatch := self._mismatch(row, [medium for medium in self._placed if medium in self._columns]):
            measurements.fault_of_media(at, Flag.MEDIA_MISMATCH, mismatch)

    def _mismatch(self, row: Row, media: list[ChatMedium[Any, Any]]) -> str | None:
        for medium in media:
            items = len(medium.items(row.get(self._columns[medium]))) if medium in self._columns else 0
            if items > 1 and self._setup.use.feeds_only_the_first:
                return f"the trainer feeds only the first of {counted(items, medium.noun)}: name each in its message"
            # The two sides of a pair may each repeat the prompt.
            counts = [_placeholders(medium, row.get(name)) for name in self._may_hold_messages]
            most, places = max(counts, default=0), sum(counts)
            is_made_up_for = most < items and (self._setup.use.adds_placeholders or self._repeats(medium, row, items))
            if items != places and not is_made_up_for and not (items == most and self._has_sides):
                return f"{counted(places, 'placeholder')} for {counted(items, medium.noun)}"
        return None

    @property
    def _has_sides(self) -> bool:
        return any("rejected" in role for role in self.layout.columns)

    def _repeats(self, medium: ChatMedium[Any, Any], row: Row, items: int) -> bool:
        """Whether the column only lists what the messages hold."""
        return any(len(medium.held_in(row.get(name))) == items for name in self._may_hold_messages)

    def last_turn_with_media(self, row: Row, column: str) -> int | None:
        turns = row[column] if isinstance(row[column], list) else []
        shown = [at for at, turn in enumerate(turns) if self._text_alone(turn) != turn]
        if not shown and not self._listed_in(row):
            return None
        is_elsewhere = any(
            self._text_alone(row[name]) != row[name] for name in self._may_hold_messages if name != column
        )
        if is_elsewhere or not all(isinstance(turn, dict) for turn in turns):
            return _AFTER_EVERY_TURN
        return shown[-1] if shown else 0

    def describe_media(self, row: Row) -> list[str]:
        row = unpack_json(row, self.layout)
        return [each.describe({}) for each in (*self._listed_in(row), *self._held_in(row))]


def _placeholders(medium: ChatMedium[Any, Any], cell: Any) -> int:
    """Its marks, and its parts that hold nothing themselves."""
    empty = sum(map(medium.is_part, parts_in(cell))) - len(medium.held_in(cell))
    return empty + sum(text.count(medium.mark) for text in _strings_in(cell))


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for own in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(own)


def _limits_that_spare(ends: Ints, sequence: SequenceIds) -> Ints:
    """For each row, the limit from which on its media stay whole, where an exchange shares what room is left.

    A prompt or an answer that takes under half of that room is spared. Otherwise both lose the same share.
    """
    needs = ends.copy()
    if sequence.runs is None:
        return needs
    rows, starts, stops = sequence.runs
    befores = np.where(np.roll(rows, 1) == rows, np.roll(stops, 1), 0)
    befores[:1] = 0
    for at in np.flatnonzero((befores < ends[rows]) & (ends[rows] <= starts)):
        before, prompt, answer = befores[at], starts[at] - befores[at], stops[at] - starts[at]
        room = np.arange(prompt + answer)
        shared = np.where(2 * prompt < room, room - prompt, room * answer // (prompt + answer))
        for_the_prompt = room - np.where(2 * answer < room, answer, shared)
        needs[rows[at]] = before + room[for_the_prompt < ends[rows[at]] - before].max() + 1
    return needs

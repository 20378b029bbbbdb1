"""What measuring a batch gives."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from audit.core.arrays import Ints, Mask, Ragged
from audit.core.media import Sighting
from audit.core.records import Flag

# Integer arrays with one value a row. None of them depends on the length limit, so they can be saved and
# judged again. All rows have flags, length, min_id and max_id; the shape decides on the others:
#   supervised_tokens, answer_start, answer_end   how many tokens have a loss, and the range that they lie in
#   answers_need                                  the least limit at which a trainer that spares answers cuts none
#   answers, longest_answer                       separate supervised runs
#   target_length, target_max_id                  an encoder-decoder's target
#   chosen_length, rejected_length, divergence    preference pairs, and the first token at which they differ
#   span_end                                      the length that a row needs to keep its extracted answer
#   label_width, usual_label_width                of a label that has a value for each class
#   media_files, media_tokens, media_end          a chat's images, their tokens, and where the last of those ends
#   min_label, max_label, class_label, class_key, min_type_id, max_type_id, max_position
Columns: TypeAlias = dict[str, Ints]


class Runs(NamedTuple):
    """Runs of supervised tokens, in order: run `i` is `starts[i]:stops[i]` of row `rows[i]`."""

    rows: Ints
    starts: Ints
    stops: Ints


@dataclass
class SequenceIds:
    """One of an example's sequences, for every row of a batch. A row that lacks it has no ids."""

    name: str
    ids: Ragged
    is_target: bool = False
    runs: Runs | None = None  # None where no token is singled out for the loss
    labels: Ragged | None = None  # where a trainer gave them, since a label need not be its own token

    def supervised_mask(self) -> Mask:
        """For each id of the batch, whether it has a loss."""
        if self.runs is None:
            return np.ones(len(self.ids.values), bool)
        edges = np.zeros(len(self.ids.values) + 1, np.int64)
        np.add.at(edges, self.ids.offsets[self.runs.rows] + self.runs.starts, 1)
        np.add.at(edges, self.ids.offsets[self.runs.rows] + self.runs.stops, -1)
        return edges.cumsum()[:-1] > 0


@dataclass
class Measurements:
    sequences: list[SequenceIds]
    columns: Columns
    details: dict[int, str] = field(default_factory=dict)
    bad_ids: Counter[int] = field(default_factory=Counter)
    sightings: dict[str, Sighting] = field(default_factory=dict)  # the media files that all this rests on, by path
    is_provisional: bool = False  # a library or a processor was missing, so a later run must measure again
    classes: Counter[str] = field(default_factory=Counter)
    label_names: dict[int, str] = field(default_factory=dict)  # by row: the class names in its label, as JSON

    @classmethod
    def of(cls, ids: Ragged, name: str = "text") -> Measurements:
        columns = {"flags": np.zeros(len(ids), np.int64), "length": ids.lengths.copy()}
        columns |= {"min_id": ids.reduce(np.minimum), "max_id": ids.reduce(np.maximum)}
        return cls([SequenceIds(name, ids)], columns)

    @property
    def ids(self) -> Ragged:
        """Those of the first sequence, which every example has."""
        return self.sequences[0].ids

    @property
    def target(self) -> SequenceIds | None:
        return next((sequence for sequence in self.sequences if sequence.is_target), None)

    def add(self, sequence: SequenceIds) -> None:
        """Each sequence goes through the model alone, so a row is as long as its longest."""
        self.sequences.append(sequence)
        ids, columns = sequence.ids, self.columns
        length, max_id = ("target_length", "target_max_id") if sequence.is_target else ("length", "max_id")
        columns[length] = np.maximum(columns.get(length, 0), ids.lengths)
        columns[max_id] = np.maximum(columns.get(max_id, 0), ids.reduce(np.maximum))
        smallest = ids.reduce(np.minimum, empty=2**62)
        # Of a target only a negative id is recorded here, since no table has a row for one.
        counts = smallest < 0 if sequence.is_target else ids.lengths > 0
        columns["min_id"] = np.where(counts, np.minimum(columns["min_id"], smallest), columns["min_id"])
        self.fault(ids.faults)

    def flag(self, rows: int | Ints | Mask, flag: int) -> None:
        self.columns["flags"][rows] |= flag

    def fault(self, faults: dict[int, str], flag: int = Flag.UNREADABLE) -> None:
        for row, detail in faults.items():
            self.flag(row, flag)
            self.details[row] = detail

    def fault_of_media(self, row: int, flag: int, detail: str, is_provisional: bool = False) -> None:
        """Why a row could not be built at all matters more, so that detail stays."""
        if not self.columns["flags"][row] & Flag.UNMEASURED:
            self.fault({row: detail}, flag)
        self.is_provisional |= is_provisional

    def supervise(self, runs: Runs, causal: bool) -> None:
        # Nothing predicts a causal model's first token.
        starts = np.maximum(runs.starts, int(causal))
        real = runs.stops > starts
        self.sequences[0].runs = rows, starts, stops = Runs(runs.rows[real], starts[real], runs.stops[real])
        offsets = np.searchsorted(rows, np.arange(len(self.ids) + 1))
        sizes = Ragged(stops - starts, offsets)
        self.columns |= {
            "supervised_tokens": sizes.reduce(np.add),
            "answer_start": Ragged(starts, offsets).reduce(np.minimum),
            "answer_end": Ragged(stops, offsets).reduce(np.maximum),
            "answers": sizes.lengths,
            "longest_answer": sizes.reduce(np.maximum),
        }

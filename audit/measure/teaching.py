"""What a batch's ids and labels will teach the model, whichever trainer built them."""

import numpy as np

from audit.core.arrays import Mask, Ragged, offsets_of, places_of_ids
from audit.core.measurements import Measurements
from audit.core.records import IGNORED_LABEL, NEVER, Bounds, Flag
from audit.tokenizing.engine import Engine

_FEWEST_SHIFTED = 3  # labels that equal the next id and not their own


def add_first_stop(measurements: Measurements, bounds: Bounds, is_stored: bool) -> None:
    """Where each row's first supervised stop token lies: NEVER if it has none, and 0 if it needs none."""
    ids, runs, columns = measurements.ids, measurements.sequences[0].runs, measurements.columns
    if runs is None or "supervised_tokens" not in columns or not bounds.stop_ids:
        return
    stops, origins = places_of_ids(ids.values, bounds.stop_ids), ids.offsets[runs.rows]
    runs_started = np.searchsorted(origins + runs.starts, stops, "right")
    runs_ended = np.searchsorted(origins + runs.stops, stops, "right")
    supervised = stops[runs_started > runs_ended]
    rows, first = np.unique(ids.rows_of(supervised), return_index=True)
    found = np.full(len(ids), NEVER, np.int64)
    found[rows] = supervised[first] - ids.offsets[rows]
    needs_one = columns["supervised_tokens"] > 0
    if is_stored:
        # A slice of pre-training text need not end. An answer has a masked prompt before it, or a masked stop after it.
        start = columns["answer_start"]
        has_prompt = (start > 1) & (ids.at(start - 1) != ids.at(0))  # Padding on the left is one id throughout.
        needs_one &= has_prompt | np.isin(ids.at(columns["answer_end"]), bounds.stop_ids)
    columns["first_stop"] = found * needs_one


def are_shifted(ids: Ragged, labels: Ragged) -> Mask:
    """The rows in which every label is the id that follows it."""
    if not np.array_equal(ids.offsets, labels.offsets):
        # A row whose lists differ in length has an error already, and is left out here.
        even = ids.lengths == labels.lengths
        offsets = offsets_of(ids.lengths * even)
        ids, labels = (Ragged(lists.values[np.repeat(even, lists.lengths)], offsets) for lists in (ids, labels))
    if np.array_equal(ids.values, labels.values):
        return np.zeros(len(ids), bool)
    counted = labels.values != IGNORED_LABEL
    counted[ids.offsets[1:][ids.lengths > 0] - 1] = False  # The last label's id lies outside the row.
    is_next = labels.values == np.roll(ids.values, -1)
    against = Ragged(counted & ~is_next, ids.offsets).reduce(np.logical_or)
    in_favour = Ragged((counted & (labels.values != ids.values)).astype(np.int32), ids.offsets).reduce(np.add)
    shifted: Mask = (against == 0) & (in_favour >= _FEWEST_SHIFTED)
    return shifted


def compare_sides(measurements: Measurements) -> None:
    """A preference pair teaches nothing before the first token at which its sides differ."""
    chosen, rejected = (sequence.ids for sequence in measurements.sequences)
    divergence = chosen.common_prefix(rejected)
    measurements.flag(divergence == np.maximum(chosen.lengths, rejected.lengths), Flag.SAME_SIDES)
    measurements.columns["divergence"] = divergence
    measurements.columns |= {"chosen_length": chosen.lengths, "rejected_length": rejected.lengths}


def add_largest_label(measurements: Measurements, bounds: Bounds) -> None:
    """For a model that can read tokens which it cannot write."""
    if bounds.output_rows and "max_label" not in measurements.columns:
        ids = measurements.ids
        learned = Ragged(ids.values * measurements.sequences[0].supervised_mask(), ids.offsets)
        measurements.columns["max_label"] = learned.reduce(np.maximum)


def add_untrained_tokens(measurements: Measurements, bounds: Bounds, engine: Engine | None) -> None:
    """One untrained id of each row, or -1."""
    if not bounds.untrained_ids:
        return
    found = np.full(len(measurements.ids), -1, np.int64)
    for sequence in measurements.sequences:
        positions = places_of_ids(sequence.ids.values, bounds.untrained_ids)
        found[sequence.ids.rows_of(positions)] = sequence.ids.values[positions]
    measurements.columns["untrained_id"] = found
    for row in np.flatnonzero(found >= 0).tolist():
        name = engine.token(int(found[row])) if engine else None
        measurements.details.setdefault(row, f"the embedding row of {name or 'the id'} = {found[row]} is all zero")

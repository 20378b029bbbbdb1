"""Measures stored token ids, in NumPy alone."""

import numpy as np

from audit.core.arrays import Ints, Mask, Ragged
from audit.core.measurements import Measurements, Runs, SequenceIds
from audit.core.records import ANSWER_POSITIONS, IGNORED_LABEL, Flag
from audit.formats.base import Batch
from audit.measure.base import Measurer
from audit.measure.teaching import are_shifted
from audit.tokenizing.foreign_ids import in_foreign_marks, unlike_their_text

_ID_ROLES = ("labels", "attention_mask", "token_type_ids", "position_ids", "completion_mask", "assistant_masks")


class StoredMeasurer(Measurer):
    def _measure(self, batch: Batch) -> Measurements:
        roles = self.layout.columns
        stored = self.id_lists(batch, roles["input_ids"])
        ids = Ragged(np.abs(stored.values), stored.offsets) if self.layout.stream.is_signed else stored
        measurements = Measurements.of(ids)
        measurements.fault(stored.faults)
        measurements.flag(self._without_own_tokens(ids), Flag.EMPTY)

        beside = self._companions(batch, measurements)
        self._add_labels(measurements, stored, beside)
        if "token_type_ids" in beside:
            measurements.columns["min_type_id"] = beside["token_type_ids"].reduce(np.minimum)
            measurements.columns["max_type_id"] = beside["token_type_ids"].reduce(np.maximum)
        if "position_ids" in beside:
            measurements.columns["max_position"] = beside["position_ids"].reduce(np.maximum)
        if "decoder_input_ids" in roles:
            measurements.add(SequenceIds("target", self.id_lists(batch, roles["decoder_input_ids"]), is_target=True))
        if "start_positions" in roles and "end_positions" in roles:
            self._add_answer_positions(batch, measurements)
        self._flag_double_bos(measurements, padded=True)
        if self.engine and "text" in roles:
            measurements.flag(unlike_their_text(self.engine, ids, batch.values(roles["text"])), Flag.FOREIGN_IDS)
        elif self.engine:
            measurements.flag(in_foreign_marks(self.engine, ids, self.layout.stream), Flag.FOREIGN_IDS)
        return measurements

    def _companions(self, batch: Batch, measurements: Measurements) -> dict[str, Ragged]:
        """The lists beside the ids, by role. A row where one has another length is flagged."""
        roles, ids = self.layout.columns, measurements.ids
        beside = {role: self.id_lists(batch, roles[role]) for role in (*_ID_ROLES, "target_ids") if role in roles}
        for role, lists in beside.items():
            # Masks and weights may be floats. They are only checked for length.
            if role in ("labels", "target_ids", "token_type_ids"):
                measurements.fault(lists.faults)
            elif lists.faults:
                beside[role] = _as_mask(self.cells(batch, roles[role]))
        known = {roles[role]: lists.lengths for role, lists in beside.items()}
        for column in self.layout.parallel:
            lengths = known[column] if column in known else _lengths(self.cells(batch, column))
            for row in np.flatnonzero(lengths != ids.lengths).tolist():
                detail = f"{column} has {lengths[row]:,} values for {ids.lengths[row]:,} ids"
                measurements.fault({row: detail}, Flag.RAGGED)
        return beside

    def _add_answer_positions(self, batch: Batch, measurements: Measurements) -> None:
        """The loss clamps a position into the row, so a wrong one is learnt or ignored without a word."""
        starts, ends = (batch.values(self.layout.columns[role]) for role in ANSWER_POSITIONS)
        stops = np.zeros(batch.size, np.int64)
        for row, (start, end, size) in enumerate(zip(starts, ends, measurements.ids.lengths.tolist(), strict=True)):
            if _is_position(start) and _is_position(end) and 0 <= int(start) <= int(end) < size:
                stops[row] = int(end) + 1
            else:
                detail = f"the answer runs from position {start} to {end}, in {size:,} ids"
                measurements.fault({row: detail}, Flag.MISPLACED_SPAN)
        measurements.columns["span_end"] = stops

    def _without_own_tokens(self, ids: Ragged) -> Mask:
        frame = [token for side in self.engine.frame for token in side] if self.engine else []
        if self.layout.stream.terminator is not None:
            frame = [self.layout.stream.terminator]
        only_frame = ids.lengths == len(frame)
        for position, token in enumerate(frame):
            only_frame &= ids.at(position) == token
        result: Mask = only_frame | (ids.lengths == 0)
        return result

    def _add_labels(self, measurements: Measurements, stored: Ragged, beside: dict[str, Ragged]) -> None:
        masks = [beside[role] for role in ("completion_mask", "assistant_masks") if role in beside]
        shifts = self.bounds.causal
        if (labels := beside.get("labels", beside.get("target_ids"))) is not None:
            learned = labels.values != IGNORED_LABEL
            real = Ragged(labels.values * learned, labels.offsets)
            measurements.columns |= {"min_label": real.reduce(np.minimum), "max_label": real.reduce(np.maximum)}
            if "target_ids" in beside:
                measurements.columns["target_length"] = labels.lengths
                measurements.columns["supervised_tokens"] = Ragged(learned * 1, labels.offsets).reduce(np.add)
                return
            shifts = shifts and not self.bounds.labels_are_classes
            if shifts:
                measurements.flag(are_shifted(stored, labels), Flag.SHIFTED_LABELS)
            runs = runs_of(learned, labels)
        elif masks:
            learned = masks[0].values != 0
            if len(masks) > 1 and np.array_equal(masks[0].offsets, masks[1].offsets):
                learned &= masks[1].values != 0
            runs = runs_of(learned, masks[0])
        elif self.layout.stream.is_signed:
            runs = runs_of(stored.values >= 0, stored)
        else:
            return
        # A row may have more labels than ids. Those must not reach into the next row.
        measurements.supervise(runs._replace(stops=np.minimum(runs.stops, stored.lengths[runs.rows])), shifts)


def _as_mask(cells: list[object]) -> Ragged:
    return Ragged.of([np.array(list(map(bool, own)) if isinstance(own, list) else [], np.int64) for own in cells])


def _lengths(cells: list[object]) -> Ints:
    return np.array([len(own) if isinstance(own, list) else 0 for own in cells], np.int64)


def _is_position(value: object) -> bool:
    return type(value) is int or (isinstance(value, float) and value.is_integer())


def runs_of(mask: Mask, lists: Ragged) -> Runs:
    """The runs of True in `mask`, which has a value for each one of `lists`."""
    is_edge = np.zeros(len(mask) + 1, bool)
    np.not_equal(mask[1:], mask[:-1], out=is_edge[1:-1])
    is_edge[lists.offsets] = True
    edges = np.flatnonzero(is_edge)
    starts, stops = edges[:-1][mask[edges[:-1]]], edges[1:][mask[edges[:-1]]]
    rows = lists.rows_of(starts)
    return Runs(rows, starts - lists.offsets[rows], stops - lists.offsets[rows])

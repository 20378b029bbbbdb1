"""Writes the labels that `--remap-labels` asks for, whether or not a row is also cut."""

from __future__ import annotations

from collections.abc import Sequence

from audit.core.quoting import shortened
from audit.core.records import Layout
from audit.formats.base import Batch
from audit.measure.labels import remapped
from audit.repair.base import Outcome, Output, RowVerdict
from audit.shapes.cells import pack_json, unpack_json


def with_new_labels(
    outcomes: dict[int, Outcome], batch: Batch, layout: Layout, lengths: Sequence[int]
) -> dict[int, Outcome]:
    """Every row was measured with its new label, so one that has no outcome yet is sound."""
    column, names = layout.columns["label"], dict(layout.labelling.renamed)
    outcomes = dict(outcomes)
    for row, stored in enumerate(batch.rows([column])):
        old = unpack_json(stored, layout)[column]
        items = old if isinstance(old, list) else [old]
        changes = dict.fromkeys(str(item) for item in items if remapped(item, names) is not item)
        if not changes:
            continue
        sound = Output({}, RowVerdict(lengths[row], 0), [])
        outcome = outcomes.setdefault(row, Outcome("relabelled", "", [sound]))
        for output in outcome.outputs:
            label = unpack_json(stored | output.row, layout)[column]
            output.row.update(pack_json({column: remapped(label, names)}, layout))
        if outcome.outputs:
            words = ", ".join(f"{shortened(item, 40)!r} to {names[item]!r}" for item in changes)
            outcome.reason = "; ".join(filter(None, [outcome.reason, f"changed the label {words}"]))
    return dict(sorted(outcomes.items()))

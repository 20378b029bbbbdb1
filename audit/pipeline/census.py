"""What the classes of the whole dataset decide, which no single piece can know."""

from __future__ import annotations

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace

from audit.core.records import UNANSWERABLE, Bounds, Layout
from audit.measure.labels import is_name
from audit.pipeline.measure import MOST_COUNTED
from audit.plan.context import PlannedPiece
from audit.shapes.registry import shape_of


@dataclass
class Census:
    classes: Counter[str] = field(default_factory=Counter)
    _for_the_head: Counter[str] = field(default_factory=Counter)
    _with_unanswerable: set[str] = field(default_factory=set)  # splits

    def add(self, planned: PlannedPiece, counts: dict[str, int]) -> None:
        if len(self.classes) > MOST_COUNTED:  # So many labels are no classes.
            counts = {name: rows for name, rows in counts.items() if name in self.classes}
        self.classes.update(counts)
        if indexes_a_head(planned.layout):
            self._for_the_head.update({name: rows for name, rows in counts.items() if is_name(name)})
        elif UNANSWERABLE in counts:
            self._with_unanswerable.add(planned.piece.file.split)

    def head_classes(self, bounds: Bounds) -> tuple[str, ...]:
        """Where there are more names than the head has rows, the commonest that fit. One output is regression."""
        head, names = bounds.num_labels or 0, self._for_the_head
        if not 1 < head < len(names):
            return ()
        return tuple(sorted(names, key=lambda name: (-names[name], name))[:head])

    def told_of_unanswerable(self, planned: PlannedPiece) -> PlannedPiece:
        if planned.piece.file.split not in self._with_unanswerable:
            return planned
        return with_layout(
            planned, replace(planned.layout, labelling=planned.layout.labelling._replace(has_unanswerable=True))
        )


def told_of_head(planned: PlannedPiece, classes: tuple[str, ...]) -> PlannedPiece:
    if not indexes_a_head(planned.layout):
        return planned
    return with_layout(
        planned, replace(planned.layout, labelling=planned.layout.labelling._replace(head_classes=classes))
    )


def indexes_a_head(layout: Layout) -> bool:
    return "label" in layout.columns and shape_of(layout).label_is_class


def with_layout(planned: PlannedPiece, layout: Layout) -> PlannedPiece:
    """Work that was saved under the old layout does not serve the new one."""
    key = hashlib.sha256(ascii((planned.key, layout)).encode()).hexdigest()[:32]
    return planned._replace(layout=layout, key=key)

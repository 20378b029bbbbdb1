"""What the classes of the whole dataset decide, which no single piece can know."""

from collections import Counter
from dataclasses import dataclass, field, replace

from audit.core.code_digest import digest_of
from audit.core.records import UNANSWERABLE, Bounds
from audit.measure.labels import is_name
from audit.pipeline.located import LocatedPiece
from audit.pipeline.measure import MOST_COUNTED
from audit.plan.context import PlannedPiece
from audit.plan.layouts import indexes_a_head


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

    def head_classes(self, bounds: Bounds) -> frozenset[str]:
        """Where there are more names than the head has rows, the commonest that fit. One output is regression."""
        head, names = bounds.num_labels or 0, self._for_the_head
        if not 1 < head < len(names):
            return frozenset()
        return frozenset(sorted(names, key=lambda name: (-names[name], name))[:head])

    def tell(self, pieces: list[LocatedPiece], bounds: Bounds) -> list[LocatedPiece]:
        """The pieces with what they could not know alone. Their keys change too, so no saved repair goes stale."""
        head = self.head_classes(bounds)
        head_digest = digest_of(sorted(head))
        told = []
        for piece in pieces:
            planned, layout = piece.planned, piece.planned.layout
            if head and indexes_a_head(layout):
                piece = piece._replace(planned=planned._replace(key=planned.key + head_digest), head=head)
            elif planned.piece.file.split in self._with_unanswerable:
                layout = replace(layout, labelling=layout.labelling._replace(has_unanswerable=True))
                piece = piece._replace(planned=planned._replace(layout=layout, key=planned.key + "unanswerable"))
            told.append(piece)
        return told

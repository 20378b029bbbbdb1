"""How much a fix may set aside before it stops. A scan's advice goes by the same tests."""

from __future__ import annotations

from collections.abc import Mapping

from audit.measure.labels import class_key

# Below these, a loss is a few stray rows, whatever its share.
_FEWEST_FOR_MOST = 8
_FEWEST_FOR_A_CLASS = 3


def is_most(lost: int, rows: int) -> bool:
    return lost >= _FEWEST_FOR_MOST and 2 * lost > rows


def counts_from_one(rows_by_class: Mapping[int, int], head: int | None) -> bool:
    return bool(head) and rows_by_class.keys() == {class_key(label) for label in range(1, (head or 0) + 1)}


def classes_to_keep(rows_by_class: Mapping[int, int], head: int | None) -> set[int]:
    """The keys of the classes that a fix will not lose whole."""
    if head == 1 or len(rows_by_class) < 2:  # One output is regression.
        return set()
    fewest = 1 if counts_from_one(rows_by_class, head) else _FEWEST_FOR_A_CLASS
    return {key for key, rows in rows_by_class.items() if rows >= fewest}

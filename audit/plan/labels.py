"""Makes a fix measure every row with the label that `--remap-labels` gives it."""

from dataclasses import replace

from audit.core.errors import AuditError
from audit.core.records import Layout
from audit.core.settings import FixSettings
from audit.formats.registry import format_of
from audit.plan.layouts import LaidOut
from audit.shapes.registry import shape_of


def indexes_a_head(layout: Layout) -> bool:
    return "label" in layout.columns and shape_of(layout).label_is_class


def with_remapped_labels(laid_out: list[LaidOut], repair: FixSettings) -> list[LaidOut]:
    if not repair.remap_labels:
        return laid_out
    pairs = _pairs(repair.remap_labels)
    labelled = [found.file for found, layout in laid_out if _has_classes(layout)]
    if not labelled:
        raise AuditError("--remap-labels needs class labels, and there are none. Name them with --column label=NAME.")
    if repair.emit == "ids":
        raise AuditError("--remap-labels does not go with --emit ids. Remap first, then fix that output.")
    if fixed := next((file for file in labelled if not format_of(file).capacity.rewrites_labels), None):
        raise AuditError(f"The labels of {fixed.name} cannot be rewritten. Convert it first, with --format jsonl.")
    return [LaidOut(found, _renaming(layout, pairs)) for found, layout in laid_out]


def _renaming(layout: Layout, pairs: tuple[tuple[str, str], ...]) -> Layout:
    return replace(layout, labelling=layout.labelling._replace(renamed=pairs)) if _has_classes(layout) else layout


def _has_classes(layout: Layout) -> bool:
    """A multi-hot list names its classes by their places."""
    return indexes_a_head(layout) and not layout.labelling.width


def _pairs(given: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    names: dict[str, str] = {}
    for pair in given:
        old, _, new = pair.rpartition("=")
        if not (old and new):
            raise AuditError(f"--remap-labels takes OLD=NEW, as in 4=3 or Good=good; not {pair!r}.")
        if names.setdefault(old, new) != new:
            raise AuditError(f"--remap-labels gives {old!r} two new labels. Leave out one.")
    return tuple((old, new) for old, new in names.items() if old != new)

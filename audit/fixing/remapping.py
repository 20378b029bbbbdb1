"""Makes a fix measure every row with the label that `--remap-labels` gives it."""

from __future__ import annotations

from dataclasses import replace

from audit.core.errors import AuditError
from audit.core.records import Layout
from audit.core.settings import FixSettings
from audit.formats.registry import format_of
from audit.pipeline.census import indexes_a_head, with_layout
from audit.plan.plan import Plan


def with_remapped_labels(plan: Plan, settings: FixSettings) -> Plan:
    if not settings.remap_labels:
        return plan
    pairs = _pairs(settings.remap_labels)
    labelled = [file for file, layout in plan.files if _has_classes(layout)]
    if not labelled:
        raise AuditError("--remap-labels needs class labels, and there are none. Name them with --column label=NAME.")
    if settings.emit == "ids":
        raise AuditError("--remap-labels does not go with --emit ids. Remap first, then fix that output.")
    if fixed := next((file for file in labelled if not format_of(file).capacity.rewrites_labels), None):
        raise AuditError(f"The labels of {fixed.name} cannot be rewritten. Convert it first, with --format jsonl.")
    pieces = [
        with_layout(own, replace(own.layout, labelling=own.layout.labelling._replace(renamed=pairs)))
        if _has_classes(own.layout)
        else own
        for own in plan.pieces
    ]
    return replace(plan, pieces=pieces)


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

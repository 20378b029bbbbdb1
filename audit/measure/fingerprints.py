"""A number for each example that is equal where the model is fed the same, and one for its label."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from audit.core.arrays import ID_TYPE, Ints, Ragged
from audit.core.measurements import Measurements
from audit.core.records import IGNORED_LABEL, Flag
from audit.formats.base import Batch
from audit.measure.base import Measurer
from audit.measure.labels import remapped
from audit.media.registry import media_columns, media_held_in

_LABEL_ROLES = ("label", "score", "reward", "spans")
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying loses nothing


def add_fingerprints(batch: Batch, measurements: Measurements, measurer: Measurer) -> None:
    """Adds `example_key` and `label_key`, which are 0 where a row has no example or no label."""
    layout, roles, columns = measurer.layout, measurer.layout.columns, measurements.columns
    stretch = [roles["offset"]] if "offset" in roles else []  # Rows may name different parts of one file.
    media = dict.fromkeys([*layout.unused.media, *media_columns(layout), *stretch])
    parts = [_of_ids(measurer.id_lists(batch, roles["target_ids"]))] if "target_ids" in roles else []
    parts += [_of_ids(sequence.ids) for sequence in measurements.sequences]
    for column in media:  # Added, so that a row's key is the same in a file that lacks a column which it leaves empty.
        parts[0] += _of_values(batch.values(column))
    if np.any(columns.get("media_files", 0)):  # Two images of one size have the same ids.
        rows = batch.rows(layout.names)
        parts[0] ^= _of_values([own for cell in row.values() for own in media_held_in(cell)] or None for row in rows)
    columns["example_key"] = _combined(parts) * (columns["flags"] & (Flag.UNMEASURED | Flag.EMPTY) == 0)
    label_roles = (*_LABEL_ROLES, "labels") if measurer.bounds.labels_are_classes else _LABEL_ROLES
    if label := next((roles[role] for role in label_roles if role in roles), None):
        # Test sets mark a hidden label by -1.
        values, names = batch.values(label), dict(layout.labelling.renamed)
        if names:  # Two that --remap-labels makes one are no longer in conflict.
            values = [remapped(own, names) for own in measurer.cells(batch, label)]
        labels = (None if own in (-1, "-1", IGNORED_LABEL) else own for own in values)
        columns["label_key"] = _of_values(labels).view(np.int64)


def _of_ids(ids: Ragged) -> Ints:
    """The same for equal ids, whatever type stores them. A row with none gives 0."""
    data = np.ascontiguousarray(ids.values, ID_TYPE).data
    edges = ids.offsets.tolist()
    hashes = np.array([xxh3_64_intdigest(data[start:stop]) for start, stop in pairwise(edges)], np.uint64)
    return hashes * (ids.lengths > 0)


def _of_values(values: Iterable[Any]) -> Ints:
    """A missing value gives 0. A number and its spelling give the same, as a CSV file knows no other."""
    spelt = (value if isinstance(value, bytes) else str(value).encode(errors="replace") for value in values)
    return np.array([0 if text in (b"None", b"") else xxh3_64_intdigest(text) for text in spelt], np.uint64)


def _combined(parts: list[Ints]) -> Ints:
    """Order matters, and parts that are 0 at the end do not, so a row's key is the same in any batch."""
    key = np.zeros(len(parts[0]), np.uint64)
    for part in reversed(parts):
        key = (key ^ (key >> np.uint64(29))) * _MIXER + part
    return key.view(np.int64)

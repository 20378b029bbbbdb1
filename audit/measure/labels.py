"""Measures a `label` column: class numbers, names, lists of either, a value for each class, or scores."""

import json
import math
import re
import zlib
from collections import Counter
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from audit.core.errors import Refusal
from audit.core.measurements import Measurements
from audit.core.quoting import shortened
from audit.core.records import IGNORED_LABEL, MISSING_LABEL, Flag, Labelling

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_WHOLE_NUMBER = re.compile(r"\s*[-+]?\d{1,18}\s*")


def measure_labels(labels: list[Any], measurements: Measurements, labelling: Labelling, is_class: bool) -> None:
    if names := dict(labelling.renamed):
        labels = [remapped(label, names) for label in labels]
    measurements.columns["class_key"] = np.fromiter(map(class_key, labels), np.int64, len(labels))
    if labelling.are_verdicts:
        _measure_verdicts(labels, measurements, labelling.are_untyped)
        return
    measurements.classes.update(_class_counts(labels, labelling))
    if not is_class:
        return
    if labelling.are_classes_of_rows:
        measurements.fault(_unusable_classes(labels, labelling), Flag.UNUSABLE_LABEL)
    measurements.columns["class_label"] = np.fromiter(map(_class_label, labels), np.int64, len(labels))
    if labelling.width:
        measurements.columns["label_width"] = np.array([len(_items(label)) for label in labels], np.int64)
        measurements.columns["usual_label_width"] = np.full(len(labels), labelling.width)
    if not {float, list}.isdisjoint(map(type, labels)):
        for row, label in enumerate(labels):
            if odd := [item for item in _items(label) if isinstance(item, float) and not math.isfinite(item)]:
                measurements.fault({row: f"the label is {odd[0]}, which makes the loss NaN"}, Flag.BAD_LABEL)
    if any(map(is_name, measurements.classes)):
        measurements.label_names = {row: own for row, label in enumerate(labels) if (own := _names_in(label))}


def _as_loaded(cell: Any) -> Any:
    """What `load_dataset` makes of a CSV cell."""
    if not isinstance(cell, str):
        return cell
    if _NUMBER.fullmatch(cell):
        return int(cell) if _WHOLE_NUMBER.fullmatch(cell) else float(cell)
    return {"true": True, "false": False, "": None}.get(cell.lower(), cell)


def _measure_verdicts(labels: list[Any], measurements: Measurements, are_untyped: bool) -> None:
    """TRL takes any number but 0 for true, and raises on anything else."""
    faults = {}
    for row, label in enumerate(map(_as_loaded, labels) if are_untyped else labels):
        if label in (True, False):
            measurements.classes[str(bool(label))] += 1
        else:
            what = {str: "text", int: "a number other than 0 and 1", float: "a number other than 0 and 1"}
            faults[row] = f"the label is {what.get(type(label), 'no single value')}, where KTO needs true or false"
    measurements.fault(faults, Flag.UNUSABLE_LABEL)


def _unusable_classes(labels: list[Any], labelling: Labelling) -> dict[int, str]:
    """transformers picks the loss from the labels' type. Names are left alone, since a script must number them."""
    kinds = set(map(type, labels))
    if kinds.isdisjoint((float, list)) and not (labelling.width or (labelling.are_untyped and labelling.head)):
        return {}
    if any(is_name(item) for label in labels for item in _items(label)):
        return {}
    loaded = map(_as_loaded, labels) if labelling.are_untyped else labels
    return {row: why for row, label in enumerate(loaded) if (why := _why_unusable(label, labelling))}


def _why_unusable(label: Any, labelling: Labelling) -> str | None:
    has_classes = (labelling.head or 0) > 1  # One output is regression.
    if isinstance(label, int | float) and (labelling.width or 0) > 1:
        return "the label is one number, where a float for each class is needed, as in [0.0, 1.0, 1.0]"
    if isinstance(label, float) and has_classes:
        return f"the label is a float, and a head of {labelling.head:,} needs a whole number: 1, not 1.0"
    if not isinstance(label, list) or any(isinstance(item, str) for item in label):
        return None
    are_whole = labelling.are_index_lists and not any(isinstance(item, float) for item in label)
    if labelling.width is None:
        is_unusable = are_whole or len(label) != 1
    else:  # `label-out-of-range` judges the width.
        is_unusable = are_whole and (has_classes or any(item not in (0, 1) for item in label))
    return "the label is a list, but not of one float for each class, as in [0.0, 1.0, 1.0]" if is_unusable else None


def beyond_the_head(label_names: str, head: frozenset[str]) -> str | None:
    """What is wrong with a row's saved `label_names`, once it is known which names get a row of the head."""
    for name in json.loads(label_names):
        if name not in head:
            return f"the head's {len(head):,} rows go to commoner names than {shortened(name, 60)!r}"
    return None


def remapped(label: Any, names: dict[str, str]) -> Any:
    """A label keeps its type, since its column may have only one."""
    if isinstance(label, list):
        return [remapped(item, names) for item in label]
    if type(label) not in (int, str) or (new := names.get(str(label))) is None:
        return label
    if isinstance(label, str):
        return new
    if not re.fullmatch(r"-?\d{1,18}", new):
        raise Refusal(f"--remap-labels {label}={new}: the labels are stored as numbers. Give a whole number.")
    return int(new)


def is_name(label: object) -> bool:
    """A CSV file holds its numbers as text too."""
    return isinstance(label, str) and bool(label) and not _NUMBER.fullmatch(label)


def _items(label: Any) -> list[Any]:
    return label if isinstance(label, list) else [label]


def _class_counts(labels: list[Any], labelling: Labelling) -> Counter[str]:
    if labelling.width:  # A value for each class: 1 says that it applies.
        return Counter(str(at) for label in labels for at, value in enumerate(_items(label)) if value == 1)
    items = chain.from_iterable(map(_items, labels))
    counts = Counter(item for item in items if isinstance(item, int | str) and item != IGNORED_LABEL)
    named: Counter[str] = Counter()
    for label, count in counts.items():
        if not isinstance(label, str) or is_name(label) or label.strip().removeprefix("-").isdecimal():
            named[str(label)] += count
    return named


def _names_in(label: Any) -> str | None:
    if isinstance(label, str):
        return _as_json((label,))
    return _as_json(tuple(dict.fromkeys(item for item in _items(label) if isinstance(item, str))))


@lru_cache(maxsize=1 << 12)
def _as_json(texts: tuple[str, ...]) -> str | None:
    names = list(filter(is_name, texts))
    return json.dumps(names) if names else None


def class_key(label: Any) -> int:
    """A number that rows of one class share. It is 0 for what is no class: a score, a list, or a missing label."""
    if type(label) is int:
        return label + 1 if 0 <= label < 2**32 else 0
    if type(label) is bool or (type(label) is str and label and (label[0] != "-" or is_name(label))):
        return 2**33 + zlib.crc32(str(label).encode(errors="replace"))
    return 0


def _class_label(value: Any) -> int:
    """Names and scores index no table, and count as ignored. Of a list of classes, the furthest out stands for it."""
    if isinstance(value, list):
        classes = [item for item in value if type(item) is int and item != IGNORED_LABEL] or [IGNORED_LABEL]
        value = min(classes) if min(classes) < 0 else max(classes)
    if isinstance(value, str) and value.strip().removeprefix("-").isdecimal() and len(value) < 19:
        value = int(value)
    if value is None or value == "":
        return MISSING_LABEL
    return max(-(2**62), min(value, 2**62)) if type(value) is int else IGNORED_LABEL

"""Finds the copies, overlap and conflicts that repairs themselves make, as when two rows differ only in what is cut."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints, number_array, offsets_of, to_numpy
from audit.core.measurements import Columns
from audit.core.records import Bounds, Layout
from audit.formats.base import Batch, RowBatch
from audit.measure.base import Measurer
from audit.measure.fingerprints import add_fingerprints
from audit.pipeline.copies import matches_among
from audit.pipeline.located import LocatedPiece
from audit.pipeline.parts import read_part
from audit.repair.base import Outcome, Reason, set_aside
from audit.repair.turn_rows import all_media_columns
from audit.rules.base import DATASET_RULES
from audit.rules.dataset import duplicate_example

KEYS = ".keys.arrow"
_COLUMNS = ("row", "number", "key", "label")
_TOKENS_AT_ONCE = 1 << 20

Unwanted = dict[int, dict[int, str]]  # by a piece's row, and by the number of its output: the rule that it breaks


def rules_on_copies(bounds: Bounds) -> set[str]:
    return {rule.name for rule in DATASET_RULES}.intersection(bounds.dropped_rules)


def keys_table(
    batch: Batch, outcomes: Mapping[int, Outcome], first: int, stored: Layout, written: Measurer
) -> pa.RecordBatch:
    """A line for each new row, and one with the key 0 for each row set aside. `first` counts within the piece."""
    lines: list[tuple[int, ...]] = [(first + row, 0, 0, 0) for row, outcome in outcomes.items() if not outcome.outputs]
    changed = [row for row, outcome in outcomes.items() if outcome.outputs and outcome.action != "relabelled"]
    sources = dict(zip(changed, batch.rows([*stored.names, *all_media_columns(stored)], changed), strict=True))
    outputs = [(row, number, own) for row in changed for number, own in enumerate(outcomes[row].outputs)]
    label = [stored.columns["label"]] if stored.labelling.renamed else []  # Measuring would rename it a second time.
    size = max(_TOKENS_AT_ONCE // max((own.verdict.length + 1 for _, _, own in outputs), default=1), 1)
    for some in (outputs[at : at + size] for at in range(0, len(outputs), size)):
        rows = RowBatch([sources[row] | own.row | {name: sources[row][name] for name in label} for row, _, own in some])
        measured = written.measure(rows)
        add_fingerprints(rows, measured, written)
        keys, labels = (own.tolist() for own in _keys_and_labels(measured.columns))
        lines += [(first + row, number, *own) for (row, number, _), *own in zip(some, keys, labels, strict=True)]
    columns = np.array(lines, np.int64).reshape(-1, len(_COLUMNS)).T.copy()
    return pa.RecordBatch.from_arrays(list(map(number_array, columns)), list(_COLUMNS))


def _keys_and_labels(columns: Columns) -> Ints:
    return np.stack([keys := columns["example_key"], columns.get("label_key", np.zeros_like(keys))])


def find_unwanted(pieces: Sequence[LocatedPiece], bases: Sequence[str | None], rules: set[str]) -> list[Unwanted]:
    """For each piece. Rows that were not changed are numbered first, so that they stay and the cut ones go."""
    sizes = [own.rows for own in pieces] + [len(_changes(base)[0]) for base in bases]
    starts, splits = offsets_of(sizes), list(dict.fromkeys(split for piece in pieces for split in piece.splits))

    def examples() -> Iterator[Ints]:
        for at, (piece, base) in enumerate(zip(pieces, bases, strict=True)):
            changed, _, *new = _changes(base)
            keys, labels = np.hstack([*(_keys_and_labels(columns) for columns, _ in piece.measurements()), new])
            keys[changed] = 0
            rows = np.append(np.arange(piece.rows), changed)
            places = np.append(starts[at] + np.arange(piece.rows), starts[len(pieces) + at] + np.arange(len(changed)))
            for split in piece.splits:
                own = np.flatnonzero((keys != 0) & (piece.taken[split][rows] > 0 if piece.taken else True))
                yield np.column_stack([keys[own], labels[own], np.full(len(own), splits.index(split)), places[own]])

    found: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for place, rule in matches_among(examples(), sum(sizes), splits):
        if (name := DATASET_RULES[rule].name) in rules:
            part = int(np.searchsorted(starts, place, "right")) - 1
            found[part][place - int(starts[part])] = name
    unwanted = [{row: {0: rule} for row, rule in found[at].items()} for at in range(len(pieces))]
    for own, base, lines in zip(unwanted, bases, map(found.__getitem__, range(len(pieces), len(sizes))), strict=True):
        rows, numbers, *_ = _changes(base if lines else None)
        for line, name in lines.items():
            own.setdefault(int(rows[line]), {})[int(numbers[line])] = name
    return unwanted


def _changes(base: str | None) -> list[Ints]:
    tables = list(read_part(base + KEYS)) if base else []
    return [np.concatenate([np.zeros(0, np.int64), *(to_numpy(own[name]) for own in tables)]) for name in _COLUMNS]


def without_unwanted(outcome: Outcome | None, rules: Mapping[int, str]) -> Outcome:
    """A row with no outcome was to be kept as it is."""
    reason = f"{min(rules.values())} after the cut"
    left = [own for number, own in enumerate(outcome.outputs if outcome else ()) if number not in rules]
    if not (outcome and left):
        is_a_copy = set(rules.values()) == {duplicate_example.name} and not (outcome and outcome.answers_lost)
        return set_aside(Reason(reason, "Raise the limit, or leave out --drop-rule."), is_a_copy)
    return replace(outcome, outputs=left, reason=f"{outcome.reason}; left out {len(rules):,}: {reason}")

"""Finds the rows in which the right text and a wrong one are the same, or become so at some limit."""

import numpy as np

from audit.core.arrays import Ints
from audit.core.measurements import Measurements
from audit.core.records import Flag
from audit.shapes.builder import Example
from audit.tokenizing.engine import Engine


def compare_rivals(
    examples: list[Example], measurements: Measurements, engine: Engine, flag: int, first: int = 0
) -> None:
    """The texts from `first` on are rivals. A row gets `flag` if the right one has the tokens of another.

    `divergence` is the largest limit that makes that so.
    """
    divergence = np.zeros(len(examples), np.int64)
    judged = {row: example.right for row, example in enumerate(examples) if example.right is not None}
    pairs = [row for row in judged if not isinstance(examples[row].texts[0], str)]
    sizes = engine.encode([examples[row].texts[0][0] for row in pairs], False).lengths.tolist()
    shared_sizes = dict(zip(pairs, sizes, strict=True))
    closing, pair_frame = len(engine.frame[1]), len(engine.encode([("", "")])[0]) if pairs else 0
    for row, right in judged.items():
        if measurements.columns["flags"][row] & Flag.UNMEASURED:
            continue
        wanted = measurements.sequences[right].ids[row]
        for index in range(first, len(examples[row].texts)):
            if index == right:
                continue
            rival = measurements.sequences[index].ids[row]
            if np.array_equal(wanted, rival):
                detail = f"{examples[row].names[right]} and {examples[row].names[index]} have the same tokens"
                measurements.fault({row: detail}, flag)
                continue
            limit = common_start(wanted, rival) + closing
            if row in shared_sizes:
                # A tokenizer cuts the longer text of a pair first, so the second keeps at least half of the room.
                shared = shared_sizes[row]
                alike, own = limit - pair_frame - shared, max(len(wanted), len(rival)) - pair_frame - shared
                limit = min(limit, pair_frame + 2 * alike + (shared > own))
            divergence[row] = max(divergence[row], limit)
    measurements.columns["divergence"] = divergence


def common_start(first: Ints, second: Ints) -> int:
    size = min(len(first), len(second))
    differences = np.flatnonzero(first[:size] != second[:size])
    return int(differences[0]) if len(differences) else size

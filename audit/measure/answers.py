"""Finds the tokens of a chat's answers from their characters, with no offsets from the tokenizer."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from audit.core.arrays import Ints, Ragged, offsets_of
from audit.core.measurements import Runs
from audit.core.records import Span
from audit.shapes.builder import Example
from audit.tokenizing.engine import Engine

_CONTEXT_CHARACTERS = 48


def answer_runs(engine: Engine, ids: Ragged, examples: list[Example]) -> Runs:
    """From the characters of each answer to every token that overlaps them."""
    found = [(row, *span) for row, e in enumerate(examples) if row not in ids.faults for span in e.answers or ()]
    rows, first, last = np.array(found, np.int64).reshape(-1, 3).T
    ends = offsets_of(engine.widths(ids.values))
    origins = ends[ids.offsets]
    starts = np.searchsorted(ends, origins[rows] + first, "right") - 1
    stops = np.searchsorted(ends, origins[rows] + last, "right") - 1
    stops += ends[stops] < origins[rows] + last
    starts, stops = (np.minimum(at - ids.offsets[rows], ids.lengths[rows]) for at in (starts, stops))

    sizes = np.fromiter((len(example.texts[0]) for example in examples), np.int64, len(examples))
    exact = (np.diff(origins) == sizes) & engine.spec.byte_level
    for row in dict.fromkeys(rows[~exact[rows]].tolist()):
        own = slice(*np.searchsorted(rows, [row, row + 1]))
        starts[own], stops[own] = _count_to(engine, str(examples[row].texts[0]), examples[row].answers or [], ids[row])
    return Runs(rows, starts, stops)


def _count_to(engine: Engine, text: str, spans: list[Span], ids: Ints) -> tuple[Ints, Ints]:
    """For tokenizers whose tokens do not spell out the text: encodes the stretches between the marks.

    Each stretch is counted with and without a little of the text before it, which cancels whatever the
    tokenizer does at the start of a text, and keeps the work in proportion to the length.
    """
    marks = [0, *(mark for span in spans for mark in span), len(text)]
    leads = [max(0, start - _CONTEXT_CHARACTERS) for start in marks[:-1]]
    stretches = [text[lead:stop] for lead, (_, stop) in zip(leads, pairwise(marks), strict=True)]
    contexts = [text[lead:start] for lead, start in zip(leads, marks, strict=False)]
    longer, shorter = engine.encode(stretches, False), engine.encode(contexts, False)
    counts = (longer.lengths - shorter.lengths).cumsum()
    # Where the last token before a mark merges with what follows, it belongs to the answer.
    merged = shorter.lengths - longer.common_prefix(shorter)
    starts, stops = counts[:-1:2] - merged[1::2], counts[1::2]
    return np.clip(starts, 0, len(ids)), np.clip(stops, 0, len(ids))

"""The encoder of `WordByWord`. Arrow splits and joins, so Python sees each distinct word of a batch only once."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse, pairwise

import numpy as np
import pyarrow.compute as pc
import regex

from audit.core.arrays import Ragged, binary_array, to_numpy
from audit.tokenizing.shortcuts.base import Reference

_JOINS_A_SPACE = regex.compile(
    r"^[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}\p{Cn}]|[\p{GCB=Prepend}\p{Cn}]\Z"
).search
_MOST_WORDS, _MOST_CHARACTERS = 1_000_000, 16_000_000  # remembered at once: about 170 MB
_LONGEST_AVERAGE_WORD = 30  # Text with fewer spaces, such as Chinese, repeats too little.


class KnownWords:
    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._ids: dict[str, bytes] = {}
        self._refused: set[str] = set()
        self._characters = 0

    def encode(self, texts: Sequence[str]) -> list[bytes | None]:
        if len(self._ids) > _MOST_WORDS or self._characters > _MOST_CHARACTERS:
            self._ids, self._refused, self._characters = {}, set(), 0
        served = np.array(list(map(_is_worth_splitting, texts)), bool)
        contents = [text.encode() if is_served else b"" for text, is_served in zip(texts, served, strict=True)]
        rows = pc.ascii_split_whitespace(binary_array(contents, text=True))
        words, row_edges = rows.values.dictionary_encode(), to_numpy(rows.offsets)
        distinct = words.dictionary.to_pylist()
        ids = binary_array(self._ids_of(distinct)).take(words.indices)
        if self._refused and not self._refused.isdisjoint(distinct):
            is_refused = np.array(list(map(self._refused.__contains__, distinct)))
            served &= Ragged(is_refused[to_numpy(words.indices)], row_edges).reduce(np.logical_or) == 0
        _, word_edges, data = ids.buffers()
        spans = pairwise(np.frombuffer(word_edges, np.int64)[row_edges].tolist())
        joined = b"" if data is None else data.to_pybytes()
        return [
            joined[start:stop] if is_served else None for (start, stop), is_served in zip(spans, served, strict=True)
        ]

    def _ids_of(self, distinct: list[str]) -> list[bytes]:
        new = list(filterfalse(self._ids.__contains__, distinct))
        self._ids.update(zip(new, self._reference(new), strict=True))
        self._refused.update(filter(_JOINS_A_SPACE, filterfalse(str.isascii, new)))
        self._characters += sum(map(len, new))
        return list(map(self._ids.__getitem__, distinct))


def _is_worth_splitting(text: str) -> bool:
    # Arrow takes these two for white space, and a normalizer may remove them.
    if "\v" in text or "\f" in text:
        return False
    return len(text) <= _LONGEST_AVERAGE_WORD * (text.count(" ") + text.count("\n") + 1)

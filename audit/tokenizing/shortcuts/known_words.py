"""The encoder of `WordByWord`. Arrow splits and joins, so Python sees each distinct word of a batch only once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import filterfalse, pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc
import regex

from audit.core.arrays import ID_TYPE, Ragged, binary_array, to_numpy
from audit.tokenizing.shortcuts.base import Reference

_JOINS_A_SPACE = regex.compile(
    r"^[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}\p{Cn}]|[\p{GCB=Prepend}\p{Cn}]\Z"
).search
_MOST_WORDS, _MOST_CHARACTERS = 1_000_000, 16_000_000  # remembered at once: about 170 MB
_LONGEST_AVERAGE_WORD = 30  # Text with fewer spaces, such as Chinese, repeats too little.
# A text costs the reference as much as a word does. So new words share a text, parted by a word that is seldom seen.
_SEPARATOR, _WORDS_A_TEXT = "€", 100
_ID_BYTES = np.dtype(ID_TYPE).itemsize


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
        """Each word is looked up only once, since a large dict is slow."""
        found: list[Any] = list(map(self._ids.get, distinct))
        places = [place for place, ids in enumerate(found) if ids is None]
        new = [distinct[place] for place in places]
        refused = set(filter(_JOINS_A_SPACE, filterfalse(str.isascii, new)))
        encoded = self._encode_words(["" if word in refused else word for word in new] if refused else new)
        for place, ids in zip(places, encoded, strict=True):
            found[place] = ids
        self._ids.update(zip(new, encoded, strict=True))
        self._refused |= refused
        self._characters += sum(map(len, new))
        return found

    @cached_property
    def _separator_ids(self) -> bytes:
        return self._reference([_SEPARATOR])[0]

    def _encode_words(self, words: list[str]) -> Sequence[bytes]:
        if len(self._separator_ids) != _ID_BYTES:
            return self._reference(words)
        groups = [words[start : start + _WORDS_A_TEXT] for start in range(0, len(words), _WORDS_A_TEXT)]
        encoded: list[bytes] = []
        for group, ids in zip(groups, self._reference(list(map(f" {_SEPARATOR} ".join, groups))), strict=True):
            parts = ids.split(self._separator_ids)
            # A word may hold the separator's id too, and the bytes of two other ids may spell it between them.
            is_right = len(parts) == len(group) and not any(size % _ID_BYTES for size in set(map(len, parts)))
            encoded += parts if is_right else self._reference(group)
        return encoded


def _is_worth_splitting(text: str) -> bool:
    # Arrow takes these two for white space, and a normalizer may remove them.
    if "\v" in text or "\f" in text:
        return False
    spaces_needed = len(text) / _LONGEST_AVERAGE_WORD - 1
    spaces = text.count(" ")
    return spaces >= spaces_needed or spaces + text.count("\n") >= spaces_needed

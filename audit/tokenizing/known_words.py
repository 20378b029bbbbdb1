"""The encoder of `WordByWord`. Arrow splits and joins, so Python sees each distinct word of a batch only once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from audit.core.arrays import ID_BYTES, binary_array

_JOINS_A_SPACE = regex.compile(r"^[\p{GCB=Extend}\p{GCB=SpacingMark}\p{GCB=ZWJ}\p{Cn}]|[\p{GCB=Prepend}\p{Cn}]\Z")
_MOST_WORDS, _MOST_CHARACTERS = 1_000_000, 16_000_000  # remembered at once: about 170 MB
_LONGEST_AVERAGE_WORD = 30  # Text with fewer spaces, such as Chinese, repeats too little.
# A text costs the reference as much as a word does. So new words share a text, parted by a word that is seldom seen.
_SEPARATOR, _WORDS_A_TEXT = "€", 100


class KnownWords:
    def __init__(self, reference: Callable[[Sequence[str]], Sequence[bytes]]) -> None:
        self._reference = reference
        self._ids: dict[str, bytes] = {}
        self._characters = 0

    def encode(self, texts: Sequence[str]) -> list[bytes | None]:
        if len(self._ids) > _MOST_WORDS or self._characters > _MOST_CHARACTERS:
            self._ids, self._characters = {}, 0
        served = list(map(_is_worth_splitting, texts))
        contents = [text.encode() if is_served else b"" for text, is_served in zip(texts, served, strict=True)]
        rows = pc.ascii_split_whitespace(binary_array(contents, text=True))
        words = rows.values.dictionary_encode()
        ids = pa.ListArray.from_arrays(rows.offsets, self._ids_of(words.dictionary.to_pylist()).take(words.indices))
        joined = pc.binary_join(ids, binary_array([b""])[0]).to_pylist()  # A null word makes its text null.
        return [row if is_served else None for row, is_served in zip(joined, served, strict=True)]

    def _ids_of(self, distinct: list[str]) -> pa.Array:
        """Null for a word that is refused. Each is looked up only once, since a large dict is slow."""
        found: list[Any] = list(map(self._ids.get, distinct))
        valid = np.ones(len(distinct), bool)
        places = []
        for place in [place for place, ids in enumerate(found) if ids is None]:
            if distinct[place].isascii() or not _JOINS_A_SPACE.search(distinct[place]):
                places.append(place)
            else:
                found[place], valid[place] = b"", False
        new = [distinct[place] for place in places]
        for place, word, ids in zip(places, new, self._encode_words(new), strict=True):
            found[place] = self._ids[word] = ids
        self._characters += sum(map(len, new))
        return binary_array(found, valid)

    def _encode_words(self, words: list[str]) -> list[bytes]:
        groups = [words[start : start + _WORDS_A_TEXT] for start in range(0, len(words), _WORDS_A_TEXT)]
        separator, *together = self._reference([_SEPARATOR, *map(f" {_SEPARATOR} ".join, groups)])
        encoded: list[bytes] = []
        for group, ids in zip(groups, together, strict=True):
            parts = ids.split(separator) if len(separator) == ID_BYTES else []
            # A word may hold the separator's id too, and the bytes of two other ids may spell it between them.
            is_right = len(parts) == len(group) and not any(size % ID_BYTES for size in set(map(len, parts)))
            encoded += parts if is_right else self._reference(group)
        return encoded


def _is_worth_splitting(text: str) -> bool:
    # Arrow takes these two for white space, and a normalizer may remove them.
    if "\v" in text or "\f" in text:
        return False
    spaces_needed = len(text) / _LONGEST_AVERAGE_WORD - 1
    spaces = text.count(" ")
    return spaces >= spaces_needed or spaces + text.count("\n") >= spaces_needed

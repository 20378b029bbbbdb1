"""The characters that every engine classes alike, whichever version of Unicode it was built with."""

from __future__ import annotations

import sys
import unicodedata

import numpy as np

_UNSEEN, _UNSETTLED, _SETTLED = 0, 1, 2
# Engines differ on whether these are the s and k of a pattern that ignores case.
_FOLD_TO_ASCII = "\u017f\u212a"


def is_settled(character: str) -> bool:
    """Unchanged since Unicode 3.2; or a later symbol or punctuation mark, which splits as an unknown character does."""
    then, now = unicodedata.ucd_3_2_0.category(character), unicodedata.category(character)
    if now in ("Cn", "Cs") or character in _FOLD_TO_ASCII:
        return False
    if then == "Cn":
        return now[0] in "SP" and not unicodedata.decomposition(character)
    return then == now or {then[0], now[0]} <= {"S", "P"}


class SettledCharacters:
    def __init__(self) -> None:
        self._known = np.zeros(sys.maxunicode + 1, np.uint8)

    def hold(self, text: str) -> bool:
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        codes = codes[codes > 127]
        states = self._known.take(codes)
        for code in set(codes[states == _UNSEEN].tolist()):
            self._known[code] = _SETTLED if is_settled(chr(code)) else _UNSETTLED
        return bool((self._known.take(codes) == _SETTLED).all())

"""Tries a frame against the trainer on texts that a sample would miss, and narrows it to the rows where it holds."""

import math
import re
from collections.abc import Callable
from itertools import compress
from typing import Any

from audit.core.quoting import any_of
from audit.core.records import Json
from audit.tokenizing.blanks import Step
from audit.trainers.frame import Frame, NoFrame
from audit.trainers.inside.watching import LONGEST_WORD, mark_of

_AWKWARD = (
    *(
        "e",
        "7",
        ".",
        "user",
        "assistant",
        "(a).",
        "[a]",
        '{"a": 1}',
        '"A," he said:',
        "-1.5%",
        "*a*!",
        "#\\n\\1 {0} %s?",
    ),
    "\u4e2d\u6587\u3002",
    "\U0001f600",
    "\u0301a\xe9 e\u0301 \ufb01\u2026",
    "It's A  b\n\n\nc\r\n\td \n- e &amp; <\x00\u200b",
)
_PADDING = (" ", "  ", "\n", "\n\n", "\r\n", "\t", "\u3000")
_WHITE_SPACE = tuple(filter(str.isspace, map(chr, range(0x3001))))


def _is_found(text: str, pattern: re.Pattern[str]) -> bool:
    return pattern.search(text) is not None


def _is_among(text: str, words: frozenset[str]) -> bool:
    return len(bare := text.strip()) <= LONGEST_WORD and bare.lower() in words


def _groups_of(words: list[str]) -> list[list[str]]:
    """All, and then the rows and columns of a square. One word may hide another, and so any two are tried apart."""
    side = math.isqrt(len(words)) + 1
    rows = [words[start : start + side] for start in range(0, len(words), side)]
    return [words, *rows, *(words[start::side] for start in range(side))]


class FrameTrials:
    def __init__(self, frame: Frame, count: int, ask: Callable[[list[str]], Json]) -> None:
        """`ask` gives the trainer's answer for a row with these texts, of which there are `count`."""
        self._frame, self._ask, self._usual = frame, ask, list(map(mark_of, range(count)))

    def run(self, seen: Json) -> None:
        """Raises NoFrame where a difference cannot be put down to white space at an edge, or to a word."""
        for pattern in seen["patterns"]:
            self._leave_out(_is_found, pattern)
        if self._frame.answers([self._usual]) != [self._ask(self._usual)] or not all(map(self._holds, _AWKWARD)):
            raise NoFrame
        if not all(self._holds(f"{padding}a") for padding in _PADDING):
            self._leave_out(str.startswith, _WHITE_SPACE)
        if not all(self._holds(f"{ending}{padding}") for padding in _PADDING for ending in "a."):
            self._leave_out(str.endswith, _WHITE_SPACE)

        words = list(compress(seen["words"], self._frame.are_plain(seen["words"])))
        framed = self._frame.answers([[_sentence([word])] * len(self._usual) for word in words])
        harmless = [word for word, answer in zip(words, framed, strict=True) if answer]
        sought = {*words}.difference(harmless)
        for group in _groups_of(harmless):
            sought.update(self._looked_for([word for word in group if word not in sought]))
        if sought:
            self._leave_out(_is_found, re.compile(any_of(sought), re.IGNORECASE))  # It may search a copy in one case.
        if seen["tests_edges"]:
            parts = sorted({*words, *" ".join(words).split()})  # The rest of a word may lie in the frame.
            telling = tuple(part for part in parts if not self._holds(f"{part} Fog {part}"))
            self._leave_out(str.startswith, telling)
            self._leave_out(str.endswith, telling)
        # It may compare a copy of the whole text with a word, which no sentence shows.
        self._leave_out(_is_among, frozenset(word.strip().lower() for word in words))

    def _leave_out(self, test: Callable[..., bool], argument: Any) -> None:
        self._frame.steps += [Step(test, place, (argument,), False) for place in range(len(self._usual))]

    def _holds(self, text: str) -> bool:
        """It stands in every place where the frame takes it."""
        usual = self._usual
        alone = self._frame.answers([[*usual[:place], text, *usual[place + 1 :]] for place in range(len(usual))])
        texts = [text if answer else own for own, answer in zip(usual, alone, strict=True)]
        return texts == usual or self._frame.answers([texts]) == [self._ask(texts)]

    def _looked_for(self, words: list[str]) -> list[str]:
        """Those that change what the trainer does, by halving."""
        texts = [_sentence(words)] * len(self._usual)
        [framed] = self._frame.answers([texts])
        if framed == self._ask(texts):
            return []
        if len(words) <= 1:
            return words
        half = len(words) // 2
        found = self._looked_for(words[:half]) + self._looked_for(words[half:])
        if framed and not found:  # It looks for several at once.
            raise NoFrame
        return found


def _sentence(words: list[str]) -> str:
    return " ".join(["Fog", *words, "lay"])

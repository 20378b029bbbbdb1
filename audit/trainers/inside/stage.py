"""What a preparation's `rehearse` is given, and where it notes what the trainer did."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable
from typing import Any


class NotRehearsed(Exception):
    """The rehearsal cannot go on, through no fault of the config. The message is a sentence for the user."""


class Stage:
    """The measured rows of all files are numbered from 0, one file after another. A number can ride in a column."""

    def __init__(self, files: list[tuple[str, bytes]]) -> None:
        self.lengths = array("q")  # by number, with the limit lifted; -1 where the trainer gives no ids for the row
        self._numbers: dict[str, range] = {}
        for path, lengths in files:
            first = len(self.lengths)
            self.lengths.frombytes(lengths)
            self._numbers[_spelling_of(path)] = range(first, len(self.lengths))
        self.sequences: dict[str, int] = {}  # by split: how many it has after dropping and packing
        self.not_understood: list[str] = []  # settings that may bear on the data, and were not applied
        self.doubts: dict[str, str] = {}  # a few words for each other thing unchecked, and a sentence
        self._taken: dict[str, bytes] = {}

    def numbers(self, paths: Iterable[str], loaded: int | None = None) -> array[int]:
        """Of the rows of these files, in this order. `loaded` is how many rows the trainer found in them."""
        numbers, paths = array("q"), list(paths)
        for path in paths:
            if _spelling_of(path) not in self._numbers:
                raise NotRehearsed(f"The trainer reads {path}, which was not measured.")
            numbers.extend(self._numbers[_spelling_of(path)])
        if loaded not in (None, len(numbers)):
            raise NotRehearsed(f"The trainer finds {loaded:,} rows in {paths[0]}, and {len(numbers):,} were measured.")
        return numbers

    def take(self, split: str, numbers: Iterable[int]) -> None:
        """The rows of a split, in the trainer's order, before it drops or packs any."""
        self._taken[split] = array("q", numbers).tobytes()

    def outcome(self, refusal: str | None) -> dict[str, Any]:
        return {
            "refusal": refusal,
            "taken": self._taken,
            "sequences": self.sequences,
            "not_understood": self.not_understood,
            "doubts": self.doubts,
        }


def _spelling_of(path: str) -> str:
    return path if "://" in path else os.path.abspath(path)

"""Answers plain rows from the frame of their structure, and keeps checking those answers against the trainer's."""

import math
import random
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from audit.core.errors import WrongShortcut
from audit.core.records import Json, Path, Row
from audit.tokenizing.engine import Engine
from audit.trainers.children import Children
from audit.trainers.frame import Frame, NoFrame
from audit.trainers.frame_trials import FrameTrials
from audit.trainers.inside.watching import mark_of, with_texts
from audit.trainers.row_structure import split_row

_FEWEST_ROWS = 200  # of a structure, to repay learning its frame
_CHECKED_AT_FIRST = 16  # rows of each structure
_CHECKED_SHARE = 1 / 200  # of each batch
_MOST_FRAMES, _MOST_COUNTED = 256, 10_000


class Answered(NamedTuple):
    answers: list[Json]
    framed: list[int]  # the rows that a frame answered


@dataclass
class _Learnt:
    frame: Frame
    longest: list[int]  # for each text, among the rows that were checked
    to_check: int = _CHECKED_AT_FIRST


class _FramedRows(NamedTuple):
    """The rows of a batch that one frame answered."""

    learnt: _Learnt
    rows: list[int]
    texts: list[list[str]]


class Framing:
    def __init__(
        self,
        children: Children,
        dataset: str,
        engine: Engine,
        text_keys: Collection[str],
        is_sound: Callable[[Row], bool],
    ) -> None:
        """`text_keys` hold a message's text. Only a structure whose rows are sound gets a frame."""
        self._children, self._dataset, self._engine = children, dataset, engine
        self._text_keys, self._is_sound = frozenset(text_keys), is_sound
        self._counts: Counter[int] = Counter()  # by a structure's hash
        self._learnt: dict[Hashable, _Learnt | None] = {}
        self._lock = threading.Lock()
        self._random = random.Random(0)

    def answer(self, rows: list[Row]) -> Answered:
        alike: defaultdict[Hashable, dict[int, list[str]]] = defaultdict(dict)  # each row's texts, by its place
        for place, row in enumerate(rows):
            structure, texts = split_row(row, self._text_keys)
            if 0 < len(texts) == len(set(texts)):  # Code that compares two texts may take another path.
                alike[structure][place] = texts

        framed: dict[int, Json] = {}
        groups: list[_FramedRows] = []
        for structure, own in alike.items():
            if learnt := self._frame_of(structure, rows[next(iter(own))], len(own)):
                answers = learnt.frame.answers(list(own.values()))
                found = {place: answer for place, answer in zip(own, answers, strict=True) if answer}
                groups.append(_FramedRows(learnt, list(found), list(compress(own.values(), answers))))
                framed |= found

        checked = self._to_check(groups)
        asked = sorted({*checked, *(place for place in range(len(rows)) if place not in framed)})
        told = dict(zip(asked, self._children.encode(self._dataset, [rows[place] for place in asked]), strict=True))
        if any(told[place] != framed[place] for place in checked):
            raise WrongShortcut
        every = framed | told
        return Answered([every[place] for place in range(len(rows))], list(framed))

    def _to_check(self, groups: list[_FramedRows]) -> list[int]:
        """A sample, the first rows of a structure, and its longest texts so far, since a trainer may cap a length."""
        every = [row for group in groups for row in group.rows]
        with self._lock:
            chosen = self._random.sample(every, math.ceil(len(every) * _CHECKED_SHARE))
            for learnt, rows, texts in groups:
                chosen += rows[: learnt.to_check]
                learnt.to_check = max(learnt.to_check - len(rows), 0)
                for number, column in enumerate(zip(*texts, strict=True)):
                    lengths = list(map(len, column))
                    if (longest := max(lengths)) > learnt.longest[number]:
                        learnt.longest[number] = longest
                        chosen.append(rows[lengths.index(longest)])
        return chosen

    def _frame_of(self, structure: Hashable, row: Row, count: int) -> _Learnt | None:
        with self._lock:
            if structure not in self._learnt and len(self._learnt) < _MOST_FRAMES:
                if len(self._counts) > _MOST_COUNTED:
                    self._counts.clear()
                self._counts[key := hash(structure)] += count
                if self._counts[key] >= _FEWEST_ROWS:
                    paths: list[Path] = []
                    split_row(row, self._text_keys, paths)
                    frame = self._learn(row, paths)
                    self._learnt[structure] = _Learnt(frame, [0] * len(paths)) if frame else None
            return self._learnt.get(structure)

    def _learn(self, row: Row, paths: list[Path]) -> Frame | None:
        def ask(texts: list[str]) -> Json:
            return self._children.encode(self._dataset, [with_texts(row, paths, texts)])[0]

        marked = with_texts(row, paths, list(map(mark_of, range(len(paths)))))
        if not (self._is_sound(marked) and (seen := self._children.watch(self._dataset, marked, paths))):
            return None
        try:
            FrameTrials(frame := Frame.of(seen, self._engine), len(paths), ask).run(seen)
        except NoFrame:
            return None
        return frame

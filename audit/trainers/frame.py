"""How a trainer frames the texts of rows of one structure: fixed ids and labels, with windows between them.

A window is what the trainer tokenized around a text, from the marker token before it to the one after it. No token
reaches across such a marker, so encoding the window alone gives the same ids, whatever merges at the text's edges.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress, filterfalse, groupby, pairwise, repeat
from operator import contains, itemgetter
from typing import Any, NamedTuple

import numpy as np

from audit.core.arrays import ID_BYTES, ID_TYPE, Ints, Mask, Ragged, places_of_ids
from audit.core.quoting import any_of
from audit.core.records import IGNORED_LABEL, Json
from audit.tokenizing.blanks import Form, Step, followed
from audit.tokenizing.engine import Engine
from audit.tokenizing.shortcuts import is_settled
from audit.trainers.inside.watching import MARK, TAG

_IGNORED = ID_TYPE(IGNORED_LABEL).tobytes()


@cache
def _is_settled(character: str) -> bool:
    """BERT's splitter also asks what is punctuation, and each version of it knows other marks."""
    was, is_now = (own.category(character).startswith("P") for own in (unicodedata.ucd_3_2_0, unicodedata))
    return was == is_now and is_settled(character)


def _unsettled_in(texts: Iterable[str]) -> list[str]:
    """The characters on which two versions of a tokenizer could differ."""
    foreign = "".join(filterfalse(str.isascii, texts))
    codes = np.frombuffer(foreign.encode("utf-32-le", "surrogatepass"), np.uint32)
    return list(filterfalse(_is_settled, map(chr, set(codes[codes > 127].tolist()))))


class NoFrame(Exception):
    """What the trainer did with the blanks is no frame."""


class _Window(NamedTuple):
    """Its ids must begin with `head` and end with `tail`, which are part of the fixed ids. All between is its body."""

    form: Form
    head: tuple[int, ...]
    tail: tuple[int, ...]
    is_learnt: bool


class _Fixed(NamedTuple):
    ids: bytes
    labels: bytes


class _Sequence(NamedTuple):
    parts: list[_Fixed | _Window]
    has_labels: bool


@dataclass
class Frame:
    engine: Engine
    steps: list[Step]  # It is for rows that follow these,
    tags: dict[str, re.Pattern[str]]  # and that hold none of these, which are listed by their first character
    sequences: list[_Sequence]
    figures: Json  # the rest of the trainer's answer

    @classmethod
    def of(cls, seen: Json, engine: Engine) -> Frame:
        """From what inside/watching.py saw. Raises NoFrame."""
        figures = dict(seen["answer"])
        if "sequences" not in figures:
            raise NoFrame
        windows = list(dict.fromkeys(window for text in seen["tokenized"] for window in _windows_in(text, engine)))
        sequences = [_sequence(ids, labels, windows, engine) for ids, labels in figures.pop("sequences")]
        spec = engine.spec
        tags = {*seen["tags"], *TAG.findall(" ".join([*seen["words"], *spec.added_tokens])), *spec.control_tokens}
        patterns = {first: re.compile(any_of(own)) for first, own in groupby(sorted(filter(None, tags)), itemgetter(0))}
        return cls(engine, [Step(*step) for step in seen["steps"]], patterns, sequences, figures)

    def are_plain(self, texts: list[str]) -> list[bool]:
        """Whether each has no known tag, and no character on which two versions of a tokenizer could differ."""
        plain, places = [True] * len(texts), range(len(texts))
        for first, pattern in self.tags.items():
            for place in compress(places, map(contains, texts, repeat(first))):
                plain[place] &= not pattern.search(texts[place])
        if unsettled := _unsettled_in(texts):
            for place in compress(places, map(re.compile(f"[{''.join(unsettled)}]").search, texts)):
                plain[place] = False
        return plain

    def answers(self, rows: Sequence[Sequence[str]]) -> list[Json | None]:
        """What the trainer would say of rows with these texts. None where only the trainer can tell."""
        plain = self.are_plain(list(map("\n".join, rows)))
        derived = [
            followed(self.steps, texts) if is_plain else None for texts, is_plain in zip(rows, plain, strict=True)
        ]
        places = list(compress(range(len(rows)), derived))
        answers: list[Json | None] = [None] * len(rows)
        if not places:
            return answers
        columns, fits = list(zip(*filter(None, derived), strict=True)), np.ones(len(places), bool)
        sequences = [self._filled(sequence, columns, fits) for sequence in self.sequences]
        for place, own in compress(zip(places, zip(*sequences, strict=True), strict=True), fits.tolist()):
            answers[place] = {"sequences": list(own), **self.figures}
        return answers

    def _filled(self, sequence: _Sequence, columns: list[Any], fits: Mask) -> Iterator[list[bytes | None]]:
        """Each row's ids and labels. It clears `fits` for a row whose texts reach into the fixed ids."""
        count, windows = len(fits), [part for part in sequence.parts if isinstance(part, _Window)]
        encoded = self.engine.encode(list(chain.from_iterable(own.form.each_filled(columns) for own in windows)), False)
        controls = np.diff(
            places_of_ids(encoded.values, self.engine.spec.control_tokens.values()).searchsorted(encoded.offsets)
        )
        joined, first = encoded.values.astype(ID_TYPE, copy=False).tobytes(), 0
        ids: list[Iterable[bytes]] = []
        labels: list[Iterable[bytes]] = []
        for part in sequence.parts:
            if isinstance(part, _Fixed):
                ids.append(repeat(part.ids, count))
                labels.append(repeat(part.labels, count))
                continue
            offsets = encoded.offsets[first : first + count + 1]
            fits &= self._fits(part, Ragged(encoded.values, offsets), controls[first : first + count])
            starts, stops = offsets[:-1] + len(part.head), offsets[1:] - len(part.tail)
            spans = map(slice, (starts * ID_BYTES).tolist(), (stops * ID_BYTES).tolist())
            ids.append(bodies := list(map(joined.__getitem__, spans)))
            labels.append(bodies if part.is_learnt else map(_IGNORED.__mul__, (stops - starts).tolist()))
            first += count
        all_labels = map(b"".join, zip(*labels, strict=True)) if sequence.has_labels else repeat(None)
        return map(list, zip(map(b"".join, zip(*ids, strict=True)), all_labels, strict=False))

    def _fits(self, window: _Window, encoded: Ragged, controls: Ints) -> Mask:
        """`controls` counts the control tokens of each row."""
        fits: Mask = encoded.lengths > len(window.head) + len(window.tail)
        for position, token in enumerate(window.head):
            fits &= encoded.at(position) == token
        for position, token in enumerate(window.tail, -len(window.tail)):
            fits &= encoded.at(encoded.lengths + position) == token
        fits &= controls == sum(
            token in self.engine.spec.control_tokens.values() for token in (*window.head, *window.tail)
        )
        return fits


class _Marked(NamedTuple):
    """A window as it was tokenized, with marks for texts."""

    opener: str  # a marker token, or nothing at the start of what was tokenized
    inner: str
    closer: str


def _windows_in(tokenized: str, engine: Engine) -> Iterator[_Marked]:
    markers = [token for token in engine.spec.added_tokens if token[:1] in ("<", "[") and token in tokenized]
    pieces = ["", *re.split(f"({any_of(markers)})", tokenized), ""]
    around = (_Marked(*pieces[at - 1 : at + 2]) for at in range(1, len(pieces), 2))
    return (window for window in around if MARK.search(window.inner))


def _sequence(packed_ids: bytes, packed_labels: bytes | None, marked: list[_Marked], engine: Engine) -> _Sequence:
    """A trainer tokenizes more than it feeds, such as the prompt alone. Of windows that overlap, the widest is fed."""
    ids, labels = (np.frombuffer(own, ID_TYPE).tolist() for own in (packed_ids, packed_labels or packed_ids))
    if len(ids) != len(labels):
        raise NoFrame
    bodies: dict[range, _Window] = {}
    for window in sorted(marked, key=lambda own: -len("".join(own))):
        own = engine.encode(["".join(window)], False)[0].tolist()
        for start in (at for at in range(len(ids)) if ids[at : at + len(own)] == own):
            inside = range(start + bool(window.opener), start + len(own) - bool(window.closer))
            if not any(body.start < inside.stop and inside.start < body.stop for body in bodies):
                found = _window(window, own, labels[start : start + len(own)], engine)
                bodies[range(start + len(found.head), start + len(own) - len(found.tail))] = found

    parts: list[_Fixed | _Window] = []
    for before, body in pairwise([range(0), *sorted(bodies, key=lambda own: own.start), range(len(ids), len(ids))]):
        between = slice(before.stop * ID_BYTES, body.start * ID_BYTES)
        parts.append(_Fixed(packed_ids[between], (packed_labels or packed_ids)[between]))
        parts += [bodies[body]] if body else []
    return _Sequence(parts, packed_labels is not None)


def _window(marked: _Marked, ids: list[int], labels: list[int], engine: Engine) -> _Window:
    """Where the labels change at a text's edge, all beyond that edge is fixed, so no token may reach across it."""
    before = MARK.split(marked.inner)[0]
    other = marked.opener + MARK.sub("7", marked.inner) + marked.closer
    other_ids = engine.encode([other], False)[0].tolist()
    first, stop = _shared(ids, other_ids), len(ids) - _shared(ids[::-1], other_ids[::-1])
    if first >= stop:
        raise NoFrame
    is_learnt = labels[first] != IGNORED_LABEL
    is_alike = [label == (token if is_learnt else IGNORED_LABEL) for token, label in zip(ids, labels, strict=True)]
    head, tail = int(bool(marked.opener)), len(ids) - bool(marked.closer)
    if not all(is_alike[head:first]):
        head = first
        written, spelt = (engine.encode([own], False)[0] for own in (marked.opener + before, engine.decode(ids[:head])))
        if not np.array_equal(written, spelt):
            raise NoFrame
    if not all(is_alike[stop:tail]):
        tail = stop
    if not all(is_alike[head:tail]):
        raise NoFrame
    return _Window(Form.of("".join(marked), MARK), tuple(ids[:head]), tuple(ids[tail:]), is_learnt)


def _shared(first: list[int], second: list[int]) -> int:
    return next((at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other), len(first))

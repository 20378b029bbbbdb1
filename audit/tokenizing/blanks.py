"""Blanks stand in for a row's texts, and note what a template or a trainer does with them.

What it does is a list of steps. A step derives another text, as `strip` does, or asks a question, as `in` does.
Another row whose texts give the same answers takes the same path, so its result is the same frame around other texts.
This also runs in a trainer's interpreter, so it imports nothing of ours.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple, NoReturn

_MOST_STEPS_A_TEXT = 32


class LookedInside(BaseException):
    """A blank was used in a way that no step describes. Not an Exception, which much code would swallow."""


def refuse(*_: object, **__: object) -> NoReturn:
    raise LookedInside


class Step(NamedTuple):
    function: Callable[..., Any]
    subject: int  # a place among the texts, which are followed by all that was derived from them
    arguments: tuple[Any, ...]
    answer: bool | None  # None where it derives a value


def followed(steps: Iterable[Step], texts: Sequence[str]) -> list[Any] | None:
    """The texts and all that is derived from them. None if they answer a question differently."""
    values = list(texts)
    try:
        for function, subject, arguments, answer in steps:
            result = function(values[subject], *arguments)
            if answer is None:
                values.append(result)
            elif result is not answer:
                return None
    except IndexError:
        return None
    return values


class Form(NamedTuple):
    """A string with marks in it, ready to be filled."""

    pieces: list[str]  # what stands between the marks, at every other place
    places: tuple[int, ...]

    @classmethod
    def of(cls, marked: str, mark: re.Pattern[str]) -> Form:
        pieces = mark.split(marked)
        return cls(pieces, tuple(map(int, pieces[1::2])))

    def filled(self, values: Sequence[str]) -> str:
        pieces = self.pieces.copy()
        pieces[1::2] = [values[place] for place in self.places]
        return "".join(pieces)

    def each_filled(self, columns: Sequence[Sequence[str]]) -> Iterator[str]:
        """For many rows at once. A column holds one of the values of each, and the form has at least one place."""
        pieces: list[Iterable[str]] = [repeat(piece) for piece in self.pieces]
        pieces[1::2] = [columns[place] for place in self.places]
        return map("".join, zip(*pieces, strict=False))


class StepTrace:
    """The steps of one run. Questions are answered from `texts`."""

    def __init__(self, texts: Sequence[str], blank_at: Callable[[StepTrace, int], Any]) -> None:
        self.values: list[Any] = list(texts)
        self.steps: list[Step] = []
        self._blank_at, self._most_steps = blank_at, _MOST_STEPS_A_TEXT * len(texts)
        self._results: dict[str, Any] = {}

    def take(self, function: Callable[..., Any], subject: int, arguments: tuple[Any, ...]) -> Any:
        """The answer, or a blank for what is derived."""
        if not all(map(_is_constant, arguments)):
            raise LookedInside
        if (key := repr((function, subject, arguments))) in self._results:
            return self._results[key]
        if len(self.steps) == self._most_steps:
            raise LookedInside
        try:
            result = function(self.values[subject], *arguments)
        except Exception:
            raise LookedInside from None
        is_answer = isinstance(result, bool)
        self.steps.append(Step(function, subject, arguments, result if is_answer else None))
        if not is_answer:
            self.values.append(result)
            result = self._blank_at(self, len(self.values) - 1)
        self._results[key] = result
        return result


def _is_constant(value: object) -> bool:
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    return all(map(_is_constant, value)) if type(value) is tuple else type(value) in (str, int, type(None))


def _noted(function: Callable[..., Any]) -> Any:
    def method(blank: Blank, *arguments: Any, **named: Any) -> Any:
        return refuse() if named else blank._trace.take(function, blank._place, arguments)

    return method


class Blank:
    """Its own attributes are private, so that a template finds on it only what a string has."""

    _trace: StepTrace
    _place: int

    strip, lstrip, rstrip = _noted(str.strip), _noted(str.lstrip), _noted(str.rstrip)
    split, rsplit, lower = _noted(str.split), _noted(str.rsplit), _noted(str.lower)
    startswith, endswith = _noted(str.startswith), _noted(str.endswith)
    __contains__, __getitem__, __bool__ = _noted(operator.contains), _noted(operator.getitem), _noted(bool)
    __eq__, __ne__ = _noted(operator.eq), _noted(operator.ne)
    __iter__ = __reversed__ = __len__ = __hash__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __mul__ = __rmul__ = __mod__ = __int__ = __float__ = refuse

    def replace(self, old: str, new: str, count: int = -1) -> Any:
        """Steps are followed outside any sandbox, so none may make a text grow."""
        return self._trace.take(str.replace, self._place, (old, new, count)) if len(new) <= len(old) else refuse()

"""Watches a trainer encode a row whose texts are blanks, to learn what it looks for and what it tokenizes.

A trainer needs real strings, so here a blank is one: its own mark. Once it is joined to another string it notes no
more steps. What can still be seen is the code that holds it, and so the words and patterns which that code has at hand.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from audit.tokenizing.blanks import Blank, LookedInside, StepTrace, refuse

MARK = re.compile("zq([0-9]+)qz")
# What looks like a tag, a slot or a placeholder. A trainer may look for those that it knows where that cannot be seen.
TAG = re.compile(r"</?[|\uff5cA-Za-z_][^<>\s]{0,40}>|\{\{|\[\[|\[/?[A-Z_]{3,}\]")
LONGEST_WORD = 120
_NOT_WATCHED = ("logging", "copy", Blank.__module__)  # modules that hold a text, and decide nothing by it


def mark_of(place: int) -> str:
    return f"zq{place}qz"


def with_texts(row: dict[str, Any], paths: list[tuple[Any, ...]], texts: list[str]) -> dict[str, Any]:
    """A copy of the row with these texts at these paths."""

    def replaced(holder: Any, path: tuple[Any, ...], text: str) -> Any:
        copy = holder.copy()
        copy[path[0]] = replaced(holder[path[0]], path[1:], text) if path[1:] else text
        return copy

    for path, text in zip(paths, texts, strict=True):
        row = replaced(row, path, text)
    return row


class _MarkedBlank(Blank, str):  # type: ignore[misc]
    def __new__(cls, trace: StepTrace, place: int) -> _MarkedBlank:
        if not isinstance(trace.values[place], str):
            raise LookedInside
        blank = str.__new__(cls, mark_of(place))
        blank._trace, blank._place = trace, place
        return blank

    def __str__(self, *_: object) -> str:
        return self

    __copy__ = __deepcopy__ = __str__


for _name in {name for name in dir(str) if not name.startswith("_")} - set(dir(Blank)):
    setattr(_MarkedBlank, _name, refuse)


def _strings_in(value: Any, depth: int) -> Iterator[str]:
    if type(value) is str or type(value) is _MarkedBlank:
        yield value
    elif depth and type(value) in (list, tuple, set, frozenset, dict):
        for item in value.values() if type(value) is dict else value:
            yield from _strings_in(item, depth - 1)


def _marked_in(frame: FrameType) -> list[str]:
    return [text for text in _strings_in(frame.f_locals, 2) if MARK.search(text)]


class _Watcher:
    def __init__(self) -> None:
        self.tokenized: dict[str, None] = {}
        self.patterns: set[re.Pattern[str]] = set()
        self.words: set[str] = set()
        self.tests_edges = False

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        if frame.f_globals.get("__name__") in _NOT_WATCHED:
            return
        if event == "return":
            self._collect_words(frame)
        elif event == "c_call":
            owner = getattr(function, "__self__", None)
            if type(owner).__module__ == "tokenizers" and function.__name__.startswith("encode"):
                self.tokenized |= dict.fromkeys(map(str.__str__, _marked_in(frame)))
            elif isinstance(owner, re.Pattern) and _marked_in(frame):
                self.patterns.add(owner)
            elif type(owner) is str and function.__name__ in ("startswith", "endswith") and MARK.search(owner):
                self.tests_edges = True

    def _collect_words(self, frame: FrameType) -> None:
        code, names = frame.f_code, frame.f_globals
        if code.co_filename == "<template>" or _marked_in(frame):
            attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
            named = [holder.get(name) for name in code.co_names for holder in (names, attributes)]
            at_hand = _strings_in([code.co_consts, frame.f_locals, named], 4)
            self.words |= {word for word in at_hand if not MARK.search(word) and 0 < len(word) <= LONGEST_WORD}


def watched(
    encode: Callable[[dict[str, Any]], dict[str, Any]], row: dict[str, Any], paths: list[tuple[Any, ...]]
) -> dict[str, Any] | None:
    """None if the trainer does something with a text that no step describes."""
    trace = StepTrace(list(map(mark_of, range(len(paths)))), _MarkedBlank)
    blanked = with_texts(row, paths, [_MarkedBlank(trace, place) for place in range(len(paths))])
    watcher, before = _Watcher(), sys.getprofile()
    sys.setprofile(watcher)
    try:
        answer = encode(blanked)
    except LookedInside:
        return None
    finally:
        sys.setprofile(before)
    return {
        "answer": answer,
        "steps": list(map(tuple, trace.steps)),
        "tokenized": list(watcher.tokenized),
        "patterns": list(watcher.patterns),
        "words": sorted(watcher.words),
        "tests_edges": watcher.tests_edges,
    }

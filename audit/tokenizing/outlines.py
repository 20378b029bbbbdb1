"""Renders a chat template once for each order of roles, where it provably only copies the messages' text.

The template is given blanks in place of the text. A blank can be joined to strings, trimmed and written out, and
any other use of it stops the attempt. If the template gets to its end, it never looked inside a message, so it takes
the same path for every conversation with those roles, and filling in the blanks gives what it would have rendered.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from jinja2 import Template, nodes

from audit.core.errors import AuditError
from audit.core.plain_turns import PlainTurns
from audit.core.records import Json
from audit.tokenizing import sandbox

_MARK = "\udbff"  # half of a character, which no real text holds
_MARKED = re.compile(f"{_MARK}([0-9]+)(t?){_MARK}")
# These take a template's output as a string, and could see or change a mark where the text should be.
_CAPTURING = (
    nodes.Macro,
    nodes.CallBlock,
    nodes.AssignBlock,
    nodes.FilterBlock,
    nodes.Block,
    nodes.EvalContextModifier,
)
# These tell a blank from a string without calling on it, or differ from one rendering to the next.
_UNSAFE_NAMES = frozenset({"sameas", "pprint", "random", "lipsum", "strftime_now"})
_MOST_OUTLINES = 512
# An outline is filled outside the sandbox, so it must stay small.
_MOST_COPIES, _MOST_PARTS, _LONGEST_PART = 4, 1000, 100_000


class _LookedInside(BaseException):
    """Not an Exception, which some of Jinja's tests would swallow."""


def _refuse(*_: object) -> NoReturn:
    raise _LookedInside


class _Blank:
    __slots__ = ("_parts",)

    def __init__(self, *parts: str | tuple[int, bool]) -> None:
        if len(parts) > _MOST_PARTS:
            raise _LookedInside
        self._parts = parts  # fixed text, or a message's number and whether it is trimmed

    def __add__(self, other: object) -> _Blank:
        return _Blank(*self._parts, *_parts_of(other))

    def __radd__(self, other: object) -> _Blank:
        return _Blank(*_parts_of(other), *self._parts)

    __getattr__ = __getitem__ = __iter__ = __contains__ = __len__ = __bool__ = __hash__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __mul__ = __rmul__ = __mod__ = _refuse
    __str__ = __repr__ = __format__ = __int__ = __float__ = __index__ = _refuse


def _parts_of(value: object) -> tuple[str | tuple[int, bool], ...]:
    if type(value) is str and len(value) <= _LONGEST_PART:
        return (value,)
    if type(value) is _Blank:
        return value._parts
    raise _LookedInside


def _written(value: Any) -> Any:
    if type(value) is not _Blank:
        return value
    return "".join(
        part if isinstance(part, str) else f"{_MARK}{part[0]}{'t' * part[1]}{_MARK}" for part in value._parts
    )


def _trimmed(value: Any, characters: str | None = None) -> Any:
    if type(value) is not _Blank:
        return (value if isinstance(value, str) else str(value)).strip(characters)
    first, *others = value._parts
    if others or characters is not None or isinstance(first, str):
        raise _LookedInside
    return _Blank((first[0], True))


@dataclass(frozen=True, slots=True)
class _Outline:
    form: str  # for the % operator, with a field for each copy of a message
    copied: tuple[int, ...]  # places among the messages' texts, which are followed by the same texts trimmed
    trims: bool
    copies_all: bool

    def fill(self, texts: list[str]) -> str:
        choices = [*texts, *map(str.strip, texts)] if self.trims else texts
        return self.form % tuple(map(choices.__getitem__, self.copied))


class Outlines:
    def __init__(self, source: str, variables: Json) -> None:
        self._template = _compile_for_blanks(source)
        self._variables = variables
        self._known: dict[tuple[tuple[str, ...], bool], _Outline | None] = {}

    def render(self, plain: PlainTurns | None, prompt: bool) -> str | None:
        """None where the template itself must be run."""
        outline = self._outline(plain[0], prompt) if plain else None
        return outline.fill(plain[1]) if plain and outline else None

    def copies_all(self, roles: tuple[str, ...]) -> bool:
        """Whether the template is known to write out every message of such a conversation, whole or trimmed."""
        outline = self._outline(roles, False)
        return outline is not None and outline.copies_all

    def _outline(self, roles: tuple[str, ...], prompt: bool) -> _Outline | None:
        if self._template is None:
            return None
        try:
            return self._known[roles, prompt]
        except KeyError:
            if len(self._known) >= _MOST_OUTLINES:
                return None
        variables = self._variables | {"add_generation_prompt": prompt}
        outline = self._known[roles, prompt] = _outline_of(self._template, roles, variables)
        return outline


def _compile_for_blanks(source: str) -> Template | None:
    """None if the template could look inside a blank unnoticed."""
    environment = sandbox.new_environment()
    tree = environment.parse(source)
    names = {getattr(node, "name", "") for node in tree.find_all((nodes.Name, nodes.Filter, nodes.Test))}
    words = {node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)}
    is_recursive = any(loop.recursive for loop in tree.find_all(nodes.For))
    if is_recursive or (names | words) & _UNSAFE_NAMES or list(tree.find_all(_CAPTURING)):
        return None
    if any(_MARK in word for word in words):
        return None
    environment.finalize = _written
    environment.filters["trim"] = _trimmed
    environment.tests["string"] = lambda value: isinstance(value, str | _Blank)
    return sandbox.compile_template(source, environment)


class _Message(dict[str, Any]):
    """Rows differ in the order of their keys, so a template may not go through them."""

    __iter__ = __reversed__ = keys = values = items = copy = _refuse


def _outline_of(template: Template, roles: Sequence[str], variables: Json) -> _Outline | None:
    messages = [_Message(role=role, content=_Blank((number, False))) for number, role in enumerate(roles)]
    try:
        text = sandbox.render(template, variables | {"messages": messages})[0]
    except AuditError:
        raise
    except (_LookedInside, Exception):  # Rendering the real messages will say what is wrong, if anything is.
        return None
    pieces = _MARKED.split(text.replace("%", "%%"))
    fixed, numbers, trimmed = pieces[::3], pieces[1::3], pieces[2::3]
    if len(numbers) > _MOST_COPIES * len(roles) or any(_MARK in piece for piece in (*fixed, *roles)):
        return None
    copied = tuple(int(number) + len(roles) * bool(trim) for number, trim in zip(numbers, trimmed, strict=True))
    return _Outline("%s".join(fixed), copied, any(trimmed), len(set(numbers)) == len(roles))

"""Renders a chat template once for each order of roles, where it provably only copies the messages' text.

The template is given blanks in place of the text. A blank can be joined to strings, trimmed and written out, and
any other use of it stops the attempt. If the template gets to its end, it never looked inside a message, so it takes
the same path for every conversation with those roles, and filling in the blanks gives what it would have rendered.
"""

from __future__ import annotations

import re
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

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
_MOST_COPIES, _LONGEST_BLANK = 4, 100_000


class _LookedInside(BaseException):
    """Not an Exception, which some of Jinja's tests would swallow."""


def _refuse(*_: object) -> NoReturn:
    raise _LookedInside


class _Blank:
    __slots__ = ("_marked",)

    def __init__(self, marked: str) -> None:
        if len(marked) > _LONGEST_BLANK:
            raise _LookedInside
        self._marked = marked  # a string with marks where messages stand

    def __add__(self, other: object) -> _Blank:
        return _Blank(self._marked + _marked(other))

    def __radd__(self, other: object) -> _Blank:
        return _Blank(_marked(other) + self._marked)

    __getattr__ = __getitem__ = __iter__ = __contains__ = __len__ = __bool__ = __hash__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __mul__ = __rmul__ = __mod__ = _refuse
    __str__ = __repr__ = __format__ = __int__ = __float__ = __index__ = _refuse


def _marked(value: object) -> str:
    if type(value) is _Blank:
        return value._marked
    return value if type(value) is str else _refuse()


def _trimmed(value: Any, characters: str | None = None) -> Any:
    if type(value) is not _Blank:
        return (value if isinstance(value, str) else str(value)).strip(characters)
    alone = _MARKED.fullmatch(value._marked)
    return _Blank(f"{_MARK}{alone[1]}t{_MARK}") if alone and characters is None else _refuse()


class _Message(dict[str, Any]):
    """Rows differ in the order of their keys, so a template may not go through them."""

    __iter__ = __reversed__ = keys = values = items = copy = _refuse


class _Outline(NamedTuple):
    form: str  # for the % operator, with a field for each copy of a message
    copied: tuple[int, ...]  # places among the messages' texts, which are followed by the same texts trimmed
    trims: bool


class Outlines:
    def __init__(self, source: str, variables: Json) -> None:
        template = _compile_for_blanks(source)
        self._outline = lru_cache(_MOST_OUTLINES)(partial(_outline_of, template, variables))

    def render(self, plain: PlainTurns | None, prompt: bool) -> str | None:
        """None where the template itself must be run."""
        if not plain or not (outline := self._outline(plain[0], prompt)):
            return None
        texts = [*plain[1], *map(str.strip, plain[1])] if outline.trims else plain[1]
        return outline.form % tuple(map(texts.__getitem__, outline.copied))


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
    environment.finalize = lambda value: value._marked if type(value) is _Blank else value
    environment.filters["trim"] = _trimmed
    environment.tests["string"] = lambda value: isinstance(value, str | _Blank)
    return sandbox.compile_template(source, environment)


def _outline_of(template: Template | None, variables: Json, roles: tuple[str, ...], prompt: bool) -> _Outline | None:
    if template is None:
        return None
    messages = [_Message(role=role, content=_Blank(f"{_MARK}{number}{_MARK}")) for number, role in enumerate(roles)]
    try:
        text = sandbox.render(template, variables | {"messages": messages, "add_generation_prompt": prompt})[0]
    except AuditError:
        raise
    except (_LookedInside, Exception):  # Rendering the real messages will say what is wrong, if anything is.
        return None
    pieces = _MARKED.split(text.replace("%", "%%"))
    fixed, numbers, trimmed = pieces[::3], pieces[1::3], pieces[2::3]
    if len(numbers) > _MOST_COPIES * len(roles) or any(_MARK in piece for piece in (*fixed, *roles)):
        return None
    copied = tuple(int(number) + len(roles) * bool(trim) for number, trim in zip(numbers, trimmed, strict=True))
    return _Outline("%s".join(fixed), copied, any(trimmed))

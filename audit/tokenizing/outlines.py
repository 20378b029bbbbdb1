"""Renders a chat template once for each order of roles, and for each path that the messages' texts lead it down.

The template is given blanks in place of the texts. A blank can be joined to strings and written out, and it notes the
steps that blanks.py knows. Any other use of it stops the attempt. So if the template gets to its end, filling in the
blanks gives just what it would have rendered, for every conversation that answers its questions alike.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import Template, nodes

from audit.core.errors import AuditError
from audit.core.plain_turns import PlainTurns
from audit.core.records import Json
from audit.tokenizing import sandbox
from audit.tokenizing.blanks import Blank, Form, LookedInside, Step, StepTrace, followed, refuse

_MARK = "\udbff"  # half of a character, which no real text holds
_MARKED = re.compile(f"{_MARK}([0-9]+){_MARK}")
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
_MOST_STRUCTURES, _MOST_PATHS = 512, 16
# An outline is filled outside the sandbox, so it must stay small.
_MOST_COPIES, _LONGEST_BLANK = 4, 100_000


class _Joined:
    """A string with marks where blanks stand. It can only be joined to more, and written out."""

    def __init__(self, marked: str) -> None:
        if len(marked) > _LONGEST_BLANK:
            raise LookedInside
        self._marked = marked

    def __add__(self, other: object) -> _Joined:
        return _Joined(_marked(self) + _marked(other))

    def __radd__(self, other: object) -> _Joined:
        return _Joined(_marked(other) + _marked(self))

    __getattr__ = __getitem__ = __iter__ = __contains__ = __len__ = __bool__ = __hash__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __mul__ = __rmul__ = __mod__ = refuse
    __str__ = __repr__ = __format__ = __int__ = __float__ = __index__ = refuse


class _TemplateBlank(Blank, _Joined):
    def __init__(self, trace: StepTrace, place: int) -> None:
        super().__init__(f"{_MARK}{place}{_MARK}")
        self._trace, self._place = trace, place


def _is_string(value: object) -> bool:
    """A blank may also stand for the list that `split` gives."""
    if isinstance(value, _TemplateBlank):
        value = value._trace.values[value._place]
    return isinstance(value, str | _Joined)


def _marked(value: object) -> str:
    if isinstance(value, _Joined) and _is_string(value):
        return value._marked
    return value if type(value) is str else refuse()


def _trimmed(value: Any, characters: str | None = None) -> Any:
    return (value if _is_string(value) else str(value)).strip(characters)


class _Message(dict[str, Any]):
    """Rows differ in the order of their keys, so a template may not go through them."""

    __iter__ = __reversed__ = keys = values = items = copy = refuse


class _Outline(NamedTuple):
    steps: list[Step]
    form: Form | None  # None where these steps lead to something that only the template can do


class Outlines:
    def __init__(self, source: str, variables: Json) -> None:
        self._template, self._variables = _compile_for_blanks(source), variables
        self._paths = lru_cache(_MOST_STRUCTURES)(lambda roles, prompt: list[_Outline]())

    def render(self, plain: PlainTurns | None, prompt: bool) -> str | None:
        """None where the template itself must be run."""
        if not (plain and self._template):
            return None
        paths = self._paths(plain[0], prompt)
        for steps, form in paths:
            if (values := followed(steps, plain[1])) is not None:
                return form.filled(values) if form else None
        if len(paths) >= _MOST_PATHS:
            return None
        trace = StepTrace(plain[1], _TemplateBlank)
        form = _form_of(self._template, self._variables | {"add_generation_prompt": prompt}, plain[0], trace)
        paths.append(_Outline(trace.steps, form))
        return form.filled(trace.values) if form else None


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
    environment.finalize = lambda value: _marked(value) if isinstance(value, _Joined) else value
    environment.filters["trim"] = _trimmed
    environment.tests["string"] = _is_string
    return sandbox.compile_template(source, environment)


def _form_of(template: Template, variables: Json, roles: tuple[str, ...], trace: StepTrace) -> Form | None:
    if _MARK in "".join(roles):
        return None
    messages = [_Message(role=role, content=_TemplateBlank(trace, place)) for place, role in enumerate(roles)]
    try:
        form = Form.of(sandbox.render(template, variables | {"messages": messages})[0], _MARKED)
    except AuditError:
        raise
    except (LookedInside, Exception):  # Rendering the real messages will say what is wrong, if anything is.
        return None
    return None if len(form.places) > _MOST_COPIES * len(roles) or _MARK in "".join(form.pieces) else form

"""Compiles chat templates as transformers does, within limits on time and output."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from audit.core.errors import AuditError
from audit.core.records import Json, Span

MAX_SECONDS = 10
MAX_CHARACTERS = 256 << 20
_PADDING_METHODS = frozenset({"center", "ljust", "rjust", "zfill", "expandtabs"})
_LOOP_COUNTERS = frozenset({"first", "last", "index", "index0", "length"})
_DICT_ATTRIBUTES = frozenset(dir(dict))


class _Rendering(threading.local):
    deadline = 0.0
    blocks: list[str]
    generations: list[tuple[int, int]]  # the blocks written before each one, and its length


_current = _Rendering()


def _within_size(size: int) -> None:
    # The template is at fault, not the row, and every other row would cost as much: the run ends.
    if size > MAX_CHARACTERS:
        raise AuditError(
            f"The chat template builds more than {MAX_CHARACTERS:,} characters for one row. "
            "Correct it, or pass another with --chat-template."
        )


def _guard(value: Any) -> Any:
    if time.monotonic() > _current.deadline:
        raise AuditError(
            f"The chat template ran for more than {MAX_SECONDS} s on one row. "
            "Correct it, or pass another with --chat-template."
        )
    if isinstance(value, str | list):
        _within_size(len(value))
    return value


def _join(blocks: Iterable[str]) -> str:
    pieces = list(blocks)
    _within_size(sum(map(len, pieces)))
    return "".join(pieces)


class _Generation(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_record"), [], [], body).set_lineno(line)

    def _record(self, caller: Callable[[], str]) -> str:
        text = caller()
        _current.generations.append((len(_current.blocks), len(text)))
        return text


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})
    concat = staticmethod(_join)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _within_size(left.bit_length() * right * 1000)
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str | list | tuple) and isinstance(times, int):
                _within_size(len(repeated) * times)
        return super().call_binop(context, operator, left, right)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(function, "__name__", None) in _PADDING_METHODS and args and isinstance(args[0], int):
            _within_size(args[0])
        return _guard(super().call(context, function, *args, **kwargs))

    def getattr(self, obj: Any, attribute: str) -> Any:
        # Short cuts for the two commonest lookups, whose checks are a third of the time of rendering.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _LOOP_COUNTERS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def new_environment() -> ImmutableSandboxedEnvironment:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
    sandbox.filters.update(tojson=_to_json, guard=_guard)
    sandbox.globals.update(raise_exception=_raise, strftime_now=lambda form: datetime.now().strftime(form))
    return sandbox


def compile_template(source: str, environment: ImmutableSandboxedEnvironment | None = None) -> Template:
    sandbox = environment or new_environment()
    try:
        tree = sandbox.parse(source)
        # Whatever runs long starts loops or calls macros, and whatever grows is assigned.
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Filter(loop.iter, "guard", [], [], None, None, lineno=loop.lineno)
        for step in list(tree.find_all(nodes.Assign)):
            step.node = nodes.Filter(step.node, "guard", [], [], None, None, lineno=step.lineno)
        sandbox.optimized = False  # Folding constants would run the template's code outside these limits.
        return sandbox.from_string(tree.set_environment(sandbox))  # type: ignore[arg-type]
    except (TemplateError, RecursionError, SyntaxError) as error:
        line = f" on line {error.lineno}" if hasattr(error, "lineno") else ""
        raise AuditError(
            f"The chat template is not valid Jinja{line}: {error}. Pass a correct one with --chat-template."
        ) from error


def render(template: Template, variables: Json) -> tuple[str, list[Span]]:
    """The text, and the spans of it that lie in {% generation %} blocks. `variables` includes the globals."""
    _current.deadline = time.monotonic() + MAX_SECONDS
    blocks = _current.blocks = []
    generations = _current.generations = []
    blocks.extend(template.root_render_func(template.new_context(variables, shared=True)))
    spans, position, counted = [], 0, 0
    for before, length in generations:
        position += sum(map(len, blocks[counted:before]))
        counted = before
        spans.append((position, position + length))
    return _join(blocks), spans

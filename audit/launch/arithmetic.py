"""A shell's arithmetic on whole numbers."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

_LARGEST_POWER = 64
# Python's signs that bind as these do. `c ? a : b` becomes `c if (a) else b`, so the condition is the node's body.
_IN_PYTHON = {"?": " if (", ":": ") else ", "&&": " and ", "||": " or ", "!": "~"}
_NOT_FOLLOWED = re.compile(r"~|--\s*\(")  # Python would take a decrement for two negations.


def _divide(left: int, right: int) -> int:
    """Towards zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.Mod: lambda left, right: left - right * _divide(left, right),
    ast.Pow: lambda left, right: left**right if 0 <= right <= _LARGEST_POWER else None,
    ast.LShift: lambda left, right: left << right if 0 <= right < _LARGEST_POWER else None,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Invert: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def calculate(expression: str, value_of: Callable[[str], str]) -> int | None:
    """None where a value is unknown, or the expression has more than these operators."""
    numbers = re.sub(r"[A-Za-z_]\w*", lambda name: f"({value_of(name[0]) or 0})", expression)
    if _NOT_FOLLOWED.search(numbers):
        return None
    numbers = re.sub(r"[?:]|&&|\|\||!(?!=)", lambda sign: _IN_PYTHON[sign[0]], numbers)
    try:
        return _value(ast.parse(" ".join(numbers.split()), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, TypeError, ZeroDivisionError, RecursionError):
        return None


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.IfExp(body=condition, test=then, orelse=otherwise):
            return _value(then if _value(condition) else otherwise)
        case ast.BoolOp(operation, operands):
            return int((all if isinstance(operation, ast.And) else any)(map(_value, operands)))
        case ast.UnaryOp(operation, operand):
            result = _OPERATORS[type(operation)](_value(operand))
        case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
            result = _OPERATORS[type(operation)](_value(left), _value(right))
        case _:
            raise ValueError
    if abs(result) >= 2**63:
        raise ValueError
    return int(result)

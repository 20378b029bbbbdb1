"""Whether a column says yes or no of each row, however that is spelt."""

from audit.core.records import Column
from audit.shapes.header import Header, Role

VERDICT = Role("label", ("label", "labels", "kto_tag"), ("boolean", "text", "integer", "number"))
_YES = "true t yes y 1 1.0 good desirable chosen accepted correct"
_NO = "false f no n 0 0.0 -1 -1.0 bad undesirable rejected incorrect"
_SPELLINGS = frozenset(f"{_YES} {_NO}".split())


def _values(column: Column) -> set[str]:
    return {sample.strip().lower() for sample in column.samples} - {""}


def is_boolean(column: Column) -> bool:
    """A CSV file spells its booleans out."""
    values = _values(column)
    return column.kind == "boolean" or (bool(values) and values <= {"true", "false"})


def is_verdict(column: Column) -> bool:
    values = _values(column)
    return is_boolean(column) or values >= {"true", "false"} or (bool(values) and values <= _SPELLINGS)


def judges(header: Header, label: Column, answer: Column) -> bool:
    """Whether to take the label for KTO's. To a model with a head, any but a boolean is a class."""
    if "label" in header.given or label.kind == "boolean":
        return True
    return not header.request.classifies and may_be_verdict(label, answer)


def may_be_verdict(column: Column, answer: Column) -> bool:
    """Any two words may stand for yes and no. A label that only repeats the answer does not judge it."""
    values = _values(column)
    if column.kind != "text":
        return is_verdict(column)
    return not values <= _values(answer) and (is_verdict(column) or len(values) <= 2)

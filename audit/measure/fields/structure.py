"""The structure of rows: their keys, roles and emptiness. Whole columns are walked at once, which keeps loops in C."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, compress, pairwise, repeat
from operator import contains, itemgetter
from typing import Any, NamedTuple

from audit.core.records import EVERY_ITEM, Path, Row

END_OF_THOUGHT = "</think>"
BLANK = frozenset({"", "[]", "{}", "null"})
# A template may well abridge a schema, so each of these is fed or left out as a whole.
_WHOLE = frozenset({"tools", "functions", "arguments"})
_CONTAINERS = frozenset({dict, list, tuple})
_DEEPEST = 16  # What lies deeper is one value.
_LONGEST_KEY = 40


class Slot(NamedTuple):
    """One value of a row. A text with reasoning at its start is two."""

    path: Path
    speaker: str = ""  # of the turn that it lies in
    is_last_turn: bool = False
    is_thought: bool = False

    def read(self, row: Row) -> Any:
        value: Any = row
        for step in self.path:
            value = value[step]
        if isinstance(value, str) and END_OF_THOUGHT in value:
            thought, _, reply = value.rpartition(END_OF_THOUGHT)
            return thought.replace("<think>", "").strip() if self.is_thought else reply
        return value


class Leaves(NamedTuple):
    """The values that many rows have at one path. A row stands once for each of its values."""

    path: Path
    rows: Sequence[int]
    values: list[Any]

    def filled(self) -> tuple[Sequence[int], list[Any]]:
        """The rows and values, without the empty ones."""
        if all(self.values):
            return self.rows, self.values
        is_filled = [value is not None and value != "" for value in self.values]
        return list(compress(self.rows, is_filled)), list(compress(self.values, is_filled))


class Outlines(NamedTuple):
    """Two values have the same slots and speakers if they are equal in both parts."""

    shared: Hashable
    own: Sequence[Hashable] | None = None  # of each value, where they differ

    @classmethod
    def joined(cls, keys: Sequence[str], parts: list["Outlines"]) -> "Outlines":
        """Of objects that all have these keys."""
        shared = tuple((key, part.shared, part.own is None) for key, part in zip(keys, parts, strict=True))
        varying = [part.own for part in parts if part.own is not None]
        return cls(shared, list(zip(*varying, strict=True)) if varying[1:] else next(iter(varying), None))


def is_a_name(key: str, speaker_keys: Collection[str]) -> bool:
    """Whether formatting may depend on the very value under this key."""
    return key in speaker_keys or key == "type"


def outlines(values: list[Any], key: str, speaker_keys: Collection[str], depth: int = 0) -> Outlines:
    kinds = set(map(type, values))
    if kinds == {str}:
        if is_a_name(key, speaker_keys):
            return Outlines("names", values)
        if min(map(len, values)) > len("null") and not any(map(contains, values, repeat(END_OF_THOUGHT))):
            return Outlines("texts")
        return Outlines("texts", [(value not in BLANK) + (END_OF_THOUGHT in value) for value in values])
    if kinds.isdisjoint((str, dict, list)) or (len(kinds) == 1 and (key in _WHOLE or depth == _DEEPEST)):
        return Outlines("values", [None if value is None else bool(value) for value in values])
    if kinds == {list}:
        items = list(chain.from_iterable(values))
        if {dict, list}.isdisjoint(map(type, items)):
            return Outlines("values", list(map(bool, values)))
        shared, own = outlines(items, "", speaker_keys, depth + 1)
        if own is None:
            return Outlines(("lengths", shared), list(map(len, values)))
        inner, edges = tuple(own), accumulate(map(len, values), initial=0)
        return Outlines(("lists", shared), [inner[start:stop] for start, stop in pairwise(edges)])
    if kinds == {dict} and (columns := _as_columns(values)) is not None:
        parts = [outlines(column, name, speaker_keys, depth + 1) for name, column in columns.items()]
        return Outlines.joined(list(columns), parts)
    found: list[Hashable] = [None] * len(values)
    forms: list[Any] = [tuple(value) if type(value) is dict else type(value) for value in values]
    for places in places_of(forms).values():
        shared, own = outlines([values[at] for at in places], key, speaker_keys, depth)
        for at, outline in zip(places, own or repeat(None), strict=False):
            found[at] = shared, outline
    return Outlines("mixed", found)


def _as_columns(objects: list[Row]) -> dict[str, list[Any]] | None:
    """None unless all have the same keys."""
    if set(map(len, objects)) == {len(objects[0])}:
        with suppress(KeyError):
            return {key: list(map(itemgetter(key), objects)) for key in objects[0]}
    return None


def values_at(values: Iterable[Any], path: Path) -> Iterable[Any]:
    for step in path:
        values = map(itemgetter(step), values)
    return values


def places_of(values: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    if values.count(values[0]) == len(values):  # Comparing is quicker than hashing.
        return {values[0]: list(range(len(values)))}
    places = defaultdict(list)
    for at, value in enumerate(values):
        places[value].append(at)
    return places


def slots_in(value: Any, slot: Slot, speaker_keys: Collection[str]) -> Iterator[Slot]:
    """Those that hold something. A list of plain values is one."""
    path = slot.path
    is_whole = path[-1] in _WHOLE or len(path) > _DEEPEST
    if isinstance(value, dict) and not is_whole:
        speaker = next((value[key] for key in speaker_keys if isinstance(value.get(key), str)), slot.speaker)
        for key, item in value.items():
            yield from slots_in(item, slot._replace(path=(*path, key), speaker=speaker), speaker_keys)
    elif isinstance(value, list) and not is_whole and not {dict, list}.isdisjoint(map(type, value)):
        for at, item in enumerate(value):
            is_last = slot.is_last_turn if slot.speaker else at == len(value) - 1
            yield from slots_in(item, slot._replace(path=(*path, at), is_last_turn=is_last), speaker_keys)
    elif isinstance(value, str):
        yield from [slot._replace(is_thought=True)] if END_OF_THOUGHT in value else []
        yield from [] if value in BLANK else [slot]
    elif value is not None and (type(value) not in _CONTAINERS or value):
        yield slot


def rewritten(row: Row, values: dict[Slot, Any]) -> Row:
    """A copy of `row` with these values in their slots."""
    result = dict(row)
    copies: dict[Path, Any] = {(): result}
    for slot, value in values.items():
        holder = copies[()]
        for depth, step in enumerate(slot.path[:-1], 1):
            if slot.path[:depth] not in copies:
                holder[step] = copies[slot.path[:depth]] = holder[step].copy()
            holder = holder[step]
        if isinstance(old := holder[slot.path[-1]], str) and END_OF_THOUGHT in old:
            thought, end, reply = old.rpartition(END_OF_THOUGHT)
            value = f"<think>\n{value}\n{end}{reply}" if slot.is_thought else f"{thought}{end}\n\n{value}"
        holder[slot.path[-1]] = value
    return result


def leaves_in(found: Leaves) -> Iterator[Leaves]:
    """The plain values inside these, path by path. A key that reads as text is a value, and no part of a path."""
    waiting = [found]
    while waiting:
        path, rows, values = found = waiting.pop()
        if _CONTAINERS.isdisjoint(map(type, values)):
            yield found
            continue
        inner: defaultdict[Path, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for row, value in zip(rows, values, strict=True):
            for step, item in _children(value) if len(path) <= _DEEPEST else _children(value, is_named=False):
                inner[step][0].append(row)
                inner[step][1].append(item)
        waiting += [Leaves((*path, *step), *own) for step, own in reversed(inner.items())]


def _children(value: Any, is_named: bool = True) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if not is_named or len(str(key)) > _LONGEST_KEY or str(key).count(" ") > 2:
                yield from (((), key), ((), item))
            else:
                yield (str(key),), item
    elif isinstance(value, list | tuple):
        are_numbers = {int, float}.issuperset(map(type, value))  # One stands for a whole vector.
        yield from (((EVERY_ITEM,) * is_named, item) for item in (value[:1] if are_numbers else value))
    else:
        yield (), value

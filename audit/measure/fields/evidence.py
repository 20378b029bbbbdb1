"""Finds out which values of a row are fed, by measuring altered copies of it with the run's own measurer.

First each text is replaced by a marker, and the markers are looked for in what is fed. What that does not show, such
as a role, a label or a weight, is then changed alone: it is fed if the measurements change with it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from audit.core.fields import field_name
from audit.core.measurements import Measurements
from audit.core.records import Flag, Json, Row
from audit.formats.base import RowBatch
from audit.measure.base import Measurer
from audit.measure.fields.meaning import MEDIA_KEY, REASONING_KEYS, Meaning, from_json, is_prose, meaning_of
from audit.measure.fields.structure import Slot, rewritten, slots_in

_MARKER = re.compile(r"zq(\d+)qz")
_PLACEHOLDER = re.compile("<(?:image|video|audio)>")
_CHANGE = " and so on"
_MOST_KINDS = 4096  # that are remembered
_MOST_CHANGED = 64  # kinds in one row. Any further one counts as not fed, and so is judged by its values.


@dataclass
class Probed:
    fed: list[Slot]
    unfed: list[Slot]

    @cached_property
    def fed_fields(self) -> list[str]:
        return list(dict.fromkeys(field_name(slot.path) for slot in self.fed))


class _Kind(NamedTuple):
    """Slots that are changed together."""

    field: str
    speaker: str
    is_thought: bool
    is_text: bool


class Prober:
    def __init__(self, measurer: Measurer, columns: list[str]) -> None:
        self._measurer, self._columns = measurer, columns
        self._acts: dict[_Kind, bool] = {}
        self._unread_reasoning: dict[tuple[str, str | int], bool] = {}  # by column and key

    def probe(self, rows: list[Row]) -> list[Probed]:
        slots = [
            [slot for name in self._columns for slot in slots_in(row[name], Slot((name,)), self._measurer.speaker_keys)]
            for row in rows
        ]
        markers = [self._markers(row, own) for row, own in zip(rows, slots, strict=True)]
        marked = self._measure(
            [
                rewritten(row, {slot: _marked(slot.read(row), f"zq{number}qz") for slot, number in own.items()})
                for row, own in zip(rows, markers, strict=True)
            ]
        )
        results = []
        for at, row in enumerate(rows):
            seen = self._markers_fed(marked, at)
            unseen: defaultdict[_Kind, list[Slot]] = defaultdict(list)
            for slot in slots[at]:
                if markers[at].get(slot) not in seen and not self._is_media(slot):
                    unseen[_Kind(field_name(slot.path), slot.speaker, slot.is_thought, slot in markers[at])].append(
                        slot
                    )
            # Where the markers showed nothing, what is learnt from this row says nothing of another structure.
            acts = self._acts if seen else {}
            self._change_each(row, unseen, acts, needs_ids=bool(seen))
            unfed = dict.fromkeys(slot for kind, own in unseen.items() if not acts.get(kind) for slot in own)
            lost = [slot._replace(is_last_turn=True) if self._is_never_read(row, slot) else slot for slot in unfed]
            results.append(Probed([slot for slot in slots[at] if slot not in unfed], lost))
        return results

    def _measure(self, rows: list[Row]) -> Measurements:
        return self._measurer.measure(RowBatch(rows))

    def _is_never_read(self, row: Row, slot: Slot) -> bool:
        """Earlier reasoning is stripped on purpose only if it is fed where its turn is the last."""
        if slot.is_last_turn or slot.path[-1] not in REASONING_KEYS or not slot.speaker:
            return False
        column, turn = str(slot.path[0]), slot.path[1]
        if isinstance(turn, int) and (column, slot.path[-1]) not in self._unread_reasoning:
            ended = self._measure([rewritten(row | {column: row[column][: turn + 1]}, {slot: "zq0qz"})])
            is_measured = not ended.columns["flags"][0] & Flag.UNMEASURED
            self._unread_reasoning[column, slot.path[-1]] = is_measured and not self._markers_fed(ended, 0)
        return self._unread_reasoning.get((column, slot.path[-1]), False)

    def _is_media(self, slot: Slot) -> bool:
        """An altered path is never opened."""
        return bool(slot.speaker) and any(MEDIA_KEY.fullmatch(str(step)) for step in slot.path[1:])

    def _markers(self, row: Row, slots: list[Slot]) -> dict[Slot, int]:
        """The turns that two columns share get the same markers, so that they stay shared."""
        numbers: dict[Hashable, int] = {}
        markers = {}
        for slot in slots:
            value, key = slot.read(row), str(slot.path[-1])
            if not isinstance(value, str | list | dict) or self._is_media(slot):
                continue
            if isinstance(value, str) and len(slot.path) > 1:
                if key in self._measurer.speaker_keys or (meaning_of(key) is Meaning.TAG and not is_prose(value)):
                    continue  # Formatting may depend on its very value.
                markers[slot] = numbers.setdefault((slot.path[1:], slot.is_thought, value), len(numbers))
            else:
                markers[slot] = numbers.setdefault(slot, len(numbers))
        return markers

    def _markers_fed(self, measurements: Measurements, row: int) -> set[int]:
        engine = self._measurer.engine
        if engine is None or measurements.columns["flags"][row] & Flag.UNMEASURED:
            return set()
        fed = "".join(engine.decode(sequence.ids[row]) for sequence in measurements.sequences)
        return set(map(int, _MARKER.findall(fed.replace(" ", "").replace("#", "").lower())))

    def _change_each(self, row: Row, unseen: dict[_Kind, list[Slot]], acts: dict[_Kind, bool], needs_ids: bool) -> None:
        """Adds to `acts`. With `needs_ids`, a text is not fed just because a change makes the row unreadable."""
        if len(acts) > _MOST_KINDS:
            acts.clear()
        if not (kinds := [kind for kind in unseen if kind not in acts][:_MOST_CHANGED]):
            return
        changed = [rewritten(row, {slot: _changed(slot.read(row)) for slot in unseen[kind]}) for kind in kinds]
        measurements = self._measure([row, *changed])
        for at, kind in enumerate(kinds, 1):
            is_refused = measurements.columns["flags"][at] & Flag.UNMEASURED
            acts[kind] = _effect(measurements, at) != _effect(measurements, 0)
            acts[kind] &= not (is_refused and kind.is_text and needs_ids)


def _effect(measurements: Measurements, row: int) -> list[object]:
    figures = [values[row] for values in measurements.columns.values()]
    return [*figures, *(sequence.ids[row].tobytes() for sequence in measurements.sequences)]


def _marked(value: Any, marker: str, keeps_text: bool = False) -> Any:
    """JSON stays JSON of the same form, since templates and trainers parse it."""
    if isinstance(value, str):
        inner = from_json(value)
        if isinstance(inner, list | dict):
            with suppress(RecursionError):
                return json.dumps(_marked(inner, marker, keeps_text=True))
        return value + marker if keeps_text else "".join(_PLACEHOLDER.findall(value)) + marker
    if isinstance(value, dict):
        if isinstance(function := value.get("function"), dict):  # as OpenAI wraps a tool or a call
            return value | {"function": _marked_object(function, marker)}
        return _marked_object(value, marker)
    if isinstance(value, list):
        items = [_marked(item, marker, keeps_text) if isinstance(item, str | dict) else item for item in value]
        return [*items, marker] if keeps_text and items == value else items
    return value


def _marked_object(value: Json, marker: str) -> Json:
    texts = (key for key, own in value.items() if isinstance(own, str) and (key == "name" or is_prose(own)))
    return value | ({key: value[key] + marker for key in texts} or {marker: marker})


def _changed(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return type(value)(not value)
    if isinstance(value, list) and {int, float, bool}.issuperset(map(type, value)):
        return list(map(_changed, value))
    return _marked(value, _CHANGE, keeps_text=True)

"""Decides the fate of values that are not fed: metadata, or content that is left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from audit.core import fields
from audit.core.fields import LEFT_OUT, METADATA, FieldFate, FieldIntent, field_name, without_indexes
from audit.core.records import EVERY_ITEM
from audit.measure.base import Measurer
from audit.measure.fields.meaning import (
    REASONING_KEYS,
    Meaning,
    from_json,
    is_a_copy,
    is_content,
    is_prose,
    may_hold_content,
    meaning_along,
    names_a_target,
    strings_in,
    words_in,
)
from audit.measure.fields.structure import Leaves, Slot

_LONG_QUESTION = 1500  # characters
_MANY_WORDS = 32
_ANSWER_ROLES = ("completion", "chosen", "target", "messages", "label", "answers", "spans", "choices", "positive")
_ANSWERERS = ("assistant", "gpt")
_TURN_TEXTS = ("content", "value", "text")
# Any other speaker's name may be a user's text, which a report must not need.
_SPEAKERS = "system developer user human assistant gpt model tool function function_call tool_call observation ipython"


@dataclass
class FieldJudge:
    """For one batch."""

    measurer: Measurer
    intent: FieldIntent
    columns: list[str]
    texts_fed: Callable[[int], list[str]]  # of a row

    def __post_init__(self) -> None:
        self._roles, shape = self.measurer.layout.columns, self.measurer.shape
        self._has_answers = not self._roles.keys().isdisjoint(_ANSWER_ROLES)
        self._has_only_prompts = not (self._has_answers or shape.learns_its_tokens or shape.has_target)
        is_rewarded = self.intent.names_shape or not {"reward_model", "ground_truth"}.isdisjoint(self.columns)
        self._generates = self._has_only_prompts and is_rewarded

    def fates(self, leaves: Leaves, lost_from: int = 0, slot: Slot | None = None) -> Mapping[FieldFate, Sequence[int]]:
        """The rows with each fate. Nothing under the step `lost_from` is fed. `slot` is given for a read column."""
        column, *steps = leaves.path
        path = (*str(column).split("."), *steps)
        lost_from += len(path) - len(leaves.path)
        meaning, decisive = meaning_along(path, lost_from)
        if slot and (_is_reasoning(slot) or _is_a_turns_text(slot)):
            meaning = Meaning.INPUT
        named = decisive if self.intent.shows_text else min(decisive, lost_from)  # Deeper keys may be the user's words.
        field = field_name(path[: named + 1]) + (" <think>" if slot and slot.is_thought else "")
        rows, values = leaves.filled()
        if excuse := self._excuse(without_indexes(field_name(path)), meaning, slot):
            return {FieldFate(field, METADATA, excuse): rows}

        is_nested = not set(path[named + 1 :]) <= {EVERY_ITEM}
        kinds = set(map(type, values))
        texts = values if kinds == {str} else list(strings_in(values if str in kinds else ()))
        lost = self._lost(field, meaning, slot, holds_objects=is_nested or len(texts) < len(values))
        meaning = self._as_judged(meaning, is_inside_an_object=not slot and not set(steps) <= {EVERY_ITEM})
        if self._has_only_prompts and not slot and names_a_target(str(path[0])):
            meaning = Meaning.OUTPUT
        if not may_hold_content(texts, meaning):
            return {FieldFate(field, METADATA, fields.NOT_TEXT): rows}
        wordy = _rows_of_many_phrases(rows, values) if meaning is Meaning.UNKNOWN and len(path) > 1 else set()
        is_a_column = not steps
        by_reason = defaultdict(list)
        for row, value in zip(rows, values, strict=True):
            own = Meaning.CONTEXT if row in wordy else meaning
            if not (lost_texts := _content_in(value, own)):
                by_reason[fields.NOT_TEXT].append(row)
            elif not lost.speaker and self._are_copies(
                lost_texts, row, str(path[-1]), own, value if is_a_column or row in wordy else None
            ):
                by_reason[fields.A_COPY].append(row)
            elif len(path) == 1 and self._is_passed_over(value, own):
                by_reason[fields.NOT_CHOSEN].append(row)
            else:
                by_reason[""].append(row)
        return {FieldFate(field, METADATA, reason) if reason else lost: own for reason, own in by_reason.items()}

    def is_declared(self, dotted: str) -> bool:
        return any(f"{dotted}.".startswith(f"{without_indexes(name)}.") for name in self.intent.metadata)

    def _excuse(self, dotted: str, meaning: Meaning, slot: Slot | None) -> str | None:
        """Why the field is metadata, whatever it holds."""
        if self.is_declared(dotted):
            return fields.DECLARED
        if meaning is Meaning.REFERENCE:
            return fields.FOR_GRADING
        if slot and slot.speaker:
            if self._generates and self.measurer.asks_trainer and slot.is_last_turn and slot.speaker in _ANSWERERS:
                return fields.FOR_GRADING  # The trainer takes it off, and generates in its place.
            is_in_a_list = len(slot.path) > 2
            is_earlier = (is_in_a_list and not slot.is_last_turn) or slot.path[0] == self._roles.get("prompt")
            return fields.OLD_REASONING if _is_reasoning(slot) and is_earlier else None
        # A trainer that generates hands the other columns to its reward.
        is_for_the_prompt = meaning in (Meaning.INPUT, Meaning.CONTEXT, Meaning.QUESTION)
        return fields.FOR_GRADING if self._generates and not is_for_the_prompt else None

    def _as_judged(self, meaning: Meaning, is_inside_an_object: bool) -> Meaning:
        """How little may be content depends on whether the example has an answer without it."""
        if self._has_only_prompts and is_inside_an_object:  # It may be the answer, which could not be read.
            return {Meaning.ANSWER: Meaning.OUTPUT, Meaning.UNKNOWN: Meaning.CONTEXT}.get(meaning, meaning)
        if meaning is Meaning.ANSWER and (self._has_answers or self._has_only_prompts):
            return Meaning.UNKNOWN  # A short one is a final result, to check with.
        return Meaning.ANSWER if meaning is Meaning.OUTPUT and self._has_answers else meaning

    def _lost(self, field: str, meaning: Meaning, slot: Slot | None, holds_objects: bool) -> FieldFate:
        if slot and meaning.is_content and self.measurer.layout.conversational:
            speaker = slot.speaker if _is_a_turns_text(slot) and not slot.is_thought else ""
            speaker = speaker if speaker.lower() in ("", *_SPEAKERS.split()) else "some"
            is_handed_over = slot.speaker or slot.path[0] == self._roles.get("tools")
            if self.measurer.asks_trainer:
                return FieldFate(field, LEFT_OUT, fields.DROPPED_BY_TRAINER, speaker)
            if is_handed_over:
                return FieldFate(field, LEFT_OUT, fields.DROPPED_BY_TEMPLATE, speaker)
        return FieldFate(field, LEFT_OUT, fields.UNREAD, holds_objects=holds_objects)

    def _are_copies(self, texts: list[str], row: int, key: str, meaning: Meaning, whole_cell: Any) -> bool:
        """A word from inside an object may stand in the example by chance, and an answer may in its question."""
        fed = self.texts_fed(row)
        is_an_answer = meaning in (Meaning.OUTPUT, Meaning.ANSWER) and self._has_only_prompts
        return all(
            text in fed or is_a_copy(text, key, fed, not is_an_answer and (text == whole_cell or is_prose(text)))
            for text in texts
        )

    def _is_passed_over(self, value: Any, meaning: Meaning) -> bool:
        """Whoever names one column as the whole text does not mean the short question that led to it."""
        is_chosen = self.intent.names_columns and list(self._roles) == ["text"]
        return is_chosen and meaning is Meaning.QUESTION and len(value) < _LONG_QUESTION


def _content_in(value: Any, meaning: Meaning) -> list[str]:
    """An output is content even where it is a number, and so is an input that spells numbers as JSON."""
    if not isinstance(value, str):
        return [str(value)] if meaning is Meaning.OUTPUT else []
    inner = value if meaning in (Meaning.OUTPUT, Meaning.INPUT) else from_json(value)
    return [text for text in strings_in(inner) if is_content(text, meaning)]


def _rows_of_many_phrases(rows: Sequence[int], values: list[Any]) -> set[int]:
    """Short lines add up to content, which a tag for each word does not."""
    words: Counter[int] = Counter()
    for row, value in zip(rows, values, strict=True):
        if isinstance(value, str) and " " in value:
            words[row] += words_in(value)
    return {row for row, count in words.items() if count >= _MANY_WORDS}


def _is_reasoning(slot: Slot) -> bool:
    return slot.is_thought or bool(slot.speaker and slot.path[-1] in REASONING_KEYS)


def _is_a_turns_text(slot: Slot) -> bool:
    """Its content, or a part of that."""
    keys = [step for step in slot.path[1:] if isinstance(step, str)]
    return bool(slot.speaker) and set(keys) <= set(_TURN_TEXTS)

"""A prompt with two answers, of which one is preferred. The prompt may be their common start."""

from __future__ import annotations

import os

import numpy as np

from audit.core.measurements import Measurements
from audit.core.records import Flag, Layout, Row
from audit.shapes.builder import Builder, Example, Formatting, Loss, Passage, SequenceKind
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import (
    MESSAGES,
    PROMPT,
    TALK,
    Role,
)
from audit.shapes.parts.message_prompt import MessagePrompt
from audit.shapes.parts.prompt_columns import PROMPT_EXTRAS, PromptedShape, prompt_columns, with_prompt_extras
from audit.shapes.parts.string_prompt import StringPrompt

CHOSEN = Role("chosen", ("chosen",), TALK)
REJECTED = Role("rejected", ("rejected",), TALK)
_SIDES = (SequenceKind("chosen"), SequenceKind("rejected"))
_ANSWER_CUE = "\n\nAssistant:"


class Preference(PromptedShape):
    name = "preference"
    description = "preference pairs"
    needs = (CHOSEN, REJECTED)
    may_have = (PROMPT, *PROMPT_EXTRAS)
    why_no_ids = "preference trainers need the text"

    def find(self, header: Header) -> Found:
        found = header.find(CHOSEN, REJECTED) | prompt_columns(header)
        found.pop("completion", None)
        question = header.named("question", "text") or header.named("input", "text")
        if "prompt" not in found and (column := question or header.find(MESSAGES).get("messages")):
            found["prompt"] = column
        return with_prompt_extras(header, found)

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        return (MessagePreference if layout.conversational else StringPreference)(layout, formatting)


def _compare_sides(measurements: Measurements) -> None:
    chosen, rejected = (sequence.ids for sequence in measurements.sequences)
    divergence = chosen.common_prefix(rejected)
    measurements.flag(divergence == np.maximum(chosen.lengths, rejected.lengths), Flag.SAME_SIDES)
    measurements.columns |= {
        "chosen_length": chosen.lengths,
        "rejected_length": rejected.lengths,
        "divergence": divergence,
    }


class MessagePreference(MessagePrompt):
    sequences = _SIDES
    loss = Loss.AFTER_PROMPT
    answer_roles = ("chosen", "rejected")

    def review(self, measurements: Measurements) -> None:
        _compare_sides(measurements)


class StringPreference(StringPrompt):
    sequences = _SIDES
    loss = Loss.AFTER_PROMPT

    def review(self, measurements: Measurements) -> None:
        _compare_sides(measurements)

    def _parts(self, row: Row) -> tuple[str, str, str]:
        chosen, rejected = self.text(row, "chosen"), self.text(row, "rejected")
        if "prompt" in self.columns:
            return self.prompt(row), chosen, rejected
        shared = len(os.path.commonprefix([chosen, rejected]))  # noqa: RUF071
        if shared == min(len(chosen), len(rejected)) or chosen[shared - 1 : shared] == " ":
            shared = max(shared - 1, 0)  # As TRL splits them.
        return chosen[:shared], chosen[shared:], rejected[shared:]

    def build(self, row: Row) -> Example:
        prompt, chosen, rejected = self._parts(row)
        example = Example((prompt + self.with_eos(chosen), prompt + self.with_eos(rejected)), prompt + chosen, prompt)
        return example if chosen and rejected else example.unanswered()

    def _sides(self, row: Row) -> list[Passage]:
        return self.cell_passages(row, {"chosen": "answer", "rejected": "rejected"})

    def prompt_passage(self, row: Row) -> Passage | None:
        if "prompt" in self.columns:
            return super().prompt_passage(row)
        prompt = self._parts(row)[0]
        # The common prefix may run into the answers, whose first word must stay whole.
        whole = len(prompt[: max(prompt.rfind(" "), prompt.rfind("\n"), 0)].rstrip()) or len(prompt)
        if _ANSWER_CUE in prompt:
            whole = prompt.rindex(_ANSWER_CUE) + len(_ANSWER_CUE)
        return Passage(prompt[:whole], tuple(side.places[0] for side in self._sides(row)))

    def passages(self, row: Row) -> list[Passage]:
        if "prompt" in self.columns or not (shared := self.prompt_passage(row)):
            return super().passages(row)
        answers = [side.part(len(shared.text), len(side.text)) for side in self._sides(row)]
        return self.context_in(shared) + answers

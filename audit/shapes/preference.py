"""A prompt with two answers, of which one is preferred. The prompt may be their common start."""

from __future__ import annotations

from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import MESSAGES, TALK, Role
from audit.shapes.prompt import PromptedShape, prompt_columns, with_prompt_extras

CHOSEN = Role("chosen", ("chosen",), TALK)
REJECTED = Role("rejected", ("rejected",), TALK)


class Preference(PromptedShape):
    name = "preference"
    description = "preference pairs"
    needs = (CHOSEN, REJECTED)
    why_no_ids = "preference trainers need the text"

    def find(self, header: Header) -> Found:
        found = header.find(CHOSEN, REJECTED) | prompt_columns(header)
        found.pop("completion", None)
        question = header.named("question", "text") or header.named("input", "text")
        if "prompt" not in found and (column := question or header.find(MESSAGES).get("messages")):
            found["prompt"] = column
        return with_prompt_extras(header, found)

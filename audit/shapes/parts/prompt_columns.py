"""Finds the columns of the shapes that begin with a prompt."""

from __future__ import annotations

from audit.core.records import Layout
from audit.shapes.base import Shape, layout_of
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import CHAT_EXTRAS, COMPLETION, HISTORY, INPUT, PROMPT, SYSTEM, plain_name

PROMPT_EXTRAS = (INPUT, HISTORY, *CHAT_EXTRAS)


def prompt_columns(header: Header) -> Found:
    """The prompt, its answer, and the second field of an Alpaca prompt."""
    found = header.find(PROMPT, COMPLETION)
    prompt = header.usual(PROMPT)
    is_alpaca = prompt is not None and plain_name(prompt.name) == "instruction"
    if is_alpaca and "completion" not in found and (answer := header.named("answer")):
        found["completion"] = answer
    extra = header.usual(INPUT)
    has_both = prompt is not None and header.usual(COMPLETION) is not None
    if extra and (is_alpaca or (plain_name(extra.name) == "input" and has_both)):
        found["input"] = extra
    return found | header.told(INPUT)


def is_conversational(found: Found) -> bool:
    return any(column.kind in ("messages", "message") for role, column in found.items() if role != "history")


def with_prompt_extras(header: Header, found: Found) -> Found:
    """Adds what else belongs to the prompt, which depends on whether it is made of messages."""
    if is_conversational(found):
        return {role: column for role, column in found.items() if role != "input"} | header.find(*CHAT_EXTRAS)
    if "prompt" not in found:
        return found
    # Trainers that read Alpaca's columns read its system prompt too. Beside another prompt, the user must say.
    is_alpaca = plain_name(found["prompt"].name) == "instruction"
    return found | header.find(HISTORY) | (header.find(SYSTEM) if is_alpaca else header.told(SYSTEM))


class PromptedShape(Shape):
    note_on_cut_ends = "Prompts were cut from the end. If theirs hold the question, use --side left."

    def layout(self, header: Header, found: Found) -> Layout:
        return layout_of(self.name, found, is_conversational(found))

"""Prompts alone, for a model to generate from, and what all shapes that begin with a prompt share."""

from __future__ import annotations

from audit.core.records import Layout
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Formatting
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import CHAT_EXTRAS, COMPLETION, HISTORY, INPUT, MESSAGES, PROMPT, SYSTEM, plain_name
from audit.shapes.parts.message_prompt import MessagePrompt
from audit.shapes.parts.string_prompt import SharedStartPrompt, StringPrompt
from audit.shapes.parts.template import TemplateBuilder


class PromptedShape(Shape):
    may_have = (PROMPT, INPUT, HISTORY, *CHAT_EXTRAS)
    note_on_cut_ends = "Prompts were cut from the end. If theirs hold the question, use --side left."

    def layout(self, header: Header, found: Found) -> Layout:
        return layout_of(self.name, found, _is_conversational(found))

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        if layout.template:
            return TemplateBuilder(layout, formatting, ends_with_eos=self.learns_its_tokens)
        if layout.conversational:
            return MessagePrompt(layout, formatting)
        return (StringPrompt if "prompt" in layout.columns else SharedStartPrompt)(layout, formatting)


class Prompt(PromptedShape):
    name = "prompt"
    description = "prompts alone"
    needs = (PROMPT,)
    is_easily_mistaken = True
    learns_its_tokens = False

    def find(self, header: Header) -> Found:
        found = prompt_columns(header)
        found.pop("completion", None)
        if "prompt" not in found and header.request.shape:
            other = header.find(MESSAGES).get("messages") or header.given.get("text")
            found |= {"prompt": other} if other else {}
        return with_prompt_extras(header, found)

    def template_layout(self, header: Header, fields: Found, template: str) -> Layout:
        return layout_of(self.name, fields, template=template)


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


def _is_conversational(found: Found) -> bool:
    return any(column.kind in ("messages", "message") for role, column in found.items() if role != "history")


def with_prompt_extras(header: Header, found: Found) -> Found:
    """Adds what else belongs to the prompt, which depends on whether it is made of messages."""
    if _is_conversational(found):
        return {role: column for role, column in found.items() if role != "input"} | header.find(*CHAT_EXTRAS)
    if "prompt" not in found:
        return found
    # Trainers that read Alpaca's columns read its system prompt too. Beside another prompt, the user must say.
    is_alpaca = plain_name(found["prompt"].name) == "instruction"
    return found | header.find(HISTORY) | (header.find(SYSTEM) if is_alpaca else header.told(SYSTEM))

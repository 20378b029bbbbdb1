"""Prompts alone, for a model to generate from."""

from __future__ import annotations

from audit.core.records import Layout
from audit.shapes.base import layout_of
from audit.shapes.builder import Builder, Formatting
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import (
    MESSAGES,
    PROMPT,
)
from audit.shapes.parts.message_prompt import MessagePrompt
from audit.shapes.parts.prompt_columns import PROMPT_EXTRAS, PromptedShape, prompt_columns, with_prompt_extras
from audit.shapes.parts.string_prompt import StringPrompt
from audit.shapes.parts.template import TemplateBuilder


class Prompt(PromptedShape):
    name = "prompt"
    description = "prompts alone"
    needs = (PROMPT,)
    may_have = PROMPT_EXTRAS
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

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        if layout.template:
            return TemplateBuilder(layout, formatting, ends_with_eos=False)
        return (MessagePrompt if layout.conversational else StringPrompt)(layout, formatting)

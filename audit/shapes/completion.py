"""A prompt, and the one answer that is learnt."""

from __future__ import annotations

from audit.core.errors import AuditError
from audit.core.records import Layout, Row
from audit.shapes.base import layout_of
from audit.shapes.builder import Builder, Example, Formatting, Loss
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import (
    COMPLETION,
    INPUT,
    MESSAGES,
    PROMPT,
    SOURCE,
    TARGET,
    TEXT,
)
from audit.shapes.parts.message_prompt import MessagePrompt
from audit.shapes.parts.prompt_columns import PROMPT_EXTRAS, PromptedShape, prompt_columns, with_prompt_extras
from audit.shapes.parts.string_prompt import StringPrompt
from audit.shapes.parts.template import TemplateBuilder, field_role


class Completion(PromptedShape):
    name = "completion"
    description = "prompt and completion"
    needs = (PROMPT, COMPLETION)
    may_have = PROMPT_EXTRAS
    is_easily_mistaken = True

    def find(self, header: Header) -> Found:
        return with_prompt_extras(header, completion_columns(header))

    def is_suggested(self, header: Header, found: Found) -> bool:
        if not super().is_suggested(header, found):
            return False
        # Beside messages these are the same example stored twice. TRL takes the messages, unless the names are its own.
        has_trl_names = (found["prompt"].name, found["completion"].name) == ("prompt", "completion")
        return has_trl_names or bool(header.told(PROMPT, COMPLETION, INPUT)) or not header.find(MESSAGES)

    def suits_template(self, header: Header, fields: Found) -> bool:
        return len(fields) > 1 and not header.is_classified

    def template_layout(self, header: Header, fields: Found, template: str) -> Layout:
        answer = header.given.get("completion") or list(fields.values())[-1]
        if field_role(answer.spelling) not in fields:
            raise AuditError(f"--template does not hold {field_role(answer.spelling)}. Add it where the answer goes.")
        return layout_of(self.name, fields | {"completion": answer}, template=template)

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        if layout.template:
            return TemplateBuilder(layout, formatting, ends_with_eos=True)
        return completion_builder(layout, formatting)


def completion_columns(header: Header) -> Found:
    """A source and a target are a prompt and its answer, to a model that has no encoder."""
    found, pair = prompt_columns(header), header.find(SOURCE, TARGET)
    if len(pair) == 2 and not header.find(PROMPT, TEXT, MESSAGES) and not header.told(SOURCE, TARGET):
        return {"prompt": pair["source"], "completion": pair["target"]}
    return found


def completion_builder(layout: Layout, formatting: Formatting) -> Builder:
    return (MessageCompletion if layout.conversational else StringCompletion)(layout, formatting)


class StringCompletion(StringPrompt):
    loss = Loss.AFTER_PROMPT

    def build(self, row: Row) -> Example:
        prompt, answer = self.prompt(row), self.text(row, "completion")
        example = Example((prompt + self.with_eos(answer),), prompt + answer, prompt)
        return example if answer else example.unanswered()


class MessageCompletion(MessagePrompt):
    loss = Loss.AFTER_PROMPT
    answer_roles = ("completion",)

"""A prompt and one answer, which is learnt, or has a label that says whether it is wanted."""

from __future__ import annotations

from audit.core.errors import AuditError
from audit.core.records import Layout
from audit.shapes.base import layout_of
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import COMPLETION, INPUT, LABEL, MESSAGES, PROMPT, SOURCE, TARGET, TEXT
from audit.shapes.parts.template import field_role
from audit.shapes.prompt import PromptedShape, prompt_columns, with_prompt_extras


class Completion(PromptedShape):
    name = "completion"
    description = "prompt and completion"
    needs = (PROMPT, COMPLETION)
    is_easily_mistaken = True

    def find(self, header: Header) -> Found:
        return with_prompt_extras(header, _completion_columns(header))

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


class Kto(PromptedShape):
    name = "kto"
    description = "KTO rows"
    needs = (PROMPT, COMPLETION, LABEL)
    label_is_class = False
    why_no_ids = "preference trainers need the text"

    def find(self, header: Header) -> Found:
        return with_prompt_extras(header, _completion_columns(header) | header.find(LABEL))

    def is_suggested(self, header: Header, found: Found) -> bool:
        return super().is_suggested(header, found) and (found["label"].kind == "boolean" or "label" in header.given)


def _completion_columns(header: Header) -> Found:
    """A source and a target are a prompt and its answer, to a model that has no encoder."""
    found, pair = prompt_columns(header), header.find(SOURCE, TARGET)
    if len(pair) == 2 and not header.find(PROMPT, TEXT, MESSAGES) and not header.told(SOURCE, TARGET):
        return {"prompt": pair["source"], "completion": pair["target"]}
    return found

"""The shapes that begin with a prompt: alone, with an answer, with a label on that answer, or with two answers."""

from audit.core.errors import AuditError
from audit.core.records import Column, Layout
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Formatting
from audit.shapes.header import (
    CHAT_EXTRAS,
    COMPLETION,
    HISTORY,
    INPUT,
    MESSAGES,
    PROMPT,
    SOURCE,
    SYSTEM,
    TALK,
    TARGET,
    TEXT,
    Found,
    Header,
    Role,
    plain_name,
)
from audit.shapes.parts.prompts import MessagePrompt, SharedStartPrompt, StringPrompt
from audit.shapes.parts.template import TemplateBuilder, field_role
from audit.shapes.parts.verdicts import VERDICT, is_verdict, judges

CHOSEN = Role("chosen", ("chosen",), TALK)
REJECTED = Role("rejected", ("rejected", "rejected_response"), TALK)


class PromptedShape(Shape):
    may_have = (PROMPT, INPUT, HISTORY, *CHAT_EXTRAS)
    has_prompt = True

    def layout(self, header: Header, found: Found) -> Layout:
        # ms-swift makes messages of its columns.
        as_messages = _is_query(found.get("prompt")) and not header.given and header.request.has_chat_template()
        return layout_of(self.name, found, as_messages or _is_conversational(found))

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
    if "prompt" not in found and (query := _query(header)):
        found = {"prompt": query} | found
    prompt = header.usual(PROMPT)
    is_alpaca = prompt is not None and plain_name(prompt.name) == "instruction"
    if is_alpaca and "completion" not in found and (answer := header.named("answer")):
        found["completion"] = answer
    extra = header.usual(INPUT)
    has_both = prompt is not None and header.usual(COMPLETION) is not None
    if extra and (is_alpaca or (plain_name(extra.name) == "input" and has_both)):
        found["input"] = extra
    return found | header.told(INPUT)


def _query(header: Header) -> Column | None:
    """ms-swift's name for a prompt. To a model that does not generate, a query is a text to compare or classify."""
    generates = not (header.request.classifies or header.request.embeds)
    is_answered = header.named("response", *TALK) is not None
    return header.named("query", "text") if (generates and is_answered) or header.request.shape else None


def _is_query(prompt: Column | None) -> bool:
    return prompt is not None and plain_name(prompt.name) == "query"


def _is_conversational(found: Found) -> bool:
    return any(column.kind in ("messages", "message") for role, column in found.items() if role != "history")


def with_prompt_extras(header: Header, found: Found) -> Found:
    """Adds what else belongs to the prompt, which depends on whether it is made of messages."""
    if _is_conversational(found):
        return {role: column for role, column in found.items() if role != "input"} | header.find(*CHAT_EXTRAS)
    if "prompt" not in found:
        return found
    # Trainers that read Alpaca's or ms-swift's columns read the system prompt too. Beside others, the user must say.
    reads_system = plain_name(found["prompt"].name) in ("instruction", "query")
    return found | header.find(HISTORY) | (header.find(SYSTEM) if reads_system else header.told(SYSTEM))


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
    needs = (PROMPT, COMPLETION, VERDICT)
    label_is_class = False
    label_is_verdict = True
    why_no_ids = "preference trainers need the text"

    def find(self, header: Header) -> Found:
        return with_prompt_extras(header, _completion_columns(header) | header.find(VERDICT))

    def is_suggested(self, header: Header, found: Found) -> bool:
        return super().is_suggested(header, found) and judges(header, found["label"], found["completion"])

    def other_readings(self, header: Header, found: Found) -> list[list[str]]:
        return [] if is_verdict(found["label"]) else [["--shape", Completion.name]]


def _completion_columns(header: Header) -> Found:
    """A source and a target are a prompt and its answer, to a model that has no encoder."""
    found, pair = prompt_columns(header), header.find(SOURCE, TARGET)
    if len(pair) == 2 and not header.find(PROMPT, TEXT, MESSAGES) and not header.told(SOURCE, TARGET):
        return {"prompt": pair["source"], "completion": pair["target"]}
    return found


class Preference(PromptedShape):
    name = "preference"
    description = "preference pairs"
    needs = (CHOSEN, REJECTED)
    why_no_ids = "preference trainers need the text"

    def find(self, header: Header) -> Found:
        found = header.find(CHOSEN, REJECTED) | prompt_columns(header)
        answer = found.pop("completion", None)
        if answer and "chosen" not in found and header.named("rejected_response"):  # As ms-swift stores a pair.
            found = {"chosen": answer} | found
        question = header.named("question", "text") or header.named("input", "text")
        if "prompt" not in found and (column := question or header.find(MESSAGES).get("messages")):
            found["prompt"] = column
        return with_prompt_extras(header, found)

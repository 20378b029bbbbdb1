"""A list of messages, of which the assistant's are learnt."""

from __future__ import annotations

from audit.core.errors import TemplateFault
from audit.core.plain_turns import plain_turns
from audit.core.records import Flag, Json, Layout, Message, Row, Span
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Example, Formatting, Loss, Passage
from audit.shapes.detection.header import Found, Header
from audit.shapes.detection.roles import CHAT_EXTRAS, MESSAGES, Role
from audit.shapes.dialogue import Dialogue, exchange_marks, list_keeper
from audit.shapes.parts.chat_flaws import is_a_plain_exchange
from audit.shapes.parts.messages import (
    MessagesBuilder,
    as_list,
    is_trained,
    message_passages,
    role_of,
    says_something,
    texts_of,
    turns_of,
)


class Chat(Shape):
    name = "chat"
    description = "chat"
    needs: tuple[Role, ...] = (MESSAGES,)
    may_have = CHAT_EXTRAS
    is_divisible = True

    def layout(self, header: Header, found: Found) -> Layout:
        return layout_of(self.name, found, conversational=True)

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        return ChatBuilder(layout, formatting)


class ChatBuilder(MessagesBuilder):
    loss = Loss.ANSWERS

    def build(self, row: Row) -> Example:
        messages = row[self.columns["messages"]]
        plain = plain_turns(messages) if len(self.columns) == 1 else None
        if plain:
            variables: Json = {}
        else:
            messages, variables = self.conversation(row, "messages"), self.variables(row)
        try:
            text, spans = self.chat.render_with_answers(messages, variables, plain)
        except TemplateFault as fault:
            return self.refused(messages, fault)
        if plain and spans and self._is_sound(*plain, text):
            return Example((text,), "\n".join(plain[1]), None, spans, is_plain_chat=True)
        answers = [message for message in messages if message["role"] == "assistant"]
        trained = list(filter(is_trained, answers))
        if len(trained) < len(answers):
            spans = _trained_spans(text, spans, answers)
        example = self.reviewed(Example((text,), answers=spans), messages, variables, answers_from=0)
        if not spans and not example.flags & Flag.MALFORMED_CHAT:
            is_weightless = answers and not trained
            return example._replace(detail="every answer has weight 0" if is_weightless else "it has no assistant turn")
        return example if any(map(says_something, trained)) else example.unanswered()

    def _is_sound(self, roles: tuple[str, ...], texts: list[str], rendered: str) -> bool:
        """A quick way to know that reviewing a plain conversation would find nothing."""
        if not is_a_plain_exchange(roles, True) or not texts[-1].strip():
            return False
        return self.chat.copies_all(roles) or all(map(rendered.__contains__, map(str.strip, texts)))

    def passages(self, row: Row) -> list[Passage]:
        column = self.columns["messages"]
        return self.cell_passages(row, {"system": "context"}) + [
            passage._replace(role="answer") if role_of(message) == "assistant" and is_trained(message) else passage
            for message, passage in message_passages(row[column], column, self.rendered(row))
            if message.get("from") != "function_call"  # A cut call would be broken JSON.
        ]

    def dialogue(self, row: Row) -> Dialogue:
        column = self.columns["messages"]
        messages = as_list(row[column])
        turns = turns_of(messages)
        keeping = list_keeper(row | {column: messages}, [column], len(turns))
        return Dialogue(column, turns, exchange_marks(turns), keeping)


def _trained_spans(text: str, spans: list[Span], answers: list[Message]) -> list[Span]:
    if len(spans) == len(answers):
        return [span for span, answer in zip(spans, answers, strict=True) if is_trained(answer)]
    # The template joins or skips some answers, so each span is known by its words.
    unwanted = [words.strip() for answer in answers if not is_trained(answer) for words in texts_of(answer)]
    return [span for span in spans if not any(words and words in text[span[0] : span[1]] for words in unwanted)]

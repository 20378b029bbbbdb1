"""A list of messages, of which the assistant's are learnt. Its last answer may have a verdict: a label or a reward."""

from __future__ import annotations

from dataclasses import replace

from audit.core.errors import EmptyRow, RowFault, TemplateFault
from audit.core.plain_turns import plain_turns
from audit.core.records import Flag, Json, Layout, Message, Row, Span
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Example, Formatting, Loss, Passage, Shown
from audit.shapes.dialogue import Dialogue, exchange_marks, list_keeper
from audit.shapes.header import CHAT_EXTRAS, MESSAGES, Found, Header, Role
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

_WANTED = Role("label", ("label", "kto_tag"), ("boolean",))
_REWARD = Role("reward", ("reward",), ("number", "integer"))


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


class JudgedChat(Chat):
    name = "kto-chat"
    description = "chats with a label for KTO"
    needs = (MESSAGES, _WANTED)
    label_is_class = False
    is_divisible = False
    why_no_ids = "preference trainers need the text"

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        return _LabelledBuilder(layout, formatting)


class RewardedChat(Chat):
    name = "reward-chat"
    description = "chats with a reward"
    needs = (MESSAGES, _REWARD)
    is_divisible = False

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        return _JudgedBuilder(layout, formatting)


class _JudgedBuilder(ChatBuilder):
    @property
    def _judge(self) -> str:
        return self.columns.get("label") or self.columns["reward"]

    def dialogue(self, row: Row) -> Dialogue:
        return replace(super().dialogue(row), judge=self._judge)

    def annotations(self, row: Row) -> list[Shown]:
        return [("heading", f"{self._judge} of the last answer"), ("plain", str(row[self._judge]))]


class _LabelledBuilder(_JudgedBuilder):
    """The last message is the completion, and all before it the prompt."""

    loss = Loss.AFTER_PROMPT

    def build(self, row: Row) -> Example:
        if row[self._judge] is None:
            raise EmptyRow(f"{self._judge} is null or missing")
        if isinstance(row[self._judge], list | dict | float):
            raise RowFault(f"{self._judge} is {type(row[self._judge]).__name__}, not true or false")
        messages, variables = self.conversation(row, "messages"), self.variables(row)
        *prompt, last = messages
        text = self.chat.render(messages, variables)
        example = self.reviewed(Example((text,), prompt=text), messages, variables, answers_from=len(prompt))
        if last["role"] != "assistant" or not prompt:
            return example._replace(detail=f"{self._judge} judges the last turn, which is not an answer to a prompt")
        if not is_trained(last):
            return example._replace(detail="the judged answer has weight 0")
        example = example._replace(prompt=self.chat.render(prompt, variables, prompt=True))
        return example if says_something(last) else example.unanswered()

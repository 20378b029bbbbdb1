"""A chat with a verdict on its last answer: whether it is wanted, as KTO takes it, or a reward."""

from __future__ import annotations

from dataclasses import replace

from audit.core.errors import EmptyRow, RowFault
from audit.core.records import Layout, Row
from audit.shapes.builder import Builder, Example, Formatting, Loss, Shown
from audit.shapes.chat import Chat, ChatBuilder
from audit.shapes.detection.roles import MESSAGES, Role
from audit.shapes.dialogue import Dialogue
from audit.shapes.parts.messages import is_trained, says_something

_WANTED = Role("label", ("label", "kto_tag"), ("boolean",))
_REWARD = Role("reward", ("reward",), ("number", "integer"))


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

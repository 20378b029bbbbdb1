"""Shapes whose cells are lists of messages."""

from __future__ import annotations

from audit.core.errors import RowFault
from audit.core.records import Json, Row
from audit.shapes.base import Example, Passage, Place
from audit.shapes.messages import (
    ConversationalShape,
    as_list,
    message_passages,
    read_messages,
    role_of,
    says_something,
    texts_of,
)
from audit.shapes.strings import unanswered


class Chat(ConversationalShape):
    def build(self, row: Row) -> Example:
        messages, variables = self.conversation(row, "messages"), self.variables(row)
        text, answers = self.chat.render_with_answers(messages, variables)
        own, flags, detail = self.review(messages, variables, text)
        example = Example(text, own, None, answers, None, None, flags, detail)
        if not answers:
            return example._replace(detail="it has no assistant turn")
        answered = any(message["role"] == "assistant" and says_something(message) for message in messages)
        return example if answered else unanswered(example)

    def passages(self, row: Row) -> list[Passage]:
        column = self.columns["messages"]
        return self.cell_passages(row, system="context") + [
            passage._replace(role="answer") if role_of(message) == "assistant" else passage
            for message, passage in message_passages(row[column], column, self.rendered(row))
            if message.get("from") != "function_call"  # A cut call would be broken JSON.
        ]


class ChatPrompt(ConversationalShape):
    """A prompt alone, or followed by one answer (`completion`) or two (`chosen` and `rejected`)."""

    def _shared(self, row: Row) -> int | None:
        """How many messages the two sides share, where they hold the prompt themselves."""
        if "chosen" not in self.columns:
            return None
        chosen, rejected = (as_list(row[self.columns[side]]) for side in ("chosen", "rejected"))
        if not (isinstance(chosen, list) and isinstance(rejected, list)):
            return None
        pairs = list(zip(chosen, rejected, strict=False))
        shared = next((index for index, (a, b) in enumerate(pairs) if a != b), max(len(pairs) - 1, 0))
        prompt = row.get(self.columns.get("prompt", ""))
        # A column of another name may only be a copy of one side.
        is_copy = isinstance(prompt, str) or self.columns.get("prompt") != "prompt"
        return shared if prompt is None or (is_copy and shared) else None

    def _turns(self, row: Row, role: str, speaker: str) -> list[Json]:
        value = row[self.columns[role]]
        if isinstance(value, str):
            return [{"role": speaker, "content": value}]
        return read_messages(value, self.columns[role])

    def _sides(self) -> list[str]:
        return [role for role in ("completion", "chosen", "rejected") if role in self.columns]

    def build(self, row: Row) -> Example:
        answers = [self._turns(row, side, "assistant") for side in self._sides()]
        shared = self._shared(row)
        if shared is None and "prompt" in self.columns:
            prompt = self._turns(row, "prompt", "user")
        elif shared:
            prompt, answers = answers[0][:shared], [answer[shared:] for answer in answers]
        else:
            raise RowFault("there is no prompt: chosen and rejected do not begin with the same message")
        prompt, variables = self.with_system(row, prompt), self.variables(row)
        opening = self.chat.render(prompt, variables, prompt=True)
        texts = [self.chat.render(prompt + answer, variables) for answer in answers] or [opening]
        own, flags, detail = self.review(prompt + (answers[0] if answers else []), variables, texts[0])
        own += "".join(text for answer in answers[1:] for message in answer for text in texts_of(message))
        rejected = texts[1] if len(texts) > 1 else None
        example = Example(texts[0], own, opening if answers else None, None, rejected, None, flags, detail)
        return example if all(any(map(says_something, answer)) for answer in answers) else unanswered(example)

    def history(self, row: Row) -> tuple[list[str], int]:
        if shared := self._shared(row):
            return [self.columns["chosen"], self.columns["rejected"]], shared
        prompt = row[self.columns["prompt"]]
        return ([self.columns["prompt"]], len(prompt)) if isinstance(prompt, list) else ([], 0)

    def _passages_in(
        self, row: Row, rendered: str, role: str, passage_role: str, first: int = 0, stop: int | None = None
    ) -> list[Passage]:
        column = self.columns[role]
        if isinstance(row[column], str):
            return self.cell_passages(row, **{role: passage_role})
        found = message_passages(row[column], column, rendered, first, stop)
        return [passage._replace(role=passage_role) for _, passage in found]

    def passages(self, row: Row) -> list[Passage]:
        shared, rendered = self._shared(row) or 0, self.rendered(row)
        passages = self.cell_passages(row, system="context")
        if shared:
            copy = self.columns.get("prompt")
            for passage in self._passages_in(row, rendered, "chosen", "context", 0, shared):
                places = [*passage.places, Place((self.columns["rejected"], *passage.places[0].path[1:]))]
                if copy and row[copy] == passage.text:
                    places.append(Place((copy,)))
                passages.append(passage._replace(places=tuple(places)))
        else:
            passages += self._passages_in(row, rendered, "prompt", "context")
        for side in self._sides():
            passages += self._passages_in(row, rendered, side, "rejected" if side == "rejected" else "answer", shared)
        return passages

"""A prompt made of messages, alone or followed by its answers."""

from __future__ import annotations

from audit.core.errors import RowFault, TemplateFault
from audit.core.records import Message, Row
from audit.shapes.builder import ANSWER_ROLES, Example, Passage, PassageRole
from audit.shapes.cells import Place
from audit.shapes.dialogue import Dialogue, list_keeper, prompt_marks
from audit.shapes.parts.messages import (
    MessagesBuilder,
    as_list,
    message_passages,
    read_messages,
    says_something,
    texts_of,
    turns_of,
)
from audit.shapes.parts.string_prompt import history_passages


class MessagePrompt(MessagesBuilder):
    def _shared(self, row: Row) -> int | None:
        """How many messages the two sides share, where they hold the prompt themselves."""
        if len(self.answer_roles) < 2:
            return None
        chosen, rejected = (as_list(row[self.columns[side]]) for side in self.answer_roles)
        if not (isinstance(chosen, list) and isinstance(rejected, list)):
            return None
        pairs = list(zip(chosen, rejected, strict=False))
        shared = next((index for index, (a, b) in enumerate(pairs) if a != b), max(len(pairs) - 1, 0))
        prompt = row.get(self.columns.get("prompt", ""))
        # A column of another name may only be a copy of one side.
        is_copy = isinstance(prompt, str) or self.columns.get("prompt") != "prompt"
        return shared if prompt is None or (is_copy and shared) else None

    def _messages(self, row: Row, role: str, speaker: str) -> list[Message]:
        value = row[self.columns[role]]
        if isinstance(value, str) or role in self.layout.paths:
            return [{"role": speaker, "content": self.text(row, role)}]
        return read_messages(value, self.columns[role])

    def _prompt(self, row: Row) -> list[Message]:
        """Alpaca's earlier turns come first, and its input joins the instruction."""
        if self.columns.keys().isdisjoint(("input", "history")) or not isinstance(row[self.columns["prompt"]], str):
            return self._messages(row, "prompt", "user")
        request = "\n".join(filter(None, (self.text(row, "prompt"), self.text(row, "input", required=False))))
        turns = [*(passage.text for passage in history_passages(row, self.columns.get("history"))), request]
        return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]

    def _prompt_and_answers(self, row: Row) -> tuple[list[Message], list[list[Message]]]:
        answers = [self._messages(row, side, "assistant") for side in self.answer_roles]
        shared = self._shared(row)
        if shared is None and "prompt" in self.columns:
            return self._prompt(row), answers
        if not shared:
            raise RowFault("there is no prompt: chosen and rejected do not begin with the same message")
        return answers[0][:shared], [answer[shared:] for answer in answers]

    def build(self, row: Row) -> Example:
        prompt, answers = self._prompt_and_answers(row)
        prompt, variables = self.with_system(row, prompt), self.variables(row)
        whole = prompt + (answers[0] if answers else [])
        try:
            opening = self.chat.render(prompt, variables, prompt=True)
            texts = [self.chat.render(prompt + answer, variables) for answer in answers] or [opening]
        except TemplateFault as fault:
            return self.refused(whole, fault)
        example = self.reviewed(
            Example(tuple(texts), prompt=opening if answers else None), whole, variables, len(prompt)
        )
        others = "".join(text for answer in answers[1:] for message in answer for text in texts_of(message))
        example = example._replace(own_text=example.own_text + others)
        return example if all(any(map(says_something, answer)) for answer in answers) else example.unanswered()

    def dialogue(self, row: Row) -> Dialogue | None:
        if shared := self._shared(row):
            columns, size = [self.columns[side] for side in self.answer_roles], shared
        elif isinstance(prompt := row[self.columns["prompt"]], list) and "prompt" not in self.layout.paths:
            columns, size = [self.columns["prompt"]], len(prompt)
        else:
            return None
        turns = turns_of(row[columns[0]][:size])
        return Dialogue(columns[0], turns, prompt_marks(turns), list_keeper(row, columns, size), is_prompt=True)

    def _passages_in(
        self, row: Row, rendered: str, role: str, passage_role: PassageRole, first: int = 0, stop: int | None = None
    ) -> list[Passage]:
        column = self.columns[role]
        if isinstance(row[column], str) or role in self.layout.paths:
            return self.cell_passages(row, {role: passage_role})
        found = message_passages(row[column], column, rendered, first, stop)
        return [passage._replace(role=passage_role) for _, passage in found]

    def passages(self, row: Row) -> list[Passage]:
        shared, rendered = self._shared(row) or 0, self.rendered(row)
        passages = self.cell_passages(row, {"system": "context", "input": "context"})
        passages += history_passages(row, self.columns.get("history"))
        if shared:
            copy = self.columns.get("prompt")
            for passage in self._passages_in(row, rendered, "chosen", "context", 0, shared):
                places = [*passage.places, Place((self.columns["rejected"], *passage.places[0].path[1:]))]
                if copy and row[copy] == passage.text:
                    places.append(Place((copy,)))
                passages.append(passage._replace(places=tuple(places)))
        else:
            passages += self._passages_in(row, rendered, "prompt", "context")
        for side in self.answer_roles:
            passages += self._passages_in(row, rendered, side, ANSWER_ROLES[side], shared)
        return passages

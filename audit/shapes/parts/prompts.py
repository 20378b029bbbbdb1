"""Builds a prompt, alone or with its answers, from plain strings or from messages."""

import os
import re
from functools import cached_property
from typing import Any

from audit.core.errors import RowFault, TemplateFault
from audit.core.records import Message, Path, Row
from audit.shapes.builder import ANSWER_ROLES, Builder, Example, Passage, PassageRole
from audit.shapes.cells import Place
from audit.shapes.dialogue import Dialogue, Turn, list_keeper, prompt_marks
from audit.shapes.parts.chat_flaws import texts_of
from audit.shapes.parts.messages import MessagesBuilder, as_list, says_something, turns_of
from audit.shapes.parts.written_chat import WrittenChats

# What tells the model that its turn has come: a short last line or a last word that ends in a colon or an
# arrow, or an opening tag.
_CUE = re.compile(
    r"(?:(?:\s*\n[^\n]{0,40}|\s\S{0,20}|(?<=[。！？])\S{1,8})(?:[:：]|[=-]>|###)"
    r"|\s*(?:<[^<>/\s]{1,30}>|\[[A-Z_ ]{1,20}\]))\s*\Z"
)
_LONGEST_CUE = 80
_ANSWER_CUE = "\n\nAssistant:"


class StringPrompt(Builder):
    def build(self, row: Row) -> Example:
        prompt, answers = self._prompt_and_answers(row)
        if not answers:
            return Example((prompt,), prompt)
        example = Example(tuple([prompt + self.with_eos(answer) for answer in answers]), prompt + answers[0], prompt)
        return example if all(answers) else example.unanswered()

    def _prompt_and_answers(self, row: Row) -> tuple[str, list[str]]:
        """Alpaca's fields are joined by line breaks."""
        prompt = self.text(row, "prompt")
        if not self.columns.keys().isdisjoint(("input", "system", "history")):
            earlier = [passage.text for passage in _history_passages(row, self.columns.get("history"))]
            parts = self.text(row, "system", required=False), *earlier, prompt, self.text(row, "input", required=False)
            prompt = "\n".join(filter(None, parts))
        return prompt, [self.text(row, role) for role in self.answer_roles]

    @cached_property
    def _written_chats(self) -> WrittenChats:
        return WrittenChats(self.formatting.control_tokens)

    def _prompt_passage(self, row: Row) -> Passage | None:
        return next(iter(self.cell_passages(row, {"prompt": "context"})), None)

    def _context_in(self, prompt: Passage) -> list[Passage]:
        """All but the markers of a chat, and the cue that the prompt closes with."""
        return before_cue(prompt, self._written_chats.between_markers(prompt))

    def passages(self, row: Row) -> list[Passage]:
        cells = self.cell_passages(row, {"system": "context", "prompt": "context", "input": "context"})
        context = [words for cell in cells for words in self._context_in(cell)]
        return _history_passages(row, self.columns.get("history")) + context + self.cell_passages(row, ANSWER_ROLES)

    def dialogue(self, row: Row) -> Dialogue | None:
        column = self.columns.get("history")
        if column and row[column]:
            items = row[column]
            # An item is a whole exchange, or one of its two turns.
            step = 1 if isinstance(items[0], list) else 2
            marks = [*range(0, len(items), step), len(items), len(items)]
            turns = [Turn("user", "") for _ in items]
            return Dialogue(column, turns, marks, list_keeper(row, [column], len(items)), is_prompt=True)
        prompt = self._prompt_passage(row)
        return prompt and self._written_chats.dialogue(row, prompt, is_prompt=True)


class SharedStartPrompt(StringPrompt):
    """A pair with no prompt column, whose prompt is the common start of its two sides."""

    def _prompt_and_answers(self, row: Row) -> tuple[str, list[str]]:
        chosen, rejected = self.text(row, "chosen"), self.text(row, "rejected")
        shared = len(os.path.commonprefix([chosen, rejected]))  # noqa: RUF071
        if shared == min(len(chosen), len(rejected)) or chosen[shared - 1 : shared] == " ":
            shared = max(shared - 1, 0)  # As TRL splits them.
        return chosen[:shared], [chosen[shared:], rejected[shared:]]

    def _prompt_passage(self, row: Row) -> Passage:
        prompt, _ = self._prompt_and_answers(row)
        # The common prefix may run into the answers, whose first word must stay whole.
        whole = len(prompt[: max(prompt.rfind(" "), prompt.rfind("\n"), 0)].rstrip()) or len(prompt)
        if _ANSWER_CUE in prompt:
            whole = prompt.rindex(_ANSWER_CUE) + len(_ANSWER_CUE)
        return Passage(prompt[:whole], tuple(side.places[0] for side in self.cell_passages(row, ANSWER_ROLES)))

    def passages(self, row: Row) -> list[Passage]:
        shared = self._prompt_passage(row)
        answers = [side.part(len(shared.text), len(side.text)) for side in self.cell_passages(row, ANSWER_ROLES)]
        return self._context_in(shared) + answers


def _history_passages(row: Row, column: str | None) -> list[Passage]:
    return _strings_in(row[column], (column,)) if column and row[column] else []


def before_cue(prompt: Passage, parts: list[Passage]) -> list[Passage]:
    """As much of these parts of a prompt as lies before the cue that it closes with."""
    cue = _CUE.search(prompt.text, max(len(prompt.text) - _LONGEST_CUE, 1))
    if cue is None:
        return parts
    end = prompt.places[0].start + cue.start()
    return [part.part(0, end - part.places[0].start) for part in parts if part.places[0].start < end]


def _strings_in(value: Any, path: Path) -> list[Passage]:
    """Earlier turns are stored as pairs of strings, as single strings, or as messages."""
    if isinstance(value, list) and len(path) < 3:
        return [passage for index, item in enumerate(value) for passage in _strings_in(item, (*path, index))]
    if isinstance(value, dict) and (key := next((key for key in ("content", "value") if key in value), None)):
        value, path = value[key], (*path, key)
    if not isinstance(value, str) or len(path) == 1:
        raise RowFault(f"{path[0]} is not a list of earlier turns")
    return [Passage(value, (Place(path),))]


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
        if isinstance(row[self.columns[role]], str) or role in self.layout.paths:
            return [{"role": speaker, "content": self.text(row, role)}]
        return self.messages(row, role)

    def _prompt(self, row: Row) -> list[Message]:
        """Alpaca's earlier turns come first, and its input joins the instruction."""
        if self.columns.keys().isdisjoint(("input", "history")) or not isinstance(row[self.columns["prompt"]], str):
            return self._messages(row, "prompt", "user")
        request = "\n".join(filter(None, (self.text(row, "prompt"), self.text(row, "input", required=False))))
        turns = [*(passage.text for passage in _history_passages(row, self.columns.get("history"))), request]
        return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]

    def build(self, row: Row) -> Example:
        answers = [self._messages(row, side, "assistant") for side in self.answer_roles]
        shared = self._shared(row)
        if shared:
            prompt, answers = answers[0][:shared], [answer[shared:] for answer in answers]
        elif shared is None and "prompt" in self.columns:
            prompt = self._prompt(row)
        else:
            raise RowFault("there is no prompt: chosen and rejected do not begin with the same message")
        prompt, variables = self.with_system(row, prompt), self.variables(row)
        whole = prompt + (answers[0] if answers else [])
        try:
            opening = self.chat.render(prompt, variables, prompt=True)
            texts = [self.chat.render(prompt + answer, variables) for answer in answers] or [opening]
        except TemplateFault as fault:
            return self.refused(whole, fault)
        example = Example(tuple(texts), prompt=opening if answers else None)
        example = self.reviewed(example, whole, variables, answers_from=len(prompt))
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
        if isinstance(row[self.columns[role]], str) or role in self.layout.paths:
            return self.cell_passages(row, {role: passage_role})
        found = self.message_passages(row, role, rendered, first, stop)
        return [passage._replace(role=passage_role) for _, passage in found]

    def passages(self, row: Row) -> list[Passage]:
        shared, rendered = self._shared(row) or 0, self.rendered(row)
        passages = self.cell_passages(row, {"system": "context", "input": "context"})
        passages += _history_passages(row, self.columns.get("history"))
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

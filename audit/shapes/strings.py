"""Shapes whose cells are plain strings."""

from __future__ import annotations

import os
import re
import string
from functools import cached_property

from audit.core.errors import AuditError, EmptyRow, RowFault
from audit.core.quoting import any_of
from audit.core.records import Flag, Layout, Row
from audit.shapes.base import Example, Formatting, Passage, Place, Shape

_ANSWER_CUE = "\n\nAssistant:"
_SPEAKER = r"\n\n(?:Human|Assistant): ?"


class Text(Shape):
    """Plain text, and classification of a text or a pair."""

    def build(self, row: Row) -> Example:
        text = self.text(row, "text")
        if "text_pair" in self.columns:
            second = self.text(row, "text_pair")
            return Example((text, second), f"{text}\n{second}")
        return Example(self.with_eos(text) if self.formatting.add_eos else text, text)

    def passages(self, row: Row) -> list[Passage]:
        return self.cell_passages(row, text="context", text_pair="context")


class Prompt(Shape):
    def build(self, row: Row) -> Example:
        prompt = self.prompt(row)
        return Example(prompt, prompt)

    def prompt(self, row: Row) -> str:
        """Alpaca's two fields are joined as LLaMA-Factory joins them."""
        prompt = self.text(row, "prompt")
        if "input" not in self.columns and "system" not in self.columns:
            return prompt
        parts = self.text(row, "system", required=False), prompt, self.text(row, "input", required=False)
        return "\n".join(filter(None, parts))

    def passages(self, row: Row) -> list[Passage]:
        context = self.cell_passages(row, system="context", prompt="context", input="context")
        answers = self.cell_passages(row, completion="answer", chosen="answer", rejected="rejected")
        return [turn for passage in context for turn in self.between_markers(passage)] + answers

    def prompt_passage(self, row: Row) -> Passage | None:
        return next(iter(self.cell_passages(row, prompt="context")), None)

    def transcript(self, row: Row) -> tuple[Passage, list[int]] | None:
        passage = self.prompt_passage(row)
        return passage and (passage, [found.start() for found in self._user_turns.finditer(passage.text)])

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        tokens = any_of(self.formatting.control_tokens)
        return re.compile(rf"((?:{tokens}(?:(?:system|user|assistant|model|tool)\b)?\s{{0,2}}|{_SPEAKER})+)")

    @cached_property
    def _user_turns(self) -> re.Pattern[str]:
        tokens = self.formatting.control_tokens
        named = any_of([token for token in tokens if "user" in token.lower() or token == "[INST]"])
        return re.compile(rf"\n\nHuman:|{any_of(tokens)}user\b|{named}")

    def between_markers(self, passage: Passage) -> list[Passage]:
        """A prompt that is a conversation written out is cut turn by turn, and keeps its markers."""
        passages, start = [], 0
        for index, part in enumerate(self._markers.split(passage.text)):
            if part and index % 2 == 0:
                passages.append(
                    Passage(part, tuple(Place(place.path, place.start + start) for place in passage.places))
                )
            start += len(part)
        return passages


class Completion(Prompt):
    def build(self, row: Row) -> Example:
        prompt, answer = self.prompt(row), self.text(row, "completion")
        example = Example(prompt + self.with_eos(answer), prompt + answer, prompt)
        return example if answer else unanswered(example)


def unanswered(example: Example) -> Example:
    return example._replace(flags=example.flags | Flag.EMPTY_ANSWER, detail="the answer is empty")


class Preference(Prompt):
    def parts(self, row: Row) -> tuple[str, str, str]:
        chosen, rejected = self.text(row, "chosen"), self.text(row, "rejected")
        if "prompt" in self.columns:
            return self.prompt(row), chosen, rejected
        shared = len(os.path.commonprefix([chosen, rejected]))  # noqa: RUF071
        if shared == min(len(chosen), len(rejected)) or chosen[shared - 1 : shared] == " ":
            shared = max(shared - 1, 0)  # As TRL splits them.
        return chosen[:shared], chosen[shared:], rejected[shared:]

    def build(self, row: Row) -> Example:
        prompt, chosen, rejected = self.parts(row)
        example = Example(
            prompt + self.with_eos(chosen), prompt + chosen, prompt, rejected=prompt + self.with_eos(rejected)
        )
        return example if chosen and rejected else unanswered(example)

    def prompt_passage(self, row: Row) -> Passage | None:
        if "prompt" in self.columns:
            return super().prompt_passage(row)
        prompt = self.parts(row)[0]
        # The common prefix may run into the answers, whose first word must stay whole.
        whole = len(prompt[: max(prompt.rfind(" "), prompt.rfind("\n"), 0)].rstrip()) or len(prompt)
        if _ANSWER_CUE in prompt:
            whole = prompt.rindex(_ANSWER_CUE) + len(_ANSWER_CUE)
        return Passage(prompt[:whole], (Place((self.columns["chosen"],)), Place((self.columns["rejected"],))))

    def passages(self, row: Row) -> list[Passage]:
        if "prompt" in self.columns or not (shared := self.prompt_passage(row)):
            return super().passages(row)
        start, sides = len(shared.text), ((self.columns["chosen"], "answer"), (self.columns["rejected"], "rejected"))
        answers = [Passage(row[column][start:], (Place((column,), start),), role) for column, role in sides]
        return self.between_markers(shared) + answers


class Seq2Seq(Shape):
    def build(self, row: Row) -> Example:
        source = self.text(row, "source")
        if extra := self.text(row, "input", required=False):
            source = f"{source}\n{extra}"
        if "target" not in self.columns:
            return Example(source, source)
        target = self.text(row, "target")
        example = Example(source, f"{source}\n{target}", target=target)
        return example if target else unanswered(example)

    def passages(self, row: Row) -> list[Passage]:
        return self.cell_passages(row, source="context", input="context", target="target")


def parse_template(template: str) -> list[tuple[str, str | None]]:
    """Each literal with the column that follows it. A shell leaves `\\n` as two characters, so they are read."""
    try:
        parsed = list(string.Formatter().parse(template.replace("\\n", "\n").replace("\\t", "\t")))
    except ValueError as error:
        raise AuditError(f"--template is malformed: {error}. Write a literal brace twice.") from error
    if not any(name for _, name, _, _ in parsed) or any(name == "" or form or to for _, name, form, to in parsed):
        raise AuditError("--template takes column names in braces, as in 'Q: {question}\\nA: {answer}'.")
    return [(literal, name) for literal, name, _, _ in parsed]


class Templated(Shape):
    """The user's own format. The `completion` column, if there is one, is the answer."""

    def __init__(self, layout: Layout, formatting: Formatting) -> None:
        super().__init__(layout, formatting)
        self._parts = parse_template(layout.template or "")
        self._fields = list(dict.fromkeys(name for _, name in self._parts if name))
        self._answer = self.columns.get("completion")
        self._ends_with_eos = layout.shape in ("text", "completion") or (
            layout.shape == "classification" and formatting.add_eos
        )

    def build(self, row: Row) -> Example:
        text, own, prompt = "", "", None
        for literal, name in self._parts:
            text += literal
            if name is None:
                continue
            if row[name] is None:
                raise EmptyRow(f"{name} is null or missing")
            if not isinstance(row[name], str | int | float):
                raise RowFault(f"{name} is {type(row[name]).__name__}, not text")
            if name == self._answer:
                prompt = text
            text, own = text + str(row[name]), own + str(row[name])
        if not own:
            raise EmptyRow("every column of the template is empty")
        example = Example(self.with_eos(text) if self._ends_with_eos else text, own, prompt)
        if "target" in self.columns:
            return example._replace(target=self.text(row, "target"))
        return unanswered(example) if self._answer and row[self._answer] == "" else example

    def passages(self, row: Row) -> list[Passage]:
        return [
            Passage(row[name], (Place((name,)),), "answer" if name == self._answer else "context")
            for name in self._fields
            if isinstance(row[name], str) and row[name]
        ] + self.cell_passages(row, target="target")

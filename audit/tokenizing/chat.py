"""Renders conversations, and finds the assistant's part of the result."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from audit.core.errors import AuditError, TemplateFault
from audit.core.plain_turns import PlainTurns, plain_turns
from audit.core.records import Json, Span
from audit.tokenizing import sandbox
from audit.tokenizing.outlines import Outlines

_MOST_ANSWERS_WHOLE = 20  # Up to here, excerpts would cost more than they save.
_ANSWERS_AN_EXCERPT = 6
_PROBE = [{"role": role, "content": f"Probe{number}"} for number, role in enumerate(["user", "assistant"] * 2)]


def shared_length(first: str, second: str) -> int:
    """The length of the common prefix, by bisection: a loop over characters would be too slow."""
    low, high = 0, min(len(first), len(second))
    if second.startswith(first[:high]):
        return high
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


class _ChatExcerpt(NamedTuple):
    """A short stand-in for a long conversation, so that finding its answers takes time in proportion to its length."""

    messages: list[Json]
    answers: list[int]  # places in `messages`. The last of them are those that the excerpt stands for
    stands_for: list[int]  # places in the whole conversation


def _excerpts(messages: list[Json], answers: list[int]) -> Iterator[_ChatExcerpt]:
    """One for every few answers, with what templates look at: the opening, the neighbours, the last request, the end.

    It is made of steps, each an answer and all up to the next answer, so its roles follow each other as before.
    """
    steps = [messages[start:stop] for start, stop in zip(answers, [*answers[1:], len(messages)], strict=True)]
    requests = [number for number, step in enumerate(steps) if any(message["role"] == "user" for message in step)]
    for first in range(0, len(steps), _ANSWERS_AN_EXCERPT):
        stop = min(first + _ANSWERS_AN_EXCERPT, len(steps))
        neighbourhood = range(max(first - 1, 0), min(stop + 1, len(steps)))
        kept, places = messages[: answers[0]], []
        for number in sorted({0, *neighbourhood, *requests[-1:], len(steps) - 1}):
            if number < stop:
                places.append(len(kept))
            kept += steps[number]
        yield _ChatExcerpt(kept, places, answers[first:stop])


class ChatTemplate:
    def __init__(self, sources: dict[str, str], special_tokens: dict[str, str]) -> None:
        if "default" not in sources:
            raise AuditError(
                f"The model has the chat templates {', '.join(sources)} and no default. "
                "Pass the one to use with --chat-template FILE."
            )
        self._plain = sandbox.compile_template(sources["default"])
        self._for_tools = sandbox.compile_template(sources["tool_use"]) if "tool_use" in sources else self._plain
        self._globals = {**self._plain.globals, **special_tokens, "tools": None, "documents": None}
        self._outlines = Outlines(sources["default"], self._globals)
        self._marks_answers = bool(re.search(r"{%[-+]?\s*generation\s*[-+]?%}", sources["default"]))

    def _render(
        self, messages: list[Json], variables: Json, prompt: bool, plain: PlainTurns | None = None
    ) -> tuple[str, list[Span]]:
        if not variables and (text := self._outlines.render(plain or plain_turns(messages), prompt)) is not None:
            return text, []
        tools = variables.get("tools")
        if tools and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
            raise TemplateFault("tools is not a list of JSON objects, which is all that a chat template takes")
        template = self._for_tools if tools else self._plain
        try:
            return sandbox.render(
                template, {**self._globals, "add_generation_prompt": prompt, **variables, "messages": messages}
            )
        except AuditError:
            raise
        except Exception as error:
            raise TemplateFault(f"the chat template raised {type(error).__name__}: {str(error)[:300]}") from error

    def render(self, messages: list[Json], variables: Json, prompt: bool = False) -> str:
        """With `prompt`, the text ends with the opening of an assistant turn."""
        return self._render(messages, variables, prompt)[0]

    def render_with_answers(
        self, messages: list[Json], variables: Json, plain: PlainTurns | None = None
    ) -> tuple[str, list[Span]]:
        """The text, and the characters of each assistant turn: from after its header to the end of its closer.

        A caller that has the messages' `plain_turns` passes them, which spares a second look at each message.
        """
        text, marked = self._render(messages, variables, False, plain)
        if self._marks_answers:
            return text, marked
        answers = plain[0].count("assistant") if plain else _answers_without_calls(messages)
        if self._markers and answers is not None:
            spans = _between_markers(text, *self._markers)
            if len(spans) == answers:
                return text, spans
        return text, self._by_prefixes(text, messages, variables)

    @cached_property
    def _markers(self) -> tuple[str, str] | None:
        """The text that opens and closes an answer, if searching for it agrees with the slow way."""
        try:
            text = self.render(_PROBE, {})
            spans = self._by_prefixes(text, _PROBE, {})
        except TemplateFault:
            return None
        if len(spans) != 2 or "Probe0" not in text or "Probe1" not in text:
            return None
        lead = text[text.index("Probe0") + len("Probe0") : spans[0][0]]
        closer = text[text.index("Probe1") + len("Probe1") : spans[0][1]]
        # The lead begins by closing the user's turn, which is not what a tool's turn need end with.
        for header in (lead.removeprefix(closer), lead):
            if header.strip() and closer.strip() and _between_markers(text, header, closer) == spans:
                return header, closer
        return None

    def _by_prefixes(self, text: str, messages: list[Json], variables: Json) -> list[Span]:
        """Finds each answer by rendering what precedes it. A long conversation is taken an excerpt at a time."""
        answers = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        if len(answers) <= _MOST_ANSWERS_WHOLE:
            spans = self._answer_spans(text, messages, variables, answers)
        else:
            spans = []
            for excerpt in _excerpts(messages, answers):
                done = spans[-1][1] if spans else 0
                if done == len(text):
                    break
                found = self._spans_from_excerpt(text, excerpt, variables, done) if spans else None
                spans += found or self._answer_spans(text, messages, variables, excerpt.stands_for, done)
        return [(start, stop) for start, stop in spans if start < stop]

    def _spans_from_excerpt(self, text: str, excerpt: _ChatExcerpt, variables: Json, done: int) -> list[Span] | None:
        """None unless the excerpt's answers, and what lies between them, are just what `text` has from `done` on."""
        short = self._try(excerpt.messages, variables, False)
        spans = self._answer_spans(short, excerpt.messages, variables, excerpt.answers)
        (_, origin), *own = spans[-len(excerpt.stands_for) - 1 :]
        if own[-1][1] == origin or not text.startswith(short[origin : own[-1][1]], done):
            return None
        return [(start - origin + done, stop - origin + done) for start, stop in own]

    def _answer_spans(
        self, text: str, messages: list[Json], variables: Json, answers: list[int], done: int = 0
    ) -> list[Span]:
        """Renders the conversation up to each of these answers, and through it. One that is not found is empty."""
        spans: list[Span] = []
        for index in answers:
            start = shared_length(self._try(messages[:index], variables, True), text)
            through = self._try(messages[: index + 1], variables, False)
            stop = shared_length(through, text)
            content = _final_text(messages[index].get("content"))
            if start <= done and content:
                start = max(text.find(content, done), done)
            start = max(start, done)
            if stop < len(through) or stop <= start:
                # The template writes a turn differently once it is no longer the last.
                following = [_final_text(later.get("content")) for later in messages[index + 1 : index + 5]]
                stop = _whole_markers(text, start, max(stop, _end_of_ending(text, start, through, content, following)))
            spans.append((start, stop) if stop > start else (done, done))
            done = spans[-1][1]
        return spans

    def _try(self, messages: list[Json], variables: Json, prompt: bool) -> str:
        try:
            return self.render(messages, variables, prompt)
        except TemplateFault:
            return ""


def _final_text(content: Any) -> str:
    if isinstance(content, list):
        content = next((part.get("text") for part in reversed(content) if isinstance(part, dict)), "")
    return content.rpartition("</think>")[2].strip() if isinstance(content, str) else ""


def _whole_markers(text: str, start: int, stop: int) -> int:
    """Two renderings can part inside a marker. It is the turn's own closer, unless one came just before."""
    opened = re.search(r"<[^<>\s]*$|\[/?[A-Z_]*$", text[max(start, stop - 40) : stop])
    if not opened:
        return stop
    first = stop - len(opened[0])
    rest = re.match(r"[^<>\s\]]{0,40}[>\]]", text[stop : stop + 41])
    return first if text[start:first].rstrip().endswith(">") else stop + (rest.end() if rest else 0)


def _end_of_ending(text: str, start: int, through: str, content: str, following: list[str]) -> int:
    """Where the turn that `through` ends with ends in `text`: before the content of the `following` messages."""
    found = text.find(content, start) if content else -1
    if found >= 0:
        after, own = found + len(content), through.rfind(content)
        ending = through[own + len(content) :] if own >= 0 else ""
        return after + shared_length(ending, text[after : after + len(ending)])
    end = min((at for later in following if later and (at := text.find(later, start)) >= 0), default=len(text))
    for size in (32, 16, 8):
        if through and (found := text.find(through[-size:], start, end)) >= 0:
            return found + len(through[-size:])
    return start


def _answers_without_calls(messages: list[Json]) -> int | None:
    """How many answers there are, unless one calls a tool."""
    calls = ["tool_calls" in message for message in messages if message["role"] == "assistant"]
    return None if any(calls) else len(calls)


def _between_markers(text: str, header: str, closer: str) -> list[Span]:
    spans = []
    position = text.find(header)
    while position >= 0:
        start = position + len(header)
        end = text.find(closer, start)
        if end < 0:
            break
        spans.append((start, end + len(closer)))
        position = text.find(header, end)
    return spans

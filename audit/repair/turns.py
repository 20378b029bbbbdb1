"""Repairs conversations at the boundaries between turns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from audit.core.quoting import counted
from audit.core.records import Json, Row
from audit.repair.base import Kept, Outcome, Output, Sample, Steps, Verdict, ask, largest_passing, set_aside
from audit.repair.strings import SAMPLE_CHARACTERS, Cutter
from audit.shapes.base import with_texts
from audit.shapes.messages import RESULT_ROLES, SYSTEM_ROLES, as_list, role_of


def _boundaries(messages: Sequence[Json]) -> list[int]:
    """The end of the system prompt, then the end of each exchange.

    An exchange ends with an assistant turn that no tool result follows, so a call stays with its result.
    """
    roles = [*map(role_of, messages), ""]
    head = len(list(takewhile(SYSTEM_ROLES.__contains__, roles)))
    waiting = ("assistant", *RESULT_ROLES)
    ends = [i + 1 for i, role in enumerate(roles[:-1]) if role == "assistant" and roles[i + 1] not in waiting]
    # An opening greeting is no exchange of its own.
    return [head, *(ends[1:] if len(ends) > 1 and "user" not in roles[: ends[0]] else ends)]


class Conversation:
    """A chat row. A window is the system prompt with the exchanges from `first` up to `stop`."""

    def __init__(self, row: Row, cutter: Cutter) -> None:
        self._row, self._cutter = row, cutter
        self._column = cutter.shape.columns["messages"]
        self._messages = as_list(row[self._column])
        self._marks = _boundaries(self._messages)
        self._count = len(self._marks) - 1
        self._verdicts: dict[tuple[int, int], Verdict] = {}

    def _window(self, first: int, stop: int) -> Row:
        head, body = self._messages[: self._marks[0]], self._messages[self._marks[first] : self._marks[stop]]
        return self._row | {self._column: head + body}

    def _verdict(self, first: int, stop: int) -> Steps[Verdict]:
        if (first, stop) not in self._verdicts:
            self._verdicts[first, stop] = yield from ask(self._window(first, stop))
        return self._verdicts[first, stop]

    def _fits(self, first: int, stop: int) -> Steps[bool]:
        return (yield from self._verdict(first, stop)).ok

    def _kept(self, first: int, stop: int) -> Kept:
        return Kept(self._column, "messages", self._marks[first], self._marks[stop])

    def _output(self, first: int, stop: int) -> Output:
        return Output(self._window(first, stop), self._verdicts[first, stop], [self._kept(first, stop)])

    def _forward(self, first: int, stop: int) -> Steps[int]:
        return (yield from largest_passing(stop, self._count, lambda end: self._fits(first, end)))

    def _shortened(self, index: int, cut_answers: bool) -> Steps[Outcome]:
        verdict = yield from self._verdict(index, index + 1)
        if verdict.excess <= 0:
            return set_aside(", ".join(verdict.errors))
        outcome = yield from self._cutter.shorten(self._window(index, index + 1), verdict, cut_answers)
        for output in outcome.outputs:
            output.kept.insert(0, self._kept(index, index + 1))
        return outcome if outcome.outputs else (yield from self._with_fewer_calls(index)) or outcome

    def _with_fewer_calls(self, index: int) -> Steps[Outcome | None]:
        """For an agent's long run: the request, as many of the last calls and results as fit, and the answer."""
        first, stop = self._marks[index : index + 2]
        roles = {at: role_of(self._messages[at]) for at in range(first, stop)}
        steps = [at for at in range(first + 1, stop) if roles[at] == "assistant" != roles[at - 1]]
        tried: dict[int, Output] = {}

        def fits(count: int) -> Steps[bool]:
            spans = (first, steps[0]), (steps[-1 - count], stop)
            body = [message for start, end in spans for message in self._messages[start:end]]
            row = self._row | {self._column: self._messages[: self._marks[0]] + body}
            tried[count] = Output(row, (yield from ask(row)), [Kept(self._column, "messages", *span) for span in spans])
            return tried[count].verdict.ok

        # At least one call stays, or the answer would rest on nothing.
        if len(steps) < 3 or not (yield from fits(1)):
            return None
        return Outcome("truncated", "", [tried[(yield from largest_passing(1, len(steps) - 2, fits))]])

    def _outcome(self, action: str, outputs: list[Output], cut: list[Outcome]) -> Outcome:
        spans = [span for output in outputs for span in output.kept if span.unit == "messages"]
        kept = {index for span in spans for index in range(span.start, span.stop)}
        left = [m for index, m in enumerate(self._messages) if index >= self._marks[0] and index not in kept]
        answers_cut = sum(part.answers_lost for part in cut)
        steps = [
            (len(outputs) > 1, "split between turns"),
            (len(outputs) == 1 and not cut, "kept whole turns"),
            (cut, f"shortened {counted(len(cut), 'exchange')}"),
            (answers_cut, f"cut {counted(answers_cut, 'answer')}"),
            (left, f"left out {counted(len(left), 'message')}"),
        ]
        reason = "; ".join(words for applies, words in steps if applies)
        lost = sum(role_of(message) == "assistant" for message in left) + answers_cut
        return Outcome(action, reason, outputs, lost, cut[0].sample if cut else self._sample(outputs[0].kept[0], kept))

    def _sample(self, first: Kept, kept: set[int]) -> Sample | None:
        """The two turns on either side of a cut."""
        if first.stop < len(self._messages):
            return Sample(*self._around(first.stop), across_kept=first.stop in kept)
        if first.start > self._marks[0]:
            before, after = self._around(first.start)
            return Sample(after, before, across_first=True)
        return None

    def _around(self, index: int) -> tuple[str, str]:
        before, after = (
            f"{role_of(message)}: {message.get('content') or message.get('value') or ''}"
            for message in self._messages[index - 1 : index + 1]
        )
        return f"{before[-SAMPLE_CHARACTERS:]}\n", after[:SAMPLE_CHARACTERS]

    def truncate(self) -> Steps[Outcome]:
        order = range(self._count)[:: -1 if self._cutter.side == "left" else 1]
        for index in order:
            if (yield from self._fits(index, index + 1)):
                return self._outcome("truncated", [(yield from self._widest(index))], [])
        failure = set_aside("no exchange ends on an answer")
        for cut_answers in (False, True)[: 1 + self._cutter.cut_answers]:
            for index in order:
                if (failure := (yield from self._shortened(index, cut_answers))).outputs:
                    return self._outcome("truncated", failure.outputs, [failure])
        return failure

    def _widest(self, index: int) -> Steps[Output]:
        if self._cutter.side == "right":
            return self._output(index, (yield from self._forward(index, index + 1)))
        earlier = yield from largest_passing(0, index, lambda more: self._fits(index - more, index + 1))
        return self._output(index - earlier, index + 1)

    def chunk(self) -> Steps[Outcome]:
        outputs: list[Output] = []
        cut: list[Outcome] = []
        failure = set_aside("no exchange ends on an answer")
        index = 0
        while index < self._count:
            if (yield from self._fits(index, index + 1)):
                first = index - (yield from self._repeated(index))
                index = yield from self._forward(first, index + 1)
                outputs.append(self._output(first, index))
                continue
            if (failure := (yield from self._shortened(index, True))).outputs:
                outputs += failure.outputs
                cut.append(failure)
            index += 1
        return self._outcome("chunked", outputs, cut) if outputs else failure

    def _repeated(self, index: int) -> Steps[int]:
        """How many earlier exchanges fit in the overlap."""
        alone = self._verdicts[index, index + 1].length

        def within(more: int) -> Steps[bool]:
            verdict = yield from self._verdict(index - more, index + 1)
            return verdict.ok and verdict.length - alone <= self._cutter.overlap

        return (yield from largest_passing(0, index if self._cutter.overlap else 0, within))


def shorten_prompt(row: Row, verdict: Verdict, cutter: Cutter) -> Steps[Outcome]:
    """The answer replies to the last turn, so a prompt's oldest exchanges go first, and then its content."""
    transcript = cutter.shape.transcript(row)
    if transcript:
        passage, marks = transcript
        whole = Kept(str(passage.places[0].path[0]), "characters", 0, len(passage.text))
    else:
        columns, size = cutter.shape.history(row)
        marks = [mark for mark in _boundaries(row[columns[0]][:size]) if mark < size] if columns else []
        whole = Kept("".join(columns[:1]), "messages", 0, size)
    if len(marks) < 2:
        return (yield from cutter.shorten(row, verdict))
    verdicts: dict[int, Verdict] = {}

    def window(earlier: int) -> Row:
        head, rest = slice(marks[0]), slice(marks[-1 - earlier], None)
        if transcript:
            return with_texts(row, [(passage, passage.text[head] + passage.text[rest])])
        return row | {name: row[name][head] + row[name][rest] for name in columns}

    def fits(earlier: int) -> Steps[bool]:
        verdicts[earlier] = yield from ask(window(earlier))
        return verdicts[earlier].ok

    if (yield from fits(0)):
        earlier = yield from largest_passing(0, len(marks) - 2, fits)
        outcome = Outcome("truncated", "", [Output(window(earlier), verdicts[earlier], [])])
    else:
        earlier, outcome = 0, (yield from cutter.shorten(window(0), verdicts[0]))
    if outcome.outputs:
        outcome.outputs[0].kept.insert(0, whole._replace(start=marks[-1 - earlier]))
        outcome.reason = "; ".join(filter(None, ["left out the prompt's oldest turns", outcome.reason]))
    return outcome

"""Shortens and splits the strings of a row. Text is always sliced from the original, never decoded from ids."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from audit.core.records import Row, Span
from audit.repair.base import Kept, Outcome, Output, Sample, Steps, Verdict, ask, set_aside, still_broken
from audit.repair.boundaries import first_boundary, grapheme_around, last_boundary
from audit.shapes.base import Passage, Shape, with_texts
from audit.tokenizing.engine import Engine

FILL = 0.9  # A better boundary is worth this much of the limit, and no more.
_WORD_TOKENS = 8  # How far back a cut may go to spare a word, when the limit is small.
_LEAST_TOKENS = 4  # A shortened prompt or answer keeps at least this many.
SAMPLE_CHARACTERS = 120
ANSWER_TOO_LONG = "the answer alone does not fit; --cut-answers would shorten it"
_FIXED_TOO_LONG = "what is never cut does not fit: special tokens, the template's own text, tools and tool calls"


def smallest_tail(limit: int) -> int:
    """The last chunk gets at least this many tokens, which still leaves the one before it 90% full."""
    return max(2, limit // 12)


class _Tokens:
    """A string with the estimated end of each of its tokens."""

    def __init__(self, text: str, engine: Engine) -> None:
        self.text = text
        self._ends = engine.token_ends(text).data  # Indexing it gives plain ints, quickly.
        self.count = len(self._ends)

    def position(self, tokens: int) -> int:
        return 0 if tokens <= 0 else self._ends[tokens - 1] if tokens <= self.count else len(self.text)

    def before(self, position: int) -> int:
        return bisect_right(self._ends, position) if position else 0

    @cached_property
    def visible(self) -> int:
        """The tokens up to the last one that is not whitespace."""
        return self.before(len(self.text.rstrip()))

    def stop(self, start: int, first: int, least: int, most: int, ceiling: int) -> int:
        """The end of a part that begins at `start`, token `first`, and holds from `least` to `most` tokens."""
        spare = min(least, max(most - _WORD_TOKENS, (most + 1) // 2))
        high = min(self.position(first + most), ceiling)
        low = min(self.position(first + least), high)
        return last_boundary(self.text, start, self.position(first + spare), low, high)

    def head(self, tokens: int) -> Span:
        start = grapheme_around(self.text, len(self.text) - len(self.text.lstrip()))[0]
        # Whitespace that would fill half the room is not what the user wants kept.
        start = start if start < len(self.text) and self.before(start) * 2 > tokens else 0
        first = self.before(start)
        if start and first + tokens >= self.count:
            return start, len(self.text)
        stop = self.stop(start, first, int(tokens * FILL) + 1, tokens, len(self.text) - 1)
        return start, max(stop, grapheme_around(self.text, start + 1, start)[1])

    def tail(self, tokens: int) -> Span:
        first, last, stop = self.count - tokens, len(self.text.rstrip()) - 1, len(self.text)
        if last >= 0 and (self.count - self.visible) * 2 > tokens:
            first, stop = self.visible - tokens, grapheme_around(self.text, last + 1)[1]
            if first <= 0:
                return 0, stop
        low = max(1, self.position(first))
        high = min(self.position(first + int(tokens * (1 - FILL))), last)
        word_high = min(max(high, self.position(first + min(_WORD_TOKENS, tokens // 2))), last)
        start = first_boundary(self.text, 0, low, high, word_high)
        return min(start, grapheme_around(self.text, stop - 1)[0]), stop


def _kept(passage: Passage, span: Span) -> Kept:
    path, start = passage.places[0]
    return Kept(".".join(map(str, path)), "characters", start + span[0], start + span[1])


def _sample(text: str, span: Span) -> Sample:
    start, stop = span
    if stop < len(text):
        return Sample(text[max(start, stop - SAMPLE_CHARACTERS) : stop], text[stop : stop + SAMPLE_CHARACTERS])
    return Sample(text[start : start + SAMPLE_CHARACTERS], text[max(0, start - SAMPLE_CHARACTERS) : start], True)


@dataclass(frozen=True)
class Cutter:
    shape: Shape
    engine: Engine
    limit: int
    tidy: Callable[[str], str]
    side: str = "right"
    overlap: int = 0
    cut_answers: bool = False

    def shorten(self, row: Row, verdict: Verdict, may_cut_answers: bool = True) -> Steps[Outcome]:
        """Takes from the longest context first, and from answers only if that is allowed and needed."""
        passages = [
            (passage, _Tokens(passage.text, self.engine)) for passage in self.shape.passages(row) if passage.text
        ]
        context = [pair for pair in passages if pair[0].role == "context"]
        has_answers = self.shape.layout.shape not in ("text", "classification", "prompt")
        outcome = None
        if verdict.target_excess <= 0:
            outcome = yield from self._level(row, verdict, context)
        if outcome is None and has_answers and self.cut_answers and may_cut_answers:
            wanted = context + [pair for pair in passages if pair[0].role != "context"]
            outcome = yield from self._level(row, verdict, wanted)
        if outcome is None:
            spare = sum(
                max(tokens.count - _LEAST_TOKENS, 0) for passage, tokens in passages if passage.role != "target"
            )
            if verdict.excess > spare:
                return set_aside(_FIXED_TOO_LONG)
            return set_aside(ANSWER_TOO_LONG if has_answers and not self.cut_answers else "no cut makes it fit")
        return outcome

    def _level(self, row: Row, verdict: Verdict, passages: list[tuple[Passage, _Tokens]]) -> Steps[Outcome | None]:
        inputs = [(passage.role, tokens.count) for passage, tokens in passages if passage.role != "target"]
        targets = [("context", tokens.count) for passage, tokens in passages if passage.role == "target"]
        needs = [max(verdict.excess, 0), max(verdict.target_excess, 0)]
        best: Outcome | None = None
        for attempt in range(40):
            caps = _cap(inputs, needs[0]), _cap(targets, needs[1])
            cuts = [
                (passage, self._span(passage, tokens, cap))
                for passage, tokens in passages
                if tokens.count > (cap := caps[passage.role == "target"])
            ]
            candidate = with_texts(row, [(passage, self.tidy(passage.text[a:b])) for passage, (a, b) in cuts])
            verdict = yield from ask(candidate)
            if verdict.ok and cuts:
                answers = sum(passage.role != "context" for passage, _ in cuts)
                kept = [_kept(passage, span) for passage, span in cuts]
                reason = f"shortened {', '.join(dict.fromkeys(k.column.split('.')[0] for k in kept))}"
                outputs = [Output(candidate, verdict, kept)]
                best = Outcome("truncated", reason, outputs, answers, _sample(cuts[0][0].text, cuts[0][1]))
                if attempt or not needs[0] or verdict.length >= (FILL - 0.05) * self.limit:
                    return best
                needs[0] = max(1, needs[0] + verdict.excess)  # The estimate took too much: try once more.
            elif best or verdict.fits or verdict.excess <= 0 >= verdict.target_excess:
                return best or still_broken(verdict)
            else:
                for index, excess in enumerate((verdict.excess, verdict.target_excess)):
                    if excess > 0 and caps[index] <= _LEAST_TOKENS:
                        return None
                    needs[index] += max(excess, 0) * 2 ** max(attempt - 1, 0)
        return best

    def _span(self, passage: Passage, tokens: _Tokens, cap: int) -> Span:
        if passage.role == "context" and self.side == "left":
            return tokens.tail(cap)
        start, stop = tokens.head(cap)
        text = passage.text
        # A prompt that ended with a space or newline keeps one, so that the answer is not glued to it.
        is_prompt = passage.role == "context" and self.shape.layout.shape in ("completion", "kto", "preference")
        if is_prompt and text[-1].isspace() and text[stop:].startswith((" ", "\n")) and not text[stop - 1].isspace():
            stop = grapheme_around(text, stop + 1)[0]
        return start, stop

    def split(self, row: Row, verdict: Verdict) -> Steps[Outcome | None]:
        """Chunks the row's longest text. None if the rest of the row leaves too little room for that."""
        passages = [(passage, _Tokens(passage.text, self.engine)) for passage in self.shape.passages(row)]
        passage, tokens = max(passages, key=lambda pair: pair[1].count)
        budget = tokens.count - verdict.excess
        if budget <= self.overlap or (len(passages) > 1 and budget * 3 < self.limit):
            return None

        def candidate(span: Span) -> Row:
            return with_texts(row, [(passage, self.tidy(passage.text[span[0] : span[1]]))])

        result = yield from _Splitter(tokens, budget, self.limit, self.overlap, self.engine).run(candidate)
        if isinstance(result, Outcome):
            return result
        outputs = [Output(chunk, measured, [_kept(passage, span)]) for span, chunk, measured in result]
        sample = _sample(passage.text, result[0][0])._replace(across_kept=True)
        return Outcome("chunked", f"split {outputs[0].kept[0].column}", outputs, 0, sample)


def _cap(sizes: list[tuple[str, int]], need: int) -> int:
    """The largest size for every passage that saves `need` tokens. Of a pair's two answers, the longer counts."""

    def total(cap: int) -> int:
        sums = dict.fromkeys(("context", "answer", "rejected"), 0)
        for role, size in sizes:
            sums[role] += min(size, cap)
        return sums["context"] + max(sums["answer"], sums["rejected"])

    largest = max((size for _, size in sizes), default=0)
    if not need:
        return max(largest, _LEAST_TOKENS + 1)
    cap = bisect_right(range(largest + 1), total(largest) - need, key=total) - 1
    return max(cap, _LEAST_TOKENS if len(sizes) > 1 or cap < 1 else 1)


class _Splitter:
    """Plans many chunks from the estimate, has them measured together, and plans again from the first misfit."""

    def __init__(self, tokens: _Tokens, budget: int, limit: int, overlap: int, engine: Engine) -> None:
        self._tokens, self._limit, self._overlap = tokens, limit, overlap
        self._budget = budget
        # A cut can change the tokens beside it. A little slack saves most second tries.
        self._slack = 0 if budget < 48 else 1 if engine.spec.byte_level else 1 + budget // 100
        self._spare = int(limit * (1 - FILL))

    def _stop(self, start: int, budget: int, ceiling: int) -> int:
        tokens = self._tokens
        first = tokens.before(start)
        if first + budget >= tokens.count and ceiling == len(tokens.text):
            return ceiling
        most = max(1, budget - self._slack)
        if first < tokens.visible and 2 * (leaving := tokens.visible - smallest_tail(self._limit) - first) >= most:
            most = min(most, leaving)
        return tokens.stop(start, first, min(most, budget - self._spare), most, min(ceiling, len(tokens.text) - 1))

    def _next_start(self, start: int, stop: int) -> int:
        if not self._overlap:
            return stop
        tokens = self._tokens
        # One token is held back: a word can take one more at the start of a text.
        first = tokens.before(stop) - self._overlap + (self._overlap > 4)
        low = min(max(tokens.position(first), start + 1), stop)
        return min(first_boundary(tokens.text, start, low, low - 1, max(low, (low + stop) // 2)), stop)

    def run(self, candidate: Callable[[Span], Row]) -> Steps[list[tuple[Span, Row, Verdict]] | Outcome]:
        size = len(self._tokens.text)
        done: list[tuple[Span, Row, Verdict]] = []
        start, budget, ceiling, ahead, tries = 0, self._budget, size, 64, 0
        while True:
            stop = self._stop(start, budget, ceiling)
            plan = [(start, stop if stop > start else grapheme_around(self._tokens.text, start + 1, start)[1])]
            if plan[0][1] > ceiling:
                return set_aside("a single character is longer than the limit")
            while len(plan) < ahead and plan[-1][1] < size:
                following = self._next_start(*plan[-1])
                if (stop := self._stop(following, self._budget, size)) <= following:
                    break
                plan.append((following, stop))
            rows = list(map(candidate, plan))
            verdicts = yield rows

            for index, (span, row, verdict) in enumerate(zip(plan, rows, verdicts, strict=True)):
                start, stop = span
                if index:
                    budget, ceiling, tries = self._budget, size, 0
                ahead = min(2 * index + 4, 512)
                if verdict.ok and (stop == size or tries or verdict.length >= FILL * self._limit):
                    done.append((span, row, verdict))
                else:
                    estimate = max(1, self._tokens.before(stop) - self._tokens.before(start))
                    real = self._budget + verdict.excess
                    tries += 1
                    if verdict.excess > 0:
                        budget, ceiling = max(1, estimate * self._budget // real), stop - 1
                        break
                    is_empty = verdict.errors == ("empty-example",)
                    if is_empty and stop == size and done:
                        return (yield from self._absorb_end(done, candidate))
                    if (verdict.errors and not is_empty) or (is_empty and (stop == size or tries > 40)):
                        return still_broken(verdict)
                    if is_empty or real + 1 < estimate:
                        budget = max(budget * 2, 2) if is_empty else estimate * self._budget // max(real, 1)
                        break
                    done.append((span, row, verdict))
                if stop == size:
                    return done
            else:
                start, budget, ceiling, tries = self._next_start(*plan[-1]), self._budget, size, 0

    def _absorb_end(
        self, done: list[tuple[Span, Row, Verdict]], candidate: Callable[[Span], Row]
    ) -> Steps[list[tuple[Span, Row, Verdict]] | Outcome]:
        """The text ends with characters that give no tokens. They join the chunk before them."""
        span = done[-1][0][0], len(self._tokens.text)
        verdict = yield from ask(row := candidate(span))
        return [*done[:-1], (span, row, verdict)] if verdict.ok else still_broken(verdict)

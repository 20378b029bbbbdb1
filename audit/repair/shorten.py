"""Shortens the passages of a row until it fits: the longest first, and answers only where that is allowed."""

from bisect import bisect_right
from collections import Counter

from audit.core.records import Row, Span
from audit.repair.base import ANSWER_TOO_LONG, NO_CUT_FITS, Outcome, Output, Reason, RowVerdict, Steps, ask, set_aside
from audit.repair.boundaries import FILL, TokenizedText, grapheme_around
from audit.repair.cutter import SPAN_TOO_LONG, Cutter, kept_part, sample_of
from audit.shapes.builder import Cut, Loss

_LEAST_TOKENS = 4  # A shortened prompt or answer keeps at least this many.
_MOST_ATTEMPTS = 40
_FIXED_TOO_LONG = Reason(
    "what is never cut does not fit: special tokens, the template's own text, tools and tool calls"
)


def shorten(cutter: Cutter, row: Row, verdict: RowVerdict, may_cut_answers: bool = True) -> Steps[Outcome]:
    passages = cutter.passages(row)
    context = [own for own in passages if own.passage.role == "context"]
    answers = [own for own in passages if own.passage.role != "context"]
    outcome = None
    if verdict.target_excess <= 0:
        outcome = yield from _level(cutter, row, verdict, context)
    if outcome is None and answers and cutter.settings.cut_answers and may_cut_answers:
        outcome = yield from _level(cutter, row, verdict, context + answers)
    if outcome:
        return outcome
    if verdict.excess > sum(max(own.count - _LEAST_TOKENS, 0) for own in passages if own.passage.role != "target"):
        return set_aside(_FIXED_TOO_LONG)
    if any(own.passage.whole for own in passages):
        return set_aside(SPAN_TOO_LONG)
    return set_aside(ANSWER_TOO_LONG if answers and not cutter.settings.cut_answers else NO_CUT_FITS)


def _level(cutter: Cutter, row: Row, verdict: RowVerdict, passages: list[TokenizedText]) -> Steps[Outcome | None]:
    """Cuts every passage down to one size, which is lowered until the row fits. Index 0 is the input, 1 the target."""
    inputs = [own for own in passages if own.passage.role != "target"]
    targets = [own for own in passages if own.passage.role == "target"]
    needs = [max(verdict.excess, 0), max(verdict.target_excess, 0)]
    best: Outcome | None = None
    for attempt in range(_MOST_ATTEMPTS):
        caps = _cap(inputs, needs[0]), _cap(targets, needs[1])
        cuts = []
        for own in passages:
            if own.count > (cap := caps[own.passage.role == "target"]):
                cuts.append(Cut(own.passage, _kept_span(cutter, own, cap)))
        candidate = cutter.cut(row, cuts)
        verdict = yield from ask(candidate)
        if verdict.ok and cuts:
            best = _shortened(candidate, verdict, cuts)
            if attempt or not needs[0] or verdict.length >= (FILL - 0.05) * cutter.limit:
                return best
            needs[0] = max(1, needs[0] + verdict.excess)  # The estimate took too much: try once more.
        elif best or verdict.is_short_enough:
            return best or set_aside(verdict.after_a_cut)
        else:
            for index, excess in enumerate((verdict.excess, verdict.target_excess)):
                if excess > 0 and caps[index] <= _LEAST_TOKENS:
                    return None
                needs[index] += max(excess, 0) * 2 ** max(attempt - 1, 0)
    return best


def _cap(passages: list[TokenizedText], need: int) -> int:
    """The largest size for every passage that saves `need` tokens in the longest sequence."""

    def total(cap: int) -> int:
        sums: Counter[str] = Counter()  # by the sequence that holds the passage; context is in all of them
        for own in passages:
            sums[own.passage.only_in or own.passage.role] += min(own.count, cap)
        return sums.pop("context", 0) + max(sums.values(), default=0)

    largest = max((own.count for own in passages), default=0)
    if not need:
        return max(largest, _LEAST_TOKENS + 1)
    cap = bisect_right(range(largest + 1), total(largest) - need, key=total) - 1
    return max(cap, _LEAST_TOKENS if len(passages) > 1 or cap < 1 else 1)


def _kept_span(cutter: Cutter, own: TokenizedText, cap: int) -> Span:
    is_context, text = own.passage.role == "context", own.text
    if own.passage.anchor:
        return own.window(own.passage.anchor, cap)
    if is_context and cutter.settings.side == "left":
        return own.tail(cap)
    start, stop = own.head(cap)
    # A prompt that ended with a space or newline keeps one, so that the answer is not glued to it.
    is_prompt = is_context and cutter.builder.loss is Loss.AFTER_PROMPT
    if is_prompt and text[-1].isspace() and text[stop:].startswith((" ", "\n")) and not text[stop - 1].isspace():
        stop = grapheme_around(text, stop + 1)[0]
    return start, stop


def _shortened(row: Row, verdict: RowVerdict, cuts: list[Cut]) -> Outcome:
    kept = list(map(kept_part, cuts))
    reason = f"shortened {', '.join(dict.fromkeys(part.column.split('.')[0] for part in kept))}"
    answers = sum(cut.passage.role != "context" for cut in cuts)
    return Outcome("truncated", reason, [Output(row, verdict, kept)], answers, sample_of(cuts[0]))

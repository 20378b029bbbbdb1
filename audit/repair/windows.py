"""Repairs stored token ids, with every parallel column kept in step."""

from itertools import accumulate, chain, pairwise, takewhile

from audit.core.quoting import counted
from audit.core.records import ANSWER_POSITIONS, IGNORED_LABEL, Row, Span
from audit.core.settings import FixSettings
from audit.measure.base import Measurer
from audit.repair.base import ANSWER_TOO_LONG, Kept, Outcome, Output, Reason, RowVerdict, Steps, no_middle, set_aside

_WINDOWS_AT_ONCE = 512
_NOTHING_SUPERVISED = Reason("no supervised token is left after the cut", "Raise the limit, or try another --side.")


class Windows:
    """The repair of one row."""

    def __init__(self, row: Row, measurer: Measurer, settings: FixSettings) -> None:
        layout, engine = measurer.layout, measurer.engine
        self._row, self._bounds, self._settings = dict(row), measurer.bounds, settings
        self._roles, self._stream, self._parallel = layout.columns, layout.stream, layout.parallel
        self._column = self._roles["input_ids"]
        self._special = engine.spec.special_ids if engine else {}
        self._framing = engine.frame if engine else ([], [])
        self._masks = [self._roles[role] for role in ("completion_mask", "assistant_masks") if role in self._roles]
        self._has_labels = self._stream.is_signed or "labels" in self._roles or bool(self._masks)
        # Extractive question answering marks its answer by positions in the row.
        self._answer_columns = [self._roles[role] for role in ANSWER_POSITIONS if role in self._roles]

    @property
    def _ids(self) -> list[int]:
        ids: list[int] = self._row[self._column]
        return ids

    def repair(self, verdict: RowVerdict, chunks: bool) -> Steps[Outcome]:
        target = self._row.get(self._roles.get("target_ids", "")) or ()
        target_padding = len(list(takewhile(lambda label: label == IGNORED_LABEL, reversed(target))))
        cuts_target = verdict.target_excess > target_padding
        if cuts_target and not self._settings.cut_answers:
            return set_aside(ANSWER_TOO_LONG)
        if verdict.target_excess > 0:
            self._cut_target(verdict.target_length - verdict.target_excess, target_padding)
        first, stop = self._without_padding() if len(self._ids) > verdict.limit else (0, len(self._ids))
        before, after = self._frame(self._ids[first:stop])
        room = verdict.limit - before - after - sum(map(len, self._missing_marks()))
        if room <= self._settings.overlap:
            return set_aside(Reason("the limit leaves no room between the framing tokens"))
        head, body, tail = (first, first + before), (first + before, stop - after), (stop - after, stop)

        windows = self._windows(body, room, chunks, verdict.smallest_tail)
        useful = [spans for spans in windows if self._is_useful(spans, before)]
        outputs = []
        for at in range(0, len(useful), _WINDOWS_AT_ONCE):
            group = useful[at : at + _WINDOWS_AT_ONCE]
            rows = [self._window(head, spans, tail) for spans in group]
            for spans, window, measured in zip(group, rows, (yield rows), strict=True):
                if not measured.ok:
                    return set_aside(measured.after_a_cut)
                outputs.append(Output(window, measured, [Kept(self._column, "tokens", *span) for span in spans]))
        if not outputs:
            return set_aside(_NOTHING_SUPERVISED)
        if len(windows) > 1:
            idle = len(windows) - len(outputs)
            note = f"; set aside {counted(idle, 'window')} with nothing supervised" if idle else ""
            return Outcome("chunked", f"split {self._column}{note}", outputs)
        edges = [body[0], *chain.from_iterable(windows[0]), body[1]]
        removed = zip(edges[::2], edges[1::2], strict=True)
        lost = self._has_labels and any(self._supervised(span, 1) for span in removed)
        reason = f"shortened {self._column}{'; supervised tokens were cut' if lost else ''}"
        if self._answer_columns and self._settings.side == "left":
            reason += "; kept the start in spite of --side left, since it holds the question"
        return Outcome("truncated", reason, outputs, int(lost or cuts_target))

    def _missing_marks(self) -> tuple[list[int], list[int]]:
        """A shard's first document may lack the id that opens one, and its last the terminator. Each chunk needs it."""
        opening, closing = self._stream.opener, self._stream.terminator
        before = [opening] if opening is not None and self._ids[0] != opening else []
        return before, [closing] if closing is not None and self._ids[-1] != closing else []

    def _truncated(self, body: Span, room: int) -> list[Span]:
        (start, stop), side = body, self._settings.side
        if stop - start <= room:
            return [body]
        if side == "middle":
            if self._answer_columns or self._row.get(self._roles.get("seq_lengths", "")):
                raise no_middle("positions in the stored ids, of an answer or of packed sequences, could not follow")
            return [(start, start + room // 2), (stop - (room - room // 2), stop)]
        keeps_start = side != "left" or self._answer_columns  # The question comes first.
        return [(start, start + room) if keeps_start else (stop - room, stop)]

    def _windows(self, body: Span, room: int, chunks: bool, smallest_tail: int) -> list[list[Span]]:
        """For each output row, the parts of the body that it holds."""
        (start, stop), overlap = body, self._settings.overlap
        if not chunks or stop - start <= room:
            return [self._truncated(body, room)]
        spans: list[Span] = []
        while start + room < stop:
            end = start + room
            if start + max(overlap, room // 2) < stop - smallest_tail < end:
                end = stop - smallest_tail
            spans.append((start, end))
            start = end - overlap
        return [[span] for span in (*spans, (start, stop))]

    def _without_padding(self) -> Span:
        special, mask = self._special, self._roles.get("attention_mask")
        pad = special.get("pad") if special.get("pad") not in (special.get("eos"), special.get("bos")) else None
        real = list(map(bool, self._row[mask])) if mask else [value != pad for value in self._ids]
        margins = (real.index(True), real[::-1].index(True)) if True in real else (0, 0)
        # Without a mask, it takes a run of pad ids to be sure of padding.
        before, after = (size if mask or size > 1 else 0 for size in margins)
        return before, len(self._ids) - after

    def _frame(self, ids: list[int]) -> tuple[int, int]:
        """How many special tokens open and close these ids."""
        opening, closing = self._framing
        values = [abs(value) for value in ids[:8] + ids[-8:]]
        openers, closers = [opening, [self._special.get("bos", -1)]], [closing, [self._special.get("eos", -1)]]
        if self._stream.terminator is not None:
            # A terminator at the start would read back as a document of its own.
            openers = [option for option in openers if self._stream.terminator not in option]
            closers = [[self._stream.terminator]]
        if self._stream.opener is not None:
            openers = [[self._stream.opener]]
        before = next((len(option) for option in openers if option and values[: len(option)] == option), 0)
        after = next((len(option) for option in closers if option and values[-len(option) :] == option), 0)
        return (before, after) if before + after < len(ids) else (0, 0)

    def _is_useful(self, spans: list[Span], before: int) -> bool:
        return any(self._supervised(span, before + index) for index, span in enumerate(spans))

    def _supervised(self, span: Span, before: int) -> bool:
        """Whether the span itself has a loss. A repeated EOS does not make a window worth training on."""
        row = self._row
        shifts = self._bounds.causal and not self._bounds.labels_are_classes and not before
        part = slice(span[0] + (shifts and self._has_labels), span[1])
        if self._answer_columns:
            return all(type(row[column]) is int and row[column] < span[1] for column in self._answer_columns)
        if "labels" in self._roles:
            labels = row[self._roles["labels"]][part]
            return bool(labels.count(IGNORED_LABEL) < len(labels))
        if self._stream.is_signed:
            return max(self._ids[part], default=-1) >= 0
        masks = [row[column][part] for column in self._masks]
        return any(map(all, zip(*masks, strict=True))) if masks else True

    def _window(self, head: Span, spans: list[Span], tail: Span) -> Row:
        row, roles, window = self._row, self._roles, dict(self._row)
        for column in (self._column, *self._parallel):
            window[column] = []
            for start, stop in (head, *spans, tail):
                window[column] += row[column][start:stop]
        opening, closing = self._missing_marks()
        window[self._column] = opening + window[self._column] + closing
        if column := roles.get("position_ids", ""):
            # Positions count from the row's own first one again, and keep the resets of a packed row.
            origin = row[column][head[0]]
            window[column] = list(map(min, window[column], range(origin, origin + len(window[column]))))
        for column in self._answer_columns if head[0] else ():
            window[column] = max(row[column] - head[0], 0)
        size = len(window[self._column])
        if row.get(column := roles.get("length", "")) == len(self._ids):
            window[column] = size
        if isinstance(packed := row.get(column := roles.get("seq_lengths", "")), list):
            first, last = spans[0]
            inside = [end - first + head[1] - head[0] for end in accumulate(packed) if first < end < last]
            window[column] = [end - begin for begin, end in pairwise([0, *inside, size])]
        return window

    def _cut_target(self, most: int, padding: int) -> None:
        row = self._row
        if column := self._roles.get("decoder_input_ids"):
            row[column] = row[column][:most]
        if column := self._roles.get("target_ids"):
            target = row[column][: max(most, len(row[column]) - padding)]
            after = self._frame(target)[1]
            row[column] = target[: most - after] + target[len(target) - after :] if len(target) > most else target

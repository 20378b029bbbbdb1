"""Quotes a row for the report: the place of its fault, or the whole as the model reads it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from audit.core.arrays import Ints, outside
from audit.core.errors import RowFault
from audit.core.quoting import shortened
from audit.core.records import Bounds, Row
from audit.formats.base import Batch, RawBatch, RowBatch
from audit.measure.base import Measurer
from audit.measure.texts import TextMeasurer
from audit.pipeline.annotations import annotations_of
from audit.report.schema.scan import RowExcerpt
from audit.rules.content import special_token_in_text, unknown_tokens
from audit.rules.rows import id_out_of_range, too_long, unreadable_row
from audit.shapes.builder import Example, SequenceKind, Text
from audit.shapes.cells import unpack_json
from audit.shapes.dialogue import SYSTEM_ROLES
from audit.tokenizing.engine import Engine

_AROUND = 130  # characters on each side
_AROUND_IDS = 16
_MOST_SEQUENCES = 12
_CHARACTERS_A_TOKEN = 5  # a little more than in most text
_UNSETTLED_TOKENS = 16  # at the end of a slice, which the text after it could change
_OPENING = 120  # characters
_EXAMPLE_CHARACTERS = 1600
_REPEATED_MARKER = re.compile(r"(<[^<>]{1,40}>|\[IMG\])\1{3,}+")


def quote_row(measurer: Measurer, batch: Batch, place: int, findings: list[str]) -> RowExcerpt:
    if place in batch.faults:
        raw = batch.raws[place][: 2 * _AROUND] if isinstance(batch, RawBatch) else b""
        return _excerpt(raw.decode(errors="backslashreplace"), 0, 0, "plain", 2 * _AROUND)
    values = batch.rows(measurer.layout.names, [place])[0]
    if isinstance(measurer, TextMeasurer):
        return _quote_text(measurer, values, findings)
    return _quote_ids(measurer, values, findings)


def _excerpt(text: str, start: int, stop: int, kind: str, around: int = _AROUND) -> RowExcerpt:
    """`kind` says what the marked part is: `lost` to the limit, an offending `token`, or nothing."""
    stop = min(stop, start + around)
    after = "" if kind == "lost" else text[stop : stop + around]
    end = "…" if stop + len(after) < len(text) else ""
    before = ("…" if start > around else "") + text[max(0, start - around) : start]
    marked, after = (text[start:stop] + end, "") if kind == "lost" else (text[start:stop], after + end)
    return {"before": before, "marked": marked, "after": after, "kind": kind, "sequence": None, "opening": None}


def _folded(measurer: Measurer, text: str) -> str:
    """An image is hundreds of copies of one token, which would fill any quotation."""
    if not measurer.layout.media_setup:
        return text
    return _REPEATED_MARKER.sub(lambda run: f"{run[1]}×{len(run[0]) // len(run[1]):,}", text)


def _first_bad(ids: Ints, bounds: Bounds) -> int | None:
    bad = np.flatnonzero(outside(ids, bounds.embedding_rows))
    return int(bad[0]) if len(bad) else None


def _quote_text(measurer: TextMeasurer, values: Row, findings: list[str]) -> RowExcerpt:
    example = measurer.build(RowBatch([values]))[0]
    excerpt = _marked_text(measurer, example, findings)
    if excerpt is None:
        excerpt = _excerpt(_folded(measurer, _joined(example.texts[0])) or repr(values), 0, 0, "plain", 2 * _AROUND)
    excerpt["opening"] = _opening(measurer, values, example)
    return excerpt


def _joined(text: Text) -> str:
    return text if isinstance(text, str) else " ".join(text)


def _opening(measurer: TextMeasurer, values: Row, example: Example) -> str:
    """A system prompt is often the same in every row, so a conversation is known by its first turn after that."""
    start = 0
    with suppress(RowFault):
        has_turns = measurer.layout.conversational and example.own_text
        dialogue = measurer.builder.dialogue(unpack_json(values, measurer.layout)) if has_turns else None
        words = (turn.words for turn in (dialogue.turns if dialogue else ()) if turn.speaker not in SYSTEM_ROLES)
        start = max(example.own_text.find(next(words, "")), 0)
    own = example.own_text
    return " ".join(shortened(own[place:], _OPENING) for place in dict.fromkeys((0, start)))


def _marked_text(measurer: TextMeasurer, example: Example, findings: list[str]) -> RowExcerpt | None:
    if example.culprit:
        return _excerpt(example.culprit[0], *example.culprit[1], "token")
    kinds, bounds = measurer.builder.sequences, measurer.bounds
    for index, text in enumerate(map(_joined, example.texts) if unreadable_row.name not in findings else ()):
        kind = kinds[min(index, len(kinds) - 1)]
        limit = bounds.max_target_length if kind.is_target else bounds.max_length
        if text and (excerpt := _quote_sequence(measurer, text, limit, findings)):
            if len(example.texts) > 1:
                excerpt["sequence"] = example.names[index] if example.names else _sequence_name(example, kinds, index)
            return excerpt
    if special_token_in_text.name in findings and (match := measurer.control_pattern.search(example.own_text)):
        return _excerpt(example.own_text, *match.span(), "token")
    return None


def _sequence_name(example: Example, kinds: Sequence[SequenceKind], index: int) -> str:
    repeats = index >= len(kinds) - 1 and len(example.texts) > len(kinds)
    return f"{kinds[-1].name} {index - len(kinds) + 2}" if repeats else kinds[index].name


def _quote_sequence(measurer: TextMeasurer, text: str, limit: int | None, findings: list[str]) -> RowExcerpt | None:
    """A bad id comes first, then the limit, then an unknown token."""
    engine = measurer.engine
    has_bad_id, is_long = id_out_of_range.name in findings, too_long.name in findings
    head, ids = _encode_enough(engine, text, limit if is_long and not has_bad_id else None)
    token = _first_bad(ids, measurer.bounds) if has_bad_id else None
    if token is None and is_long:
        return _quote_limit(measurer, text, head, ids, limit) if limit is not None else None
    if token is None and unknown_tokens.name in findings and engine.spec.unknown_id in ids:
        token = ids.tolist().index(engine.spec.unknown_id)
    if token is None:
        return None
    start, stop = (_end_of(engine, head, ids, count) for count in (token, token + 1))
    # A token's place is an estimate, which its own spelling can correct.
    name = engine.token(int(ids[token])) or ""
    if len(name) > 3 and (found := text.find(name, max(0, start - len(name)))) >= 0:
        start, stop = found, found + len(name)
    return _excerpt(text, start, stop, "token")


def _quote_limit(measurer: TextMeasurer, text: str, head: str, ids: Ints, limit: int) -> RowExcerpt | None:
    """`ids` are those of `head`, the start of `text`. None if this is not the sequence that is too long."""
    room = limit - (sum(map(len, measurer.engine.frame)) if measurer.adds_special else 0)
    if len(ids) <= room:
        return None
    at = _end_of(measurer.engine, head, ids, max(room, 0))
    kept, lost = _folded(measurer, text[:at]), _folded(measurer, text[at:])
    return _excerpt(kept + lost, len(kept), len(kept + lost), "lost")


def _end_of(engine: Engine, text: str, ids: Ints, count: int) -> int:
    """Where the first `count` tokens end. Where they spell the text itself, that is quickest to see."""
    if engine.spec.byte_level and text.startswith(spelt := engine.decode(ids[:count])):
        return len(spelt)
    return int(engine.token_ends(text, ids)[count - 1]) if count else 0


def _encode_enough(engine: Engine, text: str, limit: int | None) -> tuple[str, Ints]:
    """Only the start of a huge row is needed to find the limit."""
    size = len(text) if limit is None else limit * _CHARACTERS_A_TOKEN + 200
    while True:
        ids = engine.encode([head := text[:size]], False)[0]
        if size >= len(text) or len(ids) > (limit or 0) + _UNSETTLED_TOKENS:
            return head, ids
        size *= 2


def _spelled(measurer: Measurer, ids: Ints) -> str:
    engine = measurer.engine
    if engine and all(0 <= index < engine.spec.size for index in ids.tolist()):
        return engine.decode(ids)
    return "".join(f" {index}" for index in ids.tolist())


def _quote_ids(measurer: Measurer, values: Row, findings: list[str]) -> RowExcerpt:
    ids = measurer.measure(RowBatch([values])).ids[0].astype(np.int64)
    start, limit = _first_bad(ids, measurer.bounds), measurer.bounds.max_length
    if start is not None:
        stop, kind = start + 1, "token"
    elif too_long.name in findings and limit and len(ids) > limit:
        start, stop, kind = limit, len(ids), "lost"
    elif len(ids):
        start, stop, kind = 0, 0, "plain"
    else:
        return _excerpt(repr(values), 0, 0, "plain", 2 * _AROUND)
    spans = ((max(0, start - _AROUND_IDS), start), (start, min(stop, start + _AROUND_IDS)), (stop, stop + _AROUND_IDS))
    before, marked, after = (_spelled(measurer, ids[a:b]) for a, b in spans)
    return _excerpt(before + marked + after, len(before), len(before + marked), kind)


def example_parts(measurer: Measurer, batch: Batch, place: int) -> list[list[str]]:
    """The example as the model reads it, in stretches that are `plain`, `supervised` or a `heading`."""
    values = batch.rows(measurer.layout.names, [place])[0]
    measurements = measurer.measure(RowBatch([values]))
    parts = []
    for sequence in measurements.sequences[:_MOST_SEQUENCES]:
        ids = sequence.ids[0][: _EXAMPLE_CHARACTERS + int(np.sum(measurements.columns.get("media_tokens", 0)))]
        learned = sequence.supervised_mask()[: len(ids)] & (sequence.runs is not None or sequence.is_target)
        edges = [0, *(np.flatnonzero(np.diff(learned)) + 1).tolist(), len(ids)]
        stretches = [
            ("supervised" if learned[start] else "plain", _folded(measurer, _spelled(measurer, ids[start:stop])))
            for start, stop in pairwise(edges)
            if start < stop
        ]
        parts += [["heading", sequence.name]] if len(measurements.sequences) > 1 else []
        parts += _clipped(stretches, len(ids) < len(sequence.ids[0]))
    if media := measurer.describe_media(values):
        parts += [["heading", "media"], ["plain", "\n".join(media[:20])]]
    return parts + _clipped(annotations_of(measurer, values), False)


def _clipped(parts: list[tuple[str, str]], incomplete: bool) -> list[list[str]]:
    kept, most = [], _EXAMPLE_CHARACTERS
    for kind, text in parts:
        kept.append([kind, text[:most]])
        if (most := most - len(text)) <= 0:
            break
    return [*kept, ["plain", " …"]] if incomplete or most < 0 else kept

"""Quotes a row for the report: the place of its fault, or the whole as the model reads it."""

import re
from contextlib import suppress
from itertools import pairwise

import numpy as np

from audit.core.arrays import Ints, outside
from audit.core.errors import RowFault
from audit.core.quoting import shortened
from audit.core.records import Row
from audit.formats.base import Batch, RawBatch, RowBatch
from audit.measure.base import Measurer
from audit.measure.texts import TextMeasurer
from audit.pipeline.annotations import annotations_of
from audit.report.schema.scan import RowExcerpt
from audit.rules.base import Rule
from audit.rules.content import special_token_in_text, unknown_tokens
from audit.rules.rows import id_out_of_range, too_long, unreadable_row
from audit.shapes.builder import Example
from audit.shapes.cells import unpack_json
from audit.shapes.dialogue import SYSTEM_ROLES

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
        return _excerpt(raw.decode(errors="backslashreplace"))
    values = batch.rows(measurer.layout.names, [place])[0]
    if not isinstance(measurer, TextMeasurer):
        return _quote_ids(measurer, values, findings)
    example = measurer.build(RowBatch([values]))[0]
    texts = [text if isinstance(text, str) else " ".join(text) for text in example.texts]
    marked = _marked_text(measurer, example, texts, findings)
    excerpt = marked or _excerpt(_folded(measurer, texts[0]) or repr(values))
    excerpt["opening"] = _opening(measurer, values, example.own_text)
    return excerpt


def _excerpt(text: str, start: int = 0, stop: int = 0, kind: str = "plain") -> RowExcerpt:
    """`kind` says what the marked part is: `lost` to the limit, an offending `token`, or nothing."""
    around = 2 * _AROUND if kind == "plain" else _AROUND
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


def _opening(measurer: TextMeasurer, values: Row, text: str) -> str:
    """A system prompt is often the same in every row, so a conversation is known by its first turn after that."""
    start = 0
    with suppress(RowFault):
        has_turns = measurer.layout.conversational and text
        dialogue = measurer.builder.dialogue(unpack_json(values, measurer.layout)) if has_turns else None
        words = (turn.words for turn in (dialogue.turns if dialogue else ()) if turn.speaker not in SYSTEM_ROLES)
        start = max(text.find(next(words, "")), 0)
    return " ".join(shortened(text[place:], _OPENING) for place in dict.fromkeys((0, start)))


def _marked_text(measurer: TextMeasurer, example: Example, texts: list[str], findings: list[str]) -> RowExcerpt | None:
    if example.culprit:
        return _excerpt(example.culprit[0], *example.culprit[1], "token")
    kinds, bounds = measurer.builder.sequences, measurer.bounds
    for index, text in enumerate(texts if unreadable_row.name not in findings else ()):
        kind = kinds[min(index, len(kinds) - 1)]
        limit = bounds.max_target_length if kind.is_target else bounds.max_length
        excerpt = _quote_token(measurer, text, id_out_of_range) if id_out_of_range.name in findings else None
        if not excerpt and too_long.name in findings:
            excerpt = _quote_limit(measurer, text, limit) if limit else None
        elif not excerpt and unknown_tokens.name in findings:
            excerpt = _quote_token(measurer, text, unknown_tokens)
        if excerpt:
            is_repeated = index >= len(kinds) - 1 and len(texts) > len(kinds)
            name = f"{kind.name} {index - len(kinds) + 2}" if is_repeated else kind.name
            if len(texts) > 1:
                excerpt["sequence"] = example.names[index] if example.names else name
            return excerpt
    if special_token_in_text.name in findings and (match := measurer.control_pattern.search(example.own_text)):
        return _excerpt(example.own_text, *match.span(), "token")
    return None


def _quote_token(measurer: TextMeasurer, text: str, rule: Rule) -> RowExcerpt | None:
    """The first token that breaks the rule, if this sequence has one."""
    engine = measurer.engine
    ids = engine.encode([text], False)[0]
    offends = ids == engine.spec.unknown_id if rule is unknown_tokens else outside(ids, measurer.bounds.embedding_rows)
    if not offends.any():
        return None
    token = int(offends.argmax())
    start, stop = np.append(0, engine.token_ends(text, ids))[token : token + 2].tolist()
    # A token's place is an estimate, which its own spelling can correct.
    name = engine.token(int(ids[token])) or ""
    if len(name) > 3 and (found := text.find(name, max(0, start - len(name)))) >= 0:
        start, stop = found, found + len(name)
    return _excerpt(text, start, stop, "token")


def _quote_limit(measurer: TextMeasurer, text: str, limit: int) -> RowExcerpt | None:
    """None if this is not the sequence that is too long. Only the start of a huge row is needed to find the limit."""
    engine, size = measurer.engine, limit * _CHARACTERS_A_TOKEN + 200
    while len(ids := engine.encode([text[:size]], False)[0]) <= limit + _UNSETTLED_TOKENS and size < len(text):
        size *= 2
    room = max(limit - (sum(map(len, engine.frame)) if measurer.adds_special else 0), 0)
    if len(ids) <= room:
        return None
    if engine.spec.byte_level and text.startswith(spelt := engine.decode(ids[:room])):
        at = len(spelt)  # Where the tokens spell the text itself, this is quickest.
    else:
        at = int(np.append(0, engine.token_ends(text[:size], ids))[room])
    kept, lost = _folded(measurer, text[:at]), _folded(measurer, text[at:])
    return _excerpt(kept + lost, len(kept), len(kept + lost), "lost")


def _spelled(measurer: Measurer, ids: Ints) -> str:
    engine = measurer.engine
    if engine and all(0 <= index < engine.spec.size for index in ids.tolist()):
        return engine.decode(ids)
    return "".join(f" {index}" for index in ids.tolist())


def _quote_ids(measurer: Measurer, values: Row, findings: list[str]) -> RowExcerpt:
    ids = measurer.measure(RowBatch([values])).ids[0].astype(np.int64)
    bad, limit = np.flatnonzero(outside(ids, measurer.bounds.embedding_rows)).tolist(), measurer.bounds.max_length
    if bad:
        start, stop, kind = bad[0], bad[0] + 1, "token"
    elif too_long.name in findings and limit and len(ids) > limit:
        start, stop, kind = limit, len(ids), "lost"
    else:
        return _excerpt(_spelled(measurer, ids[:_AROUND_IDS]) if len(ids) else repr(values))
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

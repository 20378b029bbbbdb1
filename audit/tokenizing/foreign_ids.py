"""Tells stored ids that another tokenizer made: by the text beside them, or by the marks that frame them."""

import re
from collections import Counter

import numpy as np

from audit.core.arrays import Ints, Mask, Ragged
from audit.core.records import IdStream
from audit.tokenizing.engine import Engine

_COMPARED_TOKENS = 48
_SEARCHED_TOKENS = 4096
_WORD = re.compile(r"\w{3,}")
_BERT_UNKNOWN, _BERT_CLS, _BERT_SEP = 100, 101, 102
_SAMPLED_ROWS, _FEWEST_ROWS = 16, 3
_FEWEST_DISTINCT_IDS = 12
# Of a tokenizer's own ids, under 1% change when they are decoded and encoded again. Of another's, mostly over 5%.
_MOST_CHANGED = 0.03


def unlike_their_text(engine: Engine, ids: Ragged, texts: list[object]) -> Mask:
    """Stored ids may be cut, padded or templated, so they are foreign only if neither holds the other's start."""
    texts_only = [text if isinstance(text, str) else "" for text in texts]
    expected = engine.encode([text[: _COMPARED_TOKENS * 6] for text in texts_only], False)
    foreign = np.zeros(len(ids), bool)
    for row, text in enumerate(texts_only):
        start, own = set(expected[row][:_COMPARED_TOKENS].tolist()), ids[row][:_SEARCHED_TOKENS]
        if len(start) >= 3 and len(own) >= 3 and len(start.intersection(own.tolist())) * 2 < len(start):
            decoded, lowered = engine.decode(own, special=False).lower(), text.lower()
            foreign[row] = not (_holds_start_of(decoded, lowered) or _holds_start_of(lowered, decoded))
    return foreign


def _holds_start_of(text: str, other: str) -> bool:
    start = other.replace("\ufffd", " ").strip()[: _COMPARED_TOKENS * 4]
    words = _WORD.findall(start) or start.split()
    return sum(word in text for word in words) * 2 >= len(words)


def in_foreign_marks(engine: Engine, ids: Ragged, stream: IdStream) -> Mask:
    """The rows that are framed as by a BOS or an EOS, with ids that are plain text to this tokenizer."""
    own_marks = {
        *engine.spec.control_tokens.values(),
        *engine.spec.special_ids.values(),
        stream.opener,
        stream.terminator,
    }
    foreign = np.zeros(len(ids), bool)
    if _BERT_CLS not in own_marks:  # So many tokenizers share BERT's frame that one row can show it.
        for row in np.flatnonzero(ids.at(0) == _BERT_CLS).tolist():
            body = np.trim_zeros(ids[row], "b")
            foreign[row] = body[-1] == _BERT_SEP and body.min() >= _BERT_UNKNOWN
    spread = range(0, len(ids), len(ids) // _SAMPLED_ROWS + 1)
    sample = list({ids[row].tobytes(): _unpadded(ids[row]) for row in spread if len(ids[row])}.values())
    sample = [row for row in sample if len(row) > 4]
    if len(sample) < _FEWEST_ROWS or any(row[0] in own_marks or row[-1] in own_marks for row in sample):
        return foreign
    opening, closing = _mark_at(sample, 0), _mark_at(sample, -1)
    # One mark alone may be a template's first or last word, and then the word beside it is the same too.
    is_framed = opening is not None and closing is not None
    is_framed |= opening is not None and len({int(row[1]) for row in sample}) > 1
    is_framed |= closing is not None and len({int(row[-2]) for row in sample}) > 1
    if is_framed and _is_noise(engine, [row[1:-1][: _COMPARED_TOKENS * 4] for row in sample]):
        has_marks = [Ragged(ids.values == mark, ids.offsets) for mark in (opening, closing) if mark is not None]
        foreign |= np.logical_and.reduce([has.reduce(np.logical_or) > 0 for has in has_marks])
    return foreign


def _unpadded(row: Ints) -> Ints:
    """Without a run of one id at either end."""
    changes = np.flatnonzero(row[1:] != row[:-1])
    if not len(changes):
        return row[:0]
    start, stop = changes[0] + 1, changes[-1] + 1
    return row[start if start > 1 else 0 : stop if stop < len(row) - 1 else None]


def _mark_at(rows: list[Ints], end: int) -> int | None:
    """The id at that end of most rows, if it stands nowhere else and is below or above all their text."""
    marks = Counter[int]()
    for row in rows:
        text = row[(row != row[0]) & (row != row[-1])]
        if len(text) and not text.min() < row[end] < text.max() and row[end] not in row[1:-1]:
            marks[int(row[end])] += 1
    return next((mark for mark, count in marks.items() if count * 4 >= len(rows) * 3), None)


def _is_noise(engine: Engine, rows: list[Ints]) -> bool:
    """Whether this tokenizer would spell what the ids decode to in other tokens."""
    known = [row[row < engine.spec.size].tolist() for row in rows if engine.spec.unknown_id not in row]
    if len(set().union(*known)) < _FEWEST_DISTINCT_IDS:
        return False
    again = engine.encode([engine.decode(row) for row in known], False)
    # A row may start within a word, which is then spelt as a new one.
    changed = sum((Counter(row[2:]) - Counter(again[number].tolist())).total() for number, row in enumerate(known))
    return changed > _MOST_CHANGED * sum(map(len, known))

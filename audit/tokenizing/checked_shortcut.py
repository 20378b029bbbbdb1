"""Uses a shortcut only while it agrees with the reference: on awkward texts first, then on a sample of every batch."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from audit.core.arrays import ID_TYPE, Ragged, offsets_of
from audit.tokenizing.compiled import IS_FAST, encoding_thread_count
from audit.tokenizing.shortcuts.base import Encoder, Reference
from audit.tokenizing.spec import TokenizerSpec

_AWKWARD = (
    *("", " ", "a", " a  b   ", "a\nb \n\n c\r\nd\r\n\r\n\te\x0bf\x0cg\x1fh\x85i\xa0j\u2028k\u3000l\n"),
    "It's THEY'RE we'Ll 'tis 1234567 3.14 x2 camelCaseWord __init__ a/b//\n--> <b> </b> ...!!!",
    "caf\xe9 cafe\u0301 \ufb01n \u2460 \u4e2d\u6587\uff0c",
    "\ud55c \u1112\u1161\u11ab \u0939\u093f \U0001f600 \u2581a\u2581 \x00",
)
_CHECKED_AT_FIRST = 30_000  # characters
_CHECKED_SHARE = 1 / 250
_LONGEST_CHECKED = 4000  # Of a longer text, a stretch is checked.
_REPAYS = 1 / 2  # characters of text that repay the loading of each byte of a tokenizer
_SMALLEST_BATCH = 20_000  # characters
_RELOADED_AFTER = 1 << 30  # characters, since an engine's memory of words only grows


class CheckedShortcut:
    def __init__(self, spec: TokenizerSpec, reference: Reference, framed: Callable[[Sequence[str]], Ragged]) -> None:
        """`reference` gives ids without special tokens, and `framed` with them."""
        self._spec, self._reference, self._framed = spec, reference, framed
        self._shortcut = spec.shortcut
        self._unchecked: Encoder | None = None
        self._encoder: Encoder | None = None
        self._frame = b"", b""
        self._characters = 0
        self._to_check = float(_CHECKED_AT_FIRST)
        self._random = random.Random(0)
        self._lock = threading.Lock()
        self.given_up: str | None = None  # why

    def expect(self, characters: int) -> None:
        """Loads the shortcut now, if so much text will repay that. The reference need not be ready."""
        if self._shortcut and self._shortcut.worth(IS_FAST) and characters > _REPAYS * len(self._spec.backend):
            self._characters = len(self._spec.backend)
            with self._giving_up_on_failure(()):
                self._unchecked = self._shortcut.load(self._spec.backend, self._reference)

    def encode(self, texts: Sequence[object], special: bool) -> Ragged | None:
        """None leaves the whole batch to the reference."""
        if self._shortcut is None or self.given_up or encoding_thread_count() > self._shortcut.worth(IS_FAST):
            return None
        plain = [text for text in texts if type(text) is str]
        size = sum(map(len, plain))
        if len(plain) < len(texts) or size < _SMALLEST_BATCH:
            return None
        with self._lock:
            rows = self._checked_rows(plain, size)
        if rows is None:
            return None
        others = iter(self._reference([text for text, row in zip(plain, rows, strict=True) if row is None]))
        return self._joined([next(others) if row is None else row for row in rows], special)

    def _checked_rows(self, texts: list[str], size: int) -> Sequence[bytes | None] | None:
        self._characters += size
        if self._characters < _REPAYS * len(self._spec.backend):
            return None
        if self._characters > _RELOADED_AFTER:
            self._encoder, self._characters = None, len(self._spec.backend)
        with self._giving_up_on_failure(texts):
            encoder = self._encoder = self._encoder or self._load()
            rows = encoder(texts)
            self._check_sample(encoder, texts, rows, size)
            return rows
        return None

    @contextmanager
    def _giving_up_on_failure(self, texts: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            if not any(map(_has_a_surrogate, texts)):  # That is the text's fault, and the reference will name it.
                self.given_up, self._encoder = f"{type(error).__name__}: {error}", None

    def _load(self) -> Encoder:
        assert self._shortcut
        encoder = self._unchecked or self._shortcut.load(self._spec.backend, self._reference)
        self._unchecked = None
        before, _, after = _as_bytes(self._framed(["a"]))[0].partition(self._reference(["a"])[0])
        self._frame = before, after
        added = self._spec.added_tokens
        texts = [*_AWKWARD, *(f"{token} a{token}{token}b \n{token}" for token in added[:50]), *added]
        self._compare(texts, encoder(texts))
        if _as_bytes(self._joined(self._reference(_AWKWARD), True)) != _as_bytes(self._framed(_AWKWARD)):
            raise ValueError("the special tokens do not simply stand around the text")
        return encoder

    def _check_sample(self, encoder: Encoder, texts: list[str], rows: Sequence[bytes | None], size: int) -> None:
        self._to_check += size * _CHECKED_SHARE
        sample, found = [], []
        for row in self._random.sample(range(len(texts)), len(texts)):
            text, ids = texts[row], rows[row]
            if ids is None:
                continue
            if len(text) > _LONGEST_CHECKED:
                start = self._random.randrange(len(text) - _LONGEST_CHECKED)
                text = text[start : start + _LONGEST_CHECKED]
                ids = encoder([text])[0]
            sample.append(text)
            found.append(ids)
            self._to_check -= len(text)
            if self._to_check <= 0:
                break
        self._compare(sample, found)

    def _compare(self, texts: Sequence[str], rows: Sequence[bytes | None]) -> None:
        for text, row, right in zip(texts, rows, self._reference(texts), strict=True):
            if row is not None and row != right:
                raise ValueError(f"its ids differ from the reference's for {text[:80]!r}")

    def _joined(self, rows: Sequence[bytes], special: bool) -> Ragged:
        before, after = self._frame if special else (b"", b"")
        values = np.frombuffer(bytearray().join([before, (after + before).join(rows), after]), ID_TYPE)
        sizes = np.fromiter(map(len, rows), np.int64, len(rows)) + len(before + after)
        return Ragged(values, offsets_of(sizes // values.itemsize))


def _has_a_surrogate(text: str) -> bool:
    return not text.isascii() and text.encode(errors="replace").count(b"?") > text.count("?")


def _as_bytes(ids: Ragged) -> list[bytes]:
    return [ids[row].astype(ID_TYPE).tobytes() for row in range(len(ids))]

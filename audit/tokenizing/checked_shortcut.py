"""Uses a shortcut only while it agrees with the reference: on awkward texts first, then on samples of the data."""

import mmap
import os
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from audit.core import storage
from audit.core.code_digest import code_digest, digest_of
from audit.tokenizing.compiled import IS_FAST, VERSION, encoding_thread_count
from audit.tokenizing.shortcuts import Encoder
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
_ALWAYS_SAMPLED = 20_000  # characters in a batch. Smaller ones are sampled in turn.
# An engine's memory of words only grows, so it is loaded afresh after so many characters, or bytes of growth.
_RELOADED_AFTER, _MOST_GROWTH = 1 << 30, 200 << 20


class CheckedShortcut:
    def __init__(self, spec: TokenizerSpec, reference: Callable[[Sequence[str], bool], list[bytes]], size: int) -> None:
        """Loads the shortcut now if text of the expected `size` will repay that. The reference need not be ready."""
        self._spec, self._reference = spec, reference
        self._encoder: Encoder | None = None
        self._frame: tuple[bytes, bytes] | None = None  # the special tokens before and after a text
        self._characters = self._memory_at_first = 0
        self._to_check = float(_CHECKED_AT_FIRST)
        self._random = random.Random(0)
        self._lock = threading.Lock()
        self.given_up: str | None = None  # why
        self.was_wrong = False  # on real text, so that what it gave before, in any worker, cannot be trusted
        self._worth = spec.shortcut.worth(IS_FAST) if spec.shortcut else None
        if self._worth and size > self._worth.repaid_by * len(spec.backend):
            self.load_now()

    def load_now(self) -> bool:
        """Whether it could be loaded."""
        try:
            self._load()
        except BaseException as error:
            self._give_up(error)
        return not self.given_up

    def begin_again(self) -> None:
        """It keeps the words that it has met, and is checked and watched as if it had encoded nothing."""
        self._to_check, self._memory_at_first = float(_CHECKED_AT_FIRST), 0

    def _give_up(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit):  # A Rust panic is not an Exception either.
            raise error
        self.given_up, self._encoder = f"{type(error).__name__}: {error}", None

    def _load(self) -> Encoder:
        assert self._spec.shortcut
        self._encoder = self._spec.shortcut.load(self._spec.backend, lambda texts: self._reference(texts, False))
        self._characters, self._memory_at_first = 0, 0
        return self._encoder

    def _has_grown(self, batch_size: int) -> bool:
        if batch_size < _ALWAYS_SAMPLED:
            return False
        memory = _resident_bytes()
        self._memory_at_first = self._memory_at_first or memory
        return self._characters > _RELOADED_AFTER or memory > self._memory_at_first + _MOST_GROWTH

    def encode(self, texts: Sequence[object], special: bool) -> list[bytes] | None:
        """None leaves the whole batch to the reference."""
        worth = self._worth
        if worth is None or self.given_up or encoding_thread_count() > worth.threads:
            return None
        plain = [text for text in texts if type(text) is str]
        size = sum(map(len, plain))
        if len(plain) < len(texts) or size < max(worth.smallest_batch, worth.shortest_texts * len(plain)):
            return None
        with self._lock:
            self._characters += size
            if not self._encoder and self._characters < worth.repaid_by * len(self._spec.backend):
                return None
            try:
                encoder = self._encoder if self._encoder and not self._has_grown(size) else self._load()
                self._frame = self._frame or self._check_awkward_texts(encoder)
                rows = encoder(plain)
                self._check_sample(encoder, plain, rows, size)
            except UnicodeEncodeError:  # A lone surrogate is the text's fault, and the reference will name it.
                return None
            except BaseException as error:
                self._give_up(error)
                return None
        before, after = self._frame if special else (b"", b"")
        if None not in rows:
            return [before + row + after for row in rows if row is not None]
        others = iter(self._reference([text for text, row in zip(plain, rows, strict=True) if row is None], special))
        return [next(others) if row is None else before + row + after for row in rows]

    def _check_awkward_texts(self, encoder: Encoder) -> tuple[bytes, bytes]:
        """Returns the special tokens that stand around each of them."""
        added = self._spec.added_tokens
        texts = [*_AWKWARD, *(f"{token} a{token}{token}b \n{token}" for token in added[:50]), *added]
        if not self._agree(texts, encoder(texts)):
            raise ValueError("its ids differ from the reference's on awkward texts")
        before, _, after = self._reference(["a"], True)[0].partition(self._reference(["a"], False)[0])
        if [before + row + after for row in self._reference(_AWKWARD, False)] != self._reference(_AWKWARD, True):
            raise ValueError("the special tokens do not simply stand around the text")
        return before, after

    def _check_sample(self, encoder: Encoder, texts: list[str], rows: Sequence[bytes | None], size: int) -> None:
        self._to_check += size * _CHECKED_SHARE
        if self._to_check <= 0 and size < _ALWAYS_SAMPLED:
            return
        sample, found = [], []
        for row in self._shuffled(len(texts)):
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
        if not self._agree(sample, found):
            self.was_wrong = True
            remember_as_wrong(self._spec)
            raise ValueError("its ids differ from the reference's on the data")

    def _shuffled(self, count: int) -> Iterator[int]:
        """Only the first few are usually wanted."""
        left = list(range(count))
        while left:
            yield left.pop(self._random.randrange(len(left)))

    def _agree(self, texts: Sequence[str], rows: Sequence[bytes | None]) -> bool:
        return all(row in (None, right) for row, right in zip(rows, self._reference(texts, False), strict=True))


def _resident_bytes() -> int:
    """0 where the system does not say."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0


def remember_as_wrong(spec: TokenizerSpec, setup: str = "") -> None:
    """A later run checks other samples, and would reuse what the shortcut has measured. `setup` is a trainer's."""
    with suppress(OSError):
        storage.write_bytes(str(_mark_of(spec, setup)), b"")


def is_known_as_wrong(spec: TokenizerSpec, setup: str = "") -> bool:
    return os.path.exists(_mark_of(spec, setup))


def _mark_of(spec: TokenizerSpec, setup: str) -> Path:
    return storage.cache_folder() / "wrong-shortcuts" / digest_of((code_digest(), VERSION, spec.digest, setup))

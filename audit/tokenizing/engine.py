"""Texts to arrays of ids, and where in a text each token lies."""

import copy
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from audit.core.arrays import ID_BYTES, ID_TYPE, Ints, Mask, Ragged, offsets_of, outside
from audit.tokenizing.checked_shortcut import CheckedShortcut
from audit.tokenizing.compiled import IS_FAST, Compiled, Compiling, Text, without_normalizer
from audit.tokenizing.spec import TokenizerSpec

_WORTH_A_SECOND_TOKENIZER = 100_000  # characters in a batch
# A tokenizer needs some 60 bytes for each character of a word, and aborts the process if it cannot have them.
LONGEST_WORD = 8_000_000
_TO_LAST_WORD_END = re.compile(r".*\w(?=\W)", re.DOTALL).match

# Byte-level vocabularies spell the UTF-8 continuation bytes 0x80-0xBF with these characters.
_CONTINUATION = re.compile("[\u0122-\u0142\u0143\u00a1-\u00ac\u00ae-\u00bf]")
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
_WORD_MARKS = re.compile(r"^##(?=.)|</w>$|[▁\s]")


class _WordTooLong(Exception):
    """Its text is the fault of the row."""


class Engine:
    """A run owns its engine, so nothing that one run set up can reach another."""

    def __init__(self, spec: TokenizerSpec, compiling: Compiling | None = None, text_bytes: int = 0) -> None:
        self.spec = spec
        if compiling and compiling.digest != spec.digest:  # A trainer has changed the model's tokenizer.
            compiling = None
        if compiling:
            compiling.wait_until_parsed()
        # It loads while the tokenizer compiles, and forked workers share it.
        self.shortcut = CheckedShortcut(spec, self.reference_ids, text_bytes)
        self._compiled = compiling.result() if compiling else Compiled(spec.backend, spec.split_special_tokens)
        if compiling and compiling.without_normalizer:  # Otherwise each worker compiles its own.
            self._without_normalizer = compiling.without_normalizer.result()
        self._widths = np.full(spec.size, -1, np.int32)
        self._foreseen: dict[str, Ints] = {}
        self._characters = np.full(sys.maxunicode + 1, -1, np.int8)

    def with_spec(self, spec: TokenizerSpec) -> "Engine | None":
        """This engine under another description of its tokenizer. None if that is of another tokenizer."""
        if (spec.digest, spec.shortcut) != (self.spec.digest, self.spec.shortcut):
            return None
        same = copy.copy(self)
        same.spec = spec
        return same

    @cached_property
    def _without_normalizer(self) -> Compiled:
        return without_normalizer(self.spec)

    def _encodings(self, texts: Sequence[Text], special: bool) -> list[Any]:
        normalizer = self.spec.ascii_normalizer
        is_compiled = "_without_normalizer" in vars(self)
        if normalizer is None or not (is_compiled or sum(map(len, texts)) >= _WORTH_A_SECOND_TOKENIZER):
            return self._compiled.encodings(texts, special)
        normalised = list(map(normalizer.apply, texts))
        others = [text for text, done in zip(texts, normalised, strict=True) if done is None]
        quick = iter(self._without_normalizer.encodings([text for text in normalised if text is not None], special))
        slow = iter(self._compiled.encodings(others, special))
        return [next(slow if done is None else quick) for done in normalised]

    def reference_ids(self, texts: Sequence[str], special: bool = False) -> list[bytes]:
        """The library's own ids, in the form that a shortcut gives them."""
        ids = self._by_reference(texts, special)
        joined = ids.values.tobytes()
        return [joined[start:stop] for start, stop in pairwise((ids.offsets * ID_BYTES).tolist())]

    def _by_reference(self, texts: Sequence[Text], special: bool) -> Ragged:
        encodings = self._encodings(texts, special)
        if IS_FAST:
            as_array = np.from_dlpack
            return Ragged.of([as_array(encoding.ids_dlpack) for encoding in encodings], dtype=ID_TYPE)
        offsets = offsets_of([len(encoding) for encoding in encodings])
        ids = chain.from_iterable(encoding.ids for encoding in encodings)
        return Ragged(np.fromiter(ids, ID_TYPE, offsets[-1]), offsets)

    def encode(self, texts: Sequence[Text], special: bool = True) -> Ragged:
        """A text that the tokenizer refuses becomes an empty row with a fault."""
        try:
            _refuse_long_words(texts)
            if (rows := self.shortcut.encode(texts, special)) is None:
                return self._by_reference(texts, special)
            return Ragged(np.frombuffer(bytearray().join(rows), ID_TYPE), offsets_of(list(map(len, rows))) // ID_BYTES)
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # A Rust panic is not an Exception.
            if len(texts) == 1:
                return Ragged.of([np.zeros(0, ID_TYPE)], {0: _refusal(texts[0], error)})
        half = len(texts) // 2
        first, second = self.encode(texts[:half], special), self.encode(texts[half:], special)
        return Ragged(
            np.concatenate([first.values, second.values]),
            np.concatenate([first.offsets, second.offsets[1:] + first.offsets[-1]]),
            first.faults | {half + row: fault for row, fault in second.faults.items()},
        )

    def type_ids(self, texts: Sequence[Text]) -> list[list[int]]:
        return [encoding.type_ids for encoding in self._encodings(texts, True)]

    def token(self, index: int) -> str | None:
        token: str | None = self._compiled.tokenizer.id_to_token(index) if 0 <= index < self.spec.size else None
        return token

    def decode(self, ids: Ints | Sequence[int], special: bool = True) -> str:
        given = np.asarray(ids, np.int64)
        known = given[~outside(given, self.spec.size)].tolist()
        return str(self._compiled.tokenizer.decode(known, skip_special_tokens=not special))

    @cached_property
    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after a text."""
        framed, bare = (self.encode(["a"], special)[0].tolist() for special in (True, False))
        start = next((at for at in range(len(framed)) if bare and framed[at : at + len(bare)] == bare), None)
        if start is None:
            return self.encode([""])[0].tolist(), []
        return framed[:start], framed[start + len(bare) :]

    def widths(self, ids: Ints) -> Ints:
        """The characters that each token stands for. Spaces count only in a byte-level vocabulary."""
        widths: Ints = self._widths.take(ids)
        if len(missing := np.flatnonzero(widths < 0)):
            new = list(set(ids[missing].tolist()))
            self._widths[new] = list(map(self._width, new))
            widths[missing] = self._widths.take(ids[missing])
        return widths

    def _width(self, index: int) -> int:
        token = self._compiled.tokenizer.id_to_token(index) or ""
        if self.spec.byte_level:
            return len(_CONTINUATION.sub("", token))
        if index == self.spec.unknown_id:
            return 1
        if byte := _BYTE_TOKEN.fullmatch(token):
            value = int(byte[1], 16)
            return int(value > 32 and not 0x80 <= value < 0xC0)
        return len(_WORD_MARKS.sub("", token))

    def _visible(self, characters: Ints) -> Mask:
        """Which characters count towards a token's width. Spaces do not, nor do those that the normalizer removes."""
        if (new := characters[self._characters[characters] < 0]).size:
            codes = sorted(set(new.tolist()))
            ids = self.encode([f"a{chr(code)}" for code in codes], False)
            alone = self.encode(["a"], False)[0].tolist()
            self._characters[codes] = [code > 32 and ids[at].tolist() != alone for at, code in enumerate(codes)]
        result: Mask = self._characters[characters] > 0
        return result

    @contextmanager
    def foreseeing(self, cells: Sequence[object]) -> Iterator[None]:
        """Encodes together the texts that `token_ends` is about to be asked for, since each call has a fixed cost."""
        texts = [cell for cell in cells if isinstance(cell, str)]
        ids = self.encode(texts, False)
        widths = Ragged(self.widths(ids.values), ids.offsets)
        self._foreseen.update({text: widths[row].cumsum() for row, text in enumerate(texts)})
        try:
            yield
        finally:
            for text in texts:  # Other threads may have texts of their own there.
                self._foreseen.pop(text, None)

    def token_ends(self, text: str, ids: Ints | None = None) -> Ints:
        """Where in `text` each of its tokens ends.

        tokenizers 1.x gives no offsets. This is exact for a byte-level vocabulary with no normalizer, and
        otherwise an estimate: whatever is cut by it must be measured again.
        """
        ends = self._foreseen.get(text) if ids is None else None
        if ends is None:
            ends = self.widths(self.encode([text], False)[0] if ids is None else ids).cumsum()
        if not len(ends):
            return ends
        if self.spec.byte_level:
            return ends if ends[-1] == len(text) else ends * len(text) // max(ends[-1], 1)
        characters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        visible = np.append(0, np.flatnonzero(self._visible(characters)) + 1)
        if ends[-1] == 0:
            return np.arange(1, len(ends) + 1) * len(text) // len(ends)
        placed: Ints = visible[ends * (len(visible) - 1) // ends[-1]]
        # Tokens of whitespace have no width. Those that share an end are spread over the gap after it.
        first = np.searchsorted(placed, placed, "left")
        rank = np.arange(len(placed)) - first
        if rank.any():
            count = np.searchsorted(placed, placed, "right") - first
            following = np.append(visible, len(text) + 1)[np.searchsorted(visible, placed, "right")]
            placed = placed + (following - 1 - placed) * rank // np.maximum(count - 1, 1)
        return placed


def _refuse_long_words(texts: Sequence[Text]) -> None:
    if set(map(type, texts)) == {str} and max(map(len, texts)) <= LONGEST_WORD:
        return
    for text in texts:
        if not isinstance(text, str):
            _refuse_long_words(text)
            continue
        start = 0
        while len(text) - start > LONGEST_WORD:
            found = _TO_LAST_WORD_END(text, start, start + LONGEST_WORD + 1)
            if found is None:
                raise _WordTooLong(
                    f"the text runs for more than {LONGEST_WORD:,} characters with no break between words, which "
                    "takes too much memory to tokenize; split it into shorter rows"
                )
            start = found.end()


def _refusal(text: Text, error: BaseException) -> str:
    if isinstance(error, _WordTooLong):
        return str(error)
    if re.search("[\ud800-\udfff]", "".join(text)):
        return "the text holds a lone surrogate, which is half of a character"
    return f"the tokenizer failed: {str(error)[:200]}"

"""One interface over tokenizers 1.x and 0.2x. It imports no array library, so that compiling can start early."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, TypeAlias

import orjson
import tokenizers

from audit.core.errors import AuditError
from audit.tokenizing.spec import TokenizerSpec

Text: TypeAlias = str | tuple[str, str]

VERSION: str = tokenizers.__version__
IS_FAST: bool = hasattr(tokenizers.Tokenizer, "compile")
_PARALLELISM = "TOKENIZERS_PARALLELISM"
_SLICES_A_THREAD = 4  # Texts differ in length, so equal slices are not equal work.
_FEWEST_TO_SHARE = 8_000  # characters in a batch

# How many threads encode, and their pool unless they are the library's own.
_threads: ContextVar[tuple[int, ThreadPoolExecutor | None]] = ContextVar("threads", default=(1, None))


def encoding_thread_count() -> int:
    """How many threads of this process can be encoding at once."""
    return _threads.get()[0]


@contextmanager
def encoding_threads(count: int, forked: bool = False) -> Iterator[None]:
    """Shares each batch among so many threads: the library's own where that is safe, or else Python's.

    The library's pool belongs to the process, and a fork copies it without its threads. On 0.2x a child that uses
    it waits for ever, and the calling program may itself be such a child, so there it is never used.
    """
    own_pool = IS_FAST and not forked  # 1.x notices a fork, and encodes serially in the child.
    with ExitStack() as restoring:  # The library's settings are process-wide.
        if IS_FAST:
            restoring.callback(tokenizers.set_max_threads, tokenizers.get_max_threads())
            tokenizers.set_max_threads(count if own_pool else 1)
        else:
            if (setting := os.environ.get(_PARALLELISM)) is not None:
                restoring.callback(os.environ.update, {_PARALLELISM: setting})
            restoring.callback(os.environ.pop, _PARALLELISM, None)
            os.environ[_PARALLELISM] = "false"
        pool = None if own_pool or count == 1 else restoring.enter_context(ThreadPoolExecutor(count))
        restoring.callback(_threads.reset, _threads.set((count, pool)))
        yield


class Compiled:
    def __init__(self, backend: bytes, split_special_tokens: bool, once_parsed: Callable[[], object] = object) -> None:
        self._split = split_special_tokens
        try:
            self.tokenizer = tokenizers.Tokenizer.from_str(backend.decode())
            once_parsed()
            if IS_FAST:
                self.tokenizer = self.tokenizer.compile()
            else:
                self.tokenizer.encode_special_tokens = split_special_tokens
        except Exception as error:
            raise AuditError(
                f"tokenizers {VERSION} cannot load this tokenizer: {error}. "
                "Run audit inside the training environment, whose tokenizers version can."
            ) from error

    def encodings(self, texts: Sequence[Text], special: bool) -> list[Any]:
        count, pool = _threads.get()
        if pool is None or len(texts) == 1 or sum(map(_characters, texts)) < _FEWEST_TO_SHARE:
            return self._encode(texts, special)
        step = math.ceil(len(texts) / (count * _SLICES_A_THREAD))
        slices = pool.map(lambda start: self._encode(texts[start : start + step], special), range(0, len(texts), step))
        return list(chain.from_iterable(slices))

    def _encode(self, texts: Sequence[Text], special: bool) -> list[Any]:
        if not IS_FAST:
            for text in texts:  # Raises on a lone surrogate, which 0.20 would replace without a word.
                (text if isinstance(text, str) else "".join(text)).encode()
            return list(self.tokenizer.encode_batch_fast(texts, add_special_tokens=special))
        return list(self.tokenizer.encode_batch(texts, add_special_tokens=special, encode_special_tokens=self._split))


def _characters(text: Text) -> int:
    return len(text) if isinstance(text, str) else len(text[0]) + len(text[1])


def without_normalizer(spec: TokenizerSpec) -> Compiled:
    return Compiled(orjson.dumps(orjson.loads(spec.backend) | {"normalizer": None}), spec.split_special_tokens)


class Compiling:
    """Parsing and compiling each release the GIL, so the caller can do other work meanwhile."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self.digest, self._parsed = spec.digest, threading.Event()
        pool = ThreadPoolExecutor(1)
        future = pool.submit(Compiled, spec.backend, spec.split_special_tokens, self._parsed.set)
        self.without_normalizer = pool.submit(without_normalizer, spec) if spec.ascii_normalizer else None
        pool.shutdown(wait=False)
        future.add_done_callback(lambda _: self._parsed.set())  # Parsing may fail.
        self.done, self.result = future.done, future.result

    def wait_until_parsed(self) -> None:
        """It needs the GIL between its two steps, so one long call that keeps the GIL would hold up the second."""
        self._parsed.wait()

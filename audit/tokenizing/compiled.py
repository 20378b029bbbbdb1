"""One interface over tokenizers 1.x and 0.2x. It imports no array library, so that compiling can start early."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeAlias

import tokenizers

from audit.core.errors import AuditError
from audit.tokenizing.tokenizer import TokenizerSpec

Text: TypeAlias = str | tuple[str, str]

VERSION: str = tokenizers.__version__
IS_FAST: bool = hasattr(tokenizers.Tokenizer, "compile")


@contextmanager
def encoding_threads(count: int) -> Iterator[None]:
    """Sets how many threads one call may use. The setting is process-wide, so it is put back afterwards."""
    if IS_FAST:
        before = tokenizers.get_max_threads()
        tokenizers.set_max_threads(count)
        try:
            yield
        finally:
            tokenizers.set_max_threads(before)
        return
    setting = os.environ.get("TOKENIZERS_PARALLELISM")
    os.environ["TOKENIZERS_PARALLELISM"] = str(count > 1).lower()
    try:
        yield
    finally:
        os.environ.pop("TOKENIZERS_PARALLELISM", None)
        if setting is not None:
            os.environ["TOKENIZERS_PARALLELISM"] = setting


class Compiled:
    def __init__(self, backend: bytes, split_special_tokens: bool) -> None:
        self._split = split_special_tokens
        try:
            self.tokenizer = tokenizers.Tokenizer.from_str(backend.decode())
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
        if not IS_FAST:
            for text in texts:  # Raises on a lone surrogate, which 0.20 would replace without a word.
                (text if isinstance(text, str) else "".join(text)).encode()
            return list(self.tokenizer.encode_batch_fast(texts, add_special_tokens=special))
        return list(self.tokenizer.encode_batch(texts, add_special_tokens=special, encode_special_tokens=self._split))


def start_compiling(spec: TokenizerSpec) -> Future[Compiled]:
    """Compiling releases the GIL, so the caller can do other work meanwhile."""
    pool = ThreadPoolExecutor(1)
    compiling = pool.submit(Compiled, spec.backend, spec.split_special_tokens)
    pool.shutdown(wait=False)
    return compiling

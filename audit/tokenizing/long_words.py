"""A tokenizer needs some 60 bytes for each character of a word, and aborts the process if it cannot have them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from audit.tokenizing.compiled import Text

LONGEST_WORD = 8_000_000  # characters
_TO_LAST_WORD_END = re.compile(r".*\w(?=\W)", re.DOTALL).match


class WordTooLong(Exception):
    """Its text is the fault of the row."""


def refuse_long_words(texts: Sequence[Text]) -> None:
    for text in texts:
        if not isinstance(text, str):
            refuse_long_words(text)
        elif len(text) > LONGEST_WORD and _has_a_long_word(text):
            raise WordTooLong(
                f"the text runs for more than {LONGEST_WORD:,} characters with no break between words, which takes "
                "too much memory to tokenize; split it into shorter rows"
            )


def _has_a_long_word(text: str) -> bool:
    start = 0
    while len(text) - start > LONGEST_WORD:
        found = _TO_LAST_WORD_END(text, start, start + LONGEST_WORD + 1)
        if found is None:
            return True
        start = found.end()
    return False

"""The one place that every report and manifest passes before it is shown or stored."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar

from audit.core.secrets import Secret, hidden, placeholder

Content = TypeVar("Content")

_ROW_TEXT = ("excerpt", "example", "classes", "text")
_SENTENCES = ("message", "reason", "obstacle", "detail", "notes", "not_checked", "verdict")
# A sentence has a row's words in quote marks, whoever wrote it. They may hold marks themselves, or be cut short.
_QUOTATION = re.compile(r"(?<![\w])b?['\"“](.*['\"”](?!\w)|.*)", re.DOTALL)
_SHORTEST_SECRET = 6  # A shorter one could be part of any word.


@dataclass(frozen=True)
class Privacy:
    shows_rows: bool
    secrets: tuple[Secret, ...] = ()  # of the run's config, which a trainer's own words may repeat

    def public(self, content: Content) -> Content:
        """A copy with no secret in it, and with the text of rows only where that may be shown."""
        public: Content = self._public(content, is_a_sentence=False)
        return public

    def _public(self, value: Any, is_a_sentence: bool) -> Any:
        if isinstance(value, str):
            return self._text(value, is_a_sentence)
        if isinstance(value, list) and not (value and isinstance(value[0], int)):
            return [self._public(item, is_a_sentence) for item in value]
        if isinstance(value, dict):
            return {key: self._under(key, own, is_a_sentence) for key, own in value.items()}
        return value

    def _under(self, key: str, value: Any, is_a_sentence: bool) -> Any:
        # A sentence, a role's column and a count may go by the same names.
        if key in _ROW_TEXT and isinstance(value, list | dict):
            return value if self.shows_rows else None
        return self._public(value, is_a_sentence or key in _SENTENCES)

    def _text(self, text: str, is_a_sentence: bool) -> str:
        text = hidden(text)
        if not is_a_sentence:
            return text
        for secret in self.secrets:
            if len(secret.value) >= _SHORTEST_SECRET:
                text = text.replace(secret.value, placeholder(secret.place[-1]))
        return text if self.shows_rows else _QUOTATION.sub("'…'", text)

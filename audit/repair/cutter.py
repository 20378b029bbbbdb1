"""What every repair of text works with. Text is always sliced from the original, never decoded from ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from audit.core.records import Row, Span
from audit.core.settings import FixSettings
from audit.formats.base import Batch
from audit.repair.base import Kept, Reason, Sample
from audit.repair.boundaries import TokenizedText
from audit.shapes.builder import Builder, Cut, Passage, by_passage
from audit.tokenizing.engine import Engine

SAMPLE_CHARACTERS = 120
_REMOVED_CHARACTERS = 600
_MOST_SAMPLED_PASSAGES = 8
SPAN_TOO_LONG = Reason("an entity, answer or word, which is never cut, does not fit")


@dataclass(frozen=True)
class Cutter:
    builder: Builder
    engine: Engine
    batch: Batch  # whose format says how a cell reads back
    limit: int
    settings: FixSettings
    control_pattern: re.Pattern[str]
    placeholder_pattern: re.Pattern[str] | None
    is_prompted: bool  # whether the row's context asks something

    @property
    def side(self) -> str:
        return self.settings.side or ("middle" if self.is_prompted else "right")

    def passages(self, row: Row) -> list[TokenizedText]:
        parts = (part for whole in self.builder.passages(row) for part in self._between_placeholders(whole))
        return [self._tokenized(own) for own in parts if own.text]

    def _tokenized(self, passage: Passage) -> TokenizedText:
        if passage.words:
            ends = np.repeat(passage.word_ends, self.engine.encode(passage.words, False).lengths)
        else:
            ends = self.engine.token_ends(passage.text)
        special = (found.span() for found in self.control_pattern.finditer(passage.text))
        return TokenizedText(passage, ends, self.batch.risky_starts, special)

    def _between_placeholders(self, passage: Passage) -> list[Passage]:
        found = self.placeholder_pattern.finditer(passage.text) if self.placeholder_pattern else ()
        edges = [0, *(edge for match in found for edge in match.span()), len(passage.text)]
        return list(map(passage.part, edges[::2], edges[1::2])) if len(edges) > 2 else [passage]

    def cut(self, row: Row, cuts: Sequence[Cut]) -> Row:
        return self.as_stored(self.builder.cut(row, cuts), row)

    def as_stored(self, changed: Row, source: Row) -> Row:
        """`changed` as it would read back from the file."""
        return {
            name: self.batch.tidy(value) if isinstance(value, str) and value is not source[name] else value
            for name, value in changed.items()
        }


def kept_part(cut: Cut) -> Kept:
    path, start = cut.passage.places[0]
    return Kept(".".join(map(str, path)), "characters", start + cut.kept[0], start + cut.kept[1])


def sample_of(cuts: Sequence[Cut]) -> Sample:
    if len(cuts) > 1:
        return _sample_of_all(by_passage(cuts))
    text, (start, stop) = cuts[0].passage.text, cuts[0].kept
    if stop < len(text):
        return Sample(text[max(start, stop - SAMPLE_CHARACTERS) : stop], text[stop : stop + SAMPLE_CHARACTERS])
    return Sample(text[start : start + SAMPLE_CHARACTERS], text[max(0, start - SAMPLE_CHARACTERS) : start], True)


def _sample_of_all(passages: list[tuple[Passage, list[Span]]]) -> Sample:
    """Every stretch that went, between those that stayed."""
    stretches = [""]  # kept and removed by turns
    for passage, kept in passages[:_MOST_SAMPLED_PASSAGES]:
        stretches[-1] += "\n\n" if stretches[-1] else ""
        edges = [0, *(edge for span in kept for edge in span), len(passage.text)]
        for index, (start, stop) in enumerate(pairwise(edges)):
            if index % 2:
                stretches[-1] += _abridged(passage.text[start:stop], SAMPLE_CHARACTERS)
            elif start < stop:
                stretches += [_abridged(passage.text[start:stop], _REMOVED_CHARACTERS), ""]
    return Sample(stretches[0], "".join(stretches[1:2]), further=tuple(stretches[2:]))


def _abridged(text: str, each_end: int) -> str:
    hidden = len(text) - 2 * each_end
    return text if hidden < each_end else f"{text[:each_end]} [… {hidden:,} characters …] {text[-each_end:]}"

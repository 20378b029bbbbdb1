"""Uses the seconds in which a trainer imports itself, when our own process would only wait.

The model's tokenizer is most likely the trainer's, so it is compiled. Then it encodes the data's texts. How the trainer
frames them is not known yet, but their words are the same, and the second engine remembers those.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import orjson

from audit.core import storage
from audit.formats.cursors import forget_cursor
from audit.formats.registry import format_of
from audit.measure.fields.meaning import strings_in
from audit.plan.chosen_model import ChosenModel
from audit.plan.layouts import LaidOut
from audit.shapes.registry import shape_of
from audit.tokenizing.compiled import encoding_threads
from audit.tokenizing.engine import Engine
from audit.tokenizing.shortcuts import SecondEngine
from audit.tokenizing.spec import TokenizerSpec, Traits, make_spec
from audit.tokenizing.tokenizer import load_tokenizer

_MOST_CHARACTERS = 64 << 20  # The memory of words grows with them.


@dataclass
class EarlyWork:
    model: ChosenModel
    laid_out: list[LaidOut]
    afterwards: Callable[[], object]  # what else to do, if there is still time
    engine: Engine | None = None

    def do(self, is_waiting: Callable[[], bool]) -> None:
        tokenized = [own for own in self.laid_out if shape_of(own.layout).tokenizes]
        if self.model.files and tokenized and is_waiting():
            # It is only a guess. The trainer says what is wrong with its tokenizer, and measuring with the rows.
            with suppress(Exception):
                self.engine = Engine(_with_merges_as_pairs(load_tokenizer(self.model.files, "none", remote_code=False)))
                with encoding_threads(1):
                    _learn_words(self.engine, tokenized, is_waiting)
            forget_cursor()
        if is_waiting():
            self.afterwards()


def _with_merges_as_pairs(spec: TokenizerSpec) -> TokenizerSpec:
    """As a trainer will describe it. Older files write each merge as one string."""
    if b'"merges":["' not in spec.backend:
        return spec
    backend = orjson.loads(spec.backend)
    backend["model"]["merges"] = [merge.split(" ") for merge in backend["model"]["merges"]]
    return make_spec(backend, Traits(spec.special_tokens, split_special_tokens=spec.split_special_tokens), spec.source)


def _learn_words(engine: Engine, laid_out: list[LaidOut], is_waiting: Callable[[], bool]) -> None:
    local = [own for own in laid_out if not storage.is_remote(own.inspection.file.path)]
    size, spec = sum(piece.weight for found, _ in local for piece in found.pieces), engine.spec
    repays_loading = isinstance(spec.shortcut, SecondEngine) and size > len(spec.backend)
    if not (repays_loading and is_waiting() and engine.shortcut.load_now()):
        return
    characters = 0
    for texts in _texts(local):
        if characters > _MOST_CHARACTERS or not is_waiting():
            break
        engine.encode(texts, False)
        characters += sum(map(len, texts))
    engine.shortcut.begin_again()


def _texts(laid_out: list[LaidOut]) -> Iterator[list[str]]:
    """One for each row, a batch at a time."""
    for found, layout in laid_out:
        for piece in found.pieces:
            for batch in format_of(found.file).read(piece, layout.names):
                yield ["\n".join(strings_in(row)) for row in batch.rows(layout.names)]

"""What every task of a run shares. Workers get it once, and need no hub."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from audit.core.records import Bounds, Layout
from audit.formats.base import Batch, Piece
from audit.formats.registry import format_of
from audit.measure.base import Measurer
from audit.measure.media import with_media
from audit.tokenizing.compiled import Compiled
from audit.tokenizing.engine import Engine
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.session import Session


class PlannedPiece(NamedTuple):
    """A piece, and how to read examples from it."""

    piece: Piece
    layout: Layout
    key: str  # changes with anything that could change the piece's measurements

    def batches(self, whole_rows: bool = False) -> Iterator[Batch]:
        layout = self.layout
        needed = [*layout.names, *layout.unused.media, *(layout.unused.texts if layout.unused.are_watched else ())]
        return format_of(self.piece.file).read(self.piece, None if whole_rows else needed)


@dataclass(frozen=True)
class WorkerContext:
    bounds: Bounds
    add_eos: bool
    session: Session
    compiling: Future[Compiled] | None = field(default=None, compare=False, repr=False)
    text_bytes: int = field(default=0, compare=False)  # about how much there is to tokenize
    _measurers: dict[str, Measurer] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return WorkerContext, (self.bounds, self.add_eos, self.session)

    @property
    def tokenizer(self) -> TokenizerSpec | None:
        return self.session.tokenizer

    @property
    def chat_templates(self) -> dict[str, str]:
        return self.session.chat_templates

    @cached_property
    def engine(self) -> Engine | None:
        if self.tokenizer is None:
            return None
        return Engine(self.tokenizer, self.compiling, self.text_bytes)

    def token_name(self, index: int) -> str | None:
        return self.engine.token(index) if self.engine else None

    def measurer(self, layout: Layout) -> Measurer:
        if (key := repr(layout)) not in self._measurers:
            self._measurers[key] = with_media(self.session.measurer(layout, self.bounds, self.engine, self.add_eos))
        return self._measurers[key]

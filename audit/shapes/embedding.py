"""Texts that are compared with each other: pairs, scored pairs, triplets, and lists of negatives."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from audit.core.errors import EmptyRow, RowFault
from audit.core.measurements import Measurements
from audit.core.records import Column, Flag, Layout, Path, Row, UnusedColumns
from audit.shapes.base import Shape, layout_of
from audit.shapes.builder import Builder, Example, Formatting, Passage, Shown
from audit.shapes.cells import Place
from audit.shapes.header import Found, Header, Role, is_bookkeeping, plain_name
from audit.shapes.parts.rivals import compare_rivals
from audit.tokenizing.engine import Engine

ANCHOR = Role("anchor", ("anchor", "query", "question", "sentence1"), ("text",))
POSITIVE = Role("positive", ("positive", "positives", "pos"), ("text", "texts"))
NEGATIVE = Role("negative", ("negative", "negatives", "neg"), ("text", "texts"))
SCORE = Role("score", ("label", "labels", "score", "scores"), ("number", "integer", "boolean", "list", "ids", "text"))
_NEGATIVE_NAME = re.compile(r"(hard_)?neg(atives?)?(_?\d+)?")
_SCORED_NAMES = ("sentence2", "passage", "document", "docs", "documents", "passages")
_JOINED = "joined"  # by a cross-encoder: the anchor with each other text


class Embedding(Shape):
    name = "embedding"
    description = "texts to compare"
    needs = (ANCHOR, POSITIVE)
    may_have = (NEGATIVE, SCORE)
    why_no_ids = "these rows have several texts"

    def find(self, header: Header) -> Found:
        """sentence-transformers goes by the order of the columns, and not by their names."""
        given = header.given
        score = given.get("score") or given.get("label") or header.usual(SCORE)
        named = [given[role] for role in ("anchor", "text", "positive", "text_pair", "negative") if role in given]
        texts = named if len(named) > 1 else [*named, *(own for own in header.free if own != score and _is_fed(own))]
        roles = ["anchor", "positive", "negative", *(f"text {number}" for number in range(3, len(texts)))]
        return dict(zip(roles, texts, strict=False)) | ({"score": score} if score else {})

    def is_suggested(self, header: Header, found: Found) -> bool:
        if not super().is_suggested(header, found) or found["anchor"].kind != "text":
            return False
        request = header.request
        if header.told(ANCHOR, POSITIVE):
            return True
        if request.embeds and not request.has_head:
            return not header.given or "text_pair" in header.given
        if header.given or header.feeds_a_language_model or not header.usual(ANCHOR):
            return False
        second = plain_name(found["positive"].name)
        is_scored = "score" in found and (second != "sentence2" or found["score"].name.startswith("score"))
        return bool(header.usual(POSITIVE)) or (is_scored and second in _SCORED_NAMES and request.classifies)

    def layout(self, header: Header, found: Found) -> Layout:
        names = {column.name for column in found.values()}
        misread = () if header.given else tuple(own.name for own in header.free if own.name not in names)
        variant = _JOINED if header.request.has_head else ""
        return replace(layout_of(self.name, found), variant=variant, unused=UnusedColumns(misread=misread))

    def builder(self, layout: Layout, formatting: Formatting) -> Builder:
        return EmbeddingBuilder(layout, formatting)


def _is_fed(column: Column) -> bool:
    is_empty_list = column.kind == "null" and _NEGATIVE_NAME.fullmatch(plain_name(column.name))
    is_id = is_bookkeeping(replace(column, kind="text")) or re.fullmatch(r"[qp]id|.*_ids", plain_name(column.name))
    return bool(is_empty_list) or (column.kind in ("text", "texts") and not is_id)


class _Text(NamedTuple):
    role: str
    name: str
    path: Path
    text: str


class EmbeddingBuilder(Builder):
    def __init__(self, layout: Layout, formatting: Formatting) -> None:
        super().__init__(layout, formatting)
        self.is_pair = layout.variant == _JOINED
        self._roles = [role for role in self.columns if role != "score"]

    def _texts(self, row: Row) -> list[_Text]:
        texts = []
        for role in self._roles:
            column = self.columns[role]
            value = row[column]
            if role in self.layout.paths or role == "anchor" or not isinstance(value, list):
                path = (column, *self.layout.paths.get(role, ()))
                texts.append(_Text(role, self.layout.spelling(role), path, self.text(row, role)))
            elif not all(isinstance(item, str) for item in value):
                raise RowFault(f"{column} is not a list of texts")
            elif not value and role == "positive":
                raise EmptyRow(f"{column} is empty")
            else:
                texts += [_Text(role, f"{column}[{at}]", (column, at), item) for at, item in enumerate(value)]
        return texts

    def build(self, row: Row) -> Example:
        texts = self._texts(row)
        anchor, *others = texts
        words = tuple(own.text for own in texts)
        example = Example(words, "\n".join(words), names=[own.name for own in texts])
        if self.is_pair:
            pairs = tuple((anchor.text, other.text) for other in others)
            example = example._replace(texts=pairs, names=[f"{anchor.name} and {other.name}" for other in others])
        if empty := next((own for own in texts if not own.text.strip()), None):
            return example.flagged(Flag.EMPTY, f"{empty.name} is empty")
        if column := self.columns.get("score"):
            scores = row[column] if isinstance(row[column], list) else [row[column]]
            if any(own is None or own == "" or (isinstance(own, float) and not math.isfinite(own)) for own in scores):
                return example.flagged(Flag.BAD_LABEL, f"{column} is missing or not a finite number")
            return example
        has_one_positive = sum(own.role == "positive" for own in texts) == 1
        return example._replace(right=0 if self.is_pair else 1) if has_one_positive and others[1:] else example

    def examine(self, examples: list[Example], measurements: Measurements, engine: Engine) -> None:
        compare_rivals(examples, measurements, engine, Flag.FALSE_NEGATIVE, first=0 if self.is_pair else 1)

    def passages(self, row: Row) -> list[Passage]:
        """A cross-encoder's anchor is in every sequence."""
        return [
            Passage(own.text, (Place(own.path),), only_in="" if self.is_pair and not at else f"text {at}")
            for at, own in enumerate(self._texts(row))
        ]

    def annotations(self, row: Row) -> list[Shown]:
        column = self.columns.get("score")
        return [("heading", column), ("supervised", str(row[column]))] if column else []

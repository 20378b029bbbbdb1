"""SQuAD's nested JSON: articles hold paragraphs, which hold questions. Each question is a row."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import (
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Disguised,
    Loading,
    Piece,
    RawBatch,
    ReadOptions,
    patched,
    raw_batch,
)
from audit.formats.text.json_document import JsonDocument
from audit.formats.text.json_rows import dump

_PARAGRAPHS = re.compile(rb'"paragraphs"\s*:\s*\[\s*\{')
_QUESTIONS = re.compile(rb'"qas"\s*:\s*\[')


class _Question(NamedTuple):
    """One row, with all that is needed to put it back in its place."""

    article_number: list[int]
    article: Any  # without its paragraphs; or whole, where it is not laid out as it should be
    paragraph_number: int | None = None
    paragraph: Row | None = None  # without its questions
    question: Row | None = None


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _questions(number: list[int], article: Row) -> Iterator[_Question]:
    paragraphs = article.get("paragraphs")
    if not (_is_objects(paragraphs) and all(_is_objects(own.get("qas")) for own in article["paragraphs"])):
        yield _Question(number, article)
        return
    for at, paragraph in enumerate(article["paragraphs"]):
        for question in paragraph["qas"]:
            yield _Question(number, article | {"paragraphs": None}, at, paragraph | {"qas": None}, question)


class _Questions(RawBatch):
    def __init__(self, questions: list[_Question], dialect: Dialect) -> None:
        super().__init__(list(map(dump, questions)), dialect)
        self._questions = questions
        for row, own in enumerate(questions):
            if own.paragraph is None or own.question is None:
                self.faults[row] = "the article is not a list of `paragraphs`, each with a list of `qas`"
                self.parsed.append({})
            else:
                fields = chain(own.article.items(), own.paragraph.items(), own.question.items())
                self.parsed.append({key: value for key, value in fields if key not in ("paragraphs", "qas")})

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        own = self._questions[row]
        paragraph, question = own.paragraph or {}, own.question or {}
        raws = []
        for patch in patches:
            inner = {key: value for key, value in patch.items() if key in question or key not in paragraph}
            outer = {key: value for key, value in patch.items() if key not in inner}
            raws.append(dump(own._replace(paragraph=paragraph | outer, question=patched(question, inner))))
        return raws


def _article(questions: list[_Question], ascii_only: bool) -> bytes:
    """Questions whose contexts were cut alike still share a paragraph."""
    first = questions[0]
    if isinstance(first.article, str):
        return first.article.encode("latin-1")
    if first.paragraph is None:
        return dump(first.article, ascii_only)
    paragraphs: dict[str, Row] = {}
    for own in questions:
        key = json.dumps([own.paragraph_number, own.paragraph])
        paragraphs.setdefault(key, (own.paragraph or {}) | {"qas": []})["qas"].append(own.question)
    return dump(first.article | {"paragraphs": list(paragraphs.values())}, ascii_only)


class Squad(JsonDocument, Disguised):
    name = "squad"
    hides_in = ("json",)
    claim = Claim()
    capacity = Capacity(holds_lists=False)
    loading = Loading(builder="json")

    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        _, head = streams.sniff(file, options)
        if not (_PARAGRAPHS.search(head) and _QUESTIONS.search(head)):
            return False
        return bool(super().probe(file, options).dialect.prefix)

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        return super().probe(file, options)._replace(loader_notes=file.loader_notes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        articles = 0
        for batch in super().read(piece, None):
            assert isinstance(batch, RawBatch) and batch.lines is not None
            questions: list[_Question] = []
            lines: list[int] = []
            for row, article in enumerate(batch.records()):
                number = [piece.start, articles + row]
                if row in batch.faults:  # An article that is not JSON keeps its bytes.
                    questions.append(_Question(number, batch.raws[row].decode("latin-1")))
                else:
                    questions += _questions(number, article)
                lines += [batch.lines[row]] * (len(questions) - len(lines))
            articles += batch.size
            flat = _Questions(questions, piece.file.dialect)
            flat.lines = np.array(lines, np.int64)
            yield flat

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        questions = (_Question(*json.loads(raw)) for raws in streams.raws_of(batches) for raw in raws)
        groups = groupby(questions, lambda question: question.article_number)
        articles = (_article(list(own), ascii_only=bool(file.dialect.encoding)) for _, own in groups)
        return super().write(file, (raw_batch([article]) for article in articles), target)

    def conversion_note(self, file: DataFile) -> str | None:
        return "Each question became a row, with its paragraph's context and its article's title."

    def title(self, file: DataFile) -> str:
        return "SQuAD's nested JSON, one question an example"

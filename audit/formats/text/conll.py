"""CoNLL column files: a word on each line, with its tags beside it, and a blank line after each sentence."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from audit.core.errors import FileFault
from audit.core.quoting import counted
from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import (
    MAX_ROW_BYTES,
    ROW_TOO_LARGE,
    Batch,
    Capacity,
    Claim,
    DataFile,
    Dialect,
    Disguised,
    Piece,
    RawBatch,
    ReadOptions,
)
from audit.formats.tables.cells import in_batches
from audit.formats.text.base import TextFormat

_ENTITY_TAG = re.compile(rb"O|[BIELMSU]([-_]\S+)?")
_SAMPLE_LINES = 2000
_MOST = 0.95


def _fields(line: bytes, delimiter: str) -> list[bytes]:
    return line.rstrip(b"\r\t ").split(b"\t") if delimiter == "\t" else line.split()


@dataclass
class Sentence:
    before: list[bytes] = field(default_factory=list)
    words: list[bytes] = field(default_factory=list)
    after: list[bytes] = field(default_factory=list)
    line: int = 0  # of its first word


class SentenceBatch(RawBatch):
    """A row's bytes include the markup before its words, and the blank line after them."""

    def __init__(self, sentences: list[Sentence], dialect: Dialect) -> None:
        newline = dialect.newline
        super().__init__([newline.join([*own.before, *own.words, *own.after, b""]) for own in sentences], dialect)
        self.sentences = sentences
        self.lines = np.array([own.line for own in sentences], np.int64)
        self.parsed = [self._checked(row) for row in range(self.size)]

    def cells(self, row: int) -> list[list[str]]:
        return [list(map(bytes.decode, _fields(line, self.dialect.delimiter))) for line in self.sentences[row].words]

    def _checked(self, row: int) -> Row:
        if streams.decode(self, row, self.raws[row]) is None:
            return {}
        lines, first, width = self.cells(row), self.sentences[row].line, len(self.dialect.header)
        for number, cells in enumerate(lines, first):
            if len(cells) != width:
                self.faults[row] = f"line {number:,} has {counted(len(cells), 'column')}, not {width}"
                return {}
        return self.parse(row, lines)

    def parse(self, row: int, lines: list[list[str]]) -> Row:
        return dict(zip(self.dialect.header, map(list, zip(*lines, strict=True)), strict=True))

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        """A cut keeps a run of the words, so their lines are written as they stood."""
        sentence, whole, newline = self.sentences[row], self.parsed[row], self.dialect.newline
        blank = b"\r" if sentence.words[0].endswith(b"\r") else b""
        raws, start = [], -1
        for number, patch in enumerate(patches):
            size, first = len(patch["tokens"]), patch["tokens"][0]
            start = next(
                at
                for at in range(start + 1, len(sentence.words))
                if whole["tokens"][at] == first and all(whole[key][at : at + size] == patch[key] for key in patch)
            )
            before = [] if number else sentence.before
            after = sentence.after if number == len(patches) - 1 else [blank]
            raws.append(newline.join([*before, *sentence.words[start : start + size], *after, b""]))
        return raws


def _sentences(lines: Iterable[bytes], is_markup: Callable[[bytes, bool], bool]) -> Iterator[Sentence]:
    """Each is held back until the next has a word, so that the file's last one takes all that follows it."""
    done, current, size = None, Sentence(), 0
    for number, line in enumerate(lines, 1):
        if (size := size + len(line) + 1) > MAX_ROW_BYTES:
            raise FileFault(ROW_TOO_LARGE)
        if not is_markup(line, not current.words):
            if not current.words:
                current.line = number
                yield from filter(None, [done])
                done = None
            current.words.append(line)
        elif current.words:
            done, current, size = current, Sentence(), 0
            (current.before if line.strip() else done.after).append(line)
        else:
            current.before.append(line)
    if done:
        done.after += current.before
    yield from filter(None, [current if current.words else done])


def _column_names(rows: list[list[bytes]]) -> tuple[str, ...]:
    """The words come first, or after their numbers. The tags that are trained on come last."""
    columns = list(zip(*rows, strict=True))
    are_numbers = [all(field.isdigit() for field in column) for column in columns]
    names = [f"column_{at}_{'ids' if numbers else 'tags'}" for at, numbers in enumerate(are_numbers, 1)]
    names[1 if are_numbers[0] and len(names) > 2 else 0], names[-1] = "tokens", "ner_tags"
    return tuple(names)


class Conll(TextFormat, Disguised):
    name = "conll"
    hides_in: tuple[str, ...] = ("text", "tsv")
    claim = Claim(endings=(".conll", ".conll03", ".iob", ".iob2", ".bio", ".bmes"))
    capacity = Capacity(holds_lists=False, rewrites_labels=False)
    batch_type = SentenceBatch

    @staticmethod
    def is_markup(line: bytes, opens_sentence: bool) -> bool:
        """A blank line, the start of a document, or a comment. `#` may also be a word."""
        if not line.strip() or line.startswith(b"-DOCSTART-"):
            return True
        is_comment = opens_sentence and line.startswith(b"#") and (b"=" in line or line.startswith(b"#\thttp"))
        return is_comment or (opens_sentence and line.startswith(b"# ") and not _ENTITY_TAG.fullmatch(line.split()[-1]))

    def _sampled(self, file: DataFile, options: ReadOptions) -> tuple[DataFile, list[Sentence], list[list[bytes]]]:
        """The file with its delimiter, its first sentences, and those of their lines that have the usual width."""
        file, head = streams.sniff(file, options)
        lines = head.split(file.dialect.newline, _SAMPLE_LINES)
        sentences = list(_sentences(lines[:_SAMPLE_LINES], self.is_markup))
        words = [line for sentence in sentences for line in sentence.words]
        delimiter = "\t" if 2 * sum(b"\t" in line for line in words) > len(words) else " "
        rows = [_fields(line, delimiter) for line in words]
        width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
        file = file._replace(format=self.name, dialect=file.dialect._replace(delimiter=delimiter))
        return file, sentences, [row for row in rows if len(row) == width]

    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        """Only the tags of entities are proof enough."""
        if options.sample_by != "line" or options.delimiter:
            return False
        _, sentences, rows = self._sampled(file, options)
        tags = [row[-1] for row in rows if len(row) > 1 and _ENTITY_TAG.fullmatch(row[-1])]
        is_tagged = b"O" in tags and len(tags) >= _MOST * sum(len(sentence.words) for sentence in sentences)
        return is_tagged and (len(sentences) > 1 or any(len(tag) > 1 for tag in tags))

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file, _, rows = self._sampled(file, options)
        if rows and len(rows[0]) < 2:
            raise FileFault("has one column. A CoNLL file needs a word and a tag on each line.")
        return file._replace(dialect=file.dialect._replace(header=_column_names(rows) if rows else ()))

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        sentences = _sentences(streams.lines_of(piece.file), self.is_markup)
        for own in in_batches(sentences, lambda sentence: sum(map(len, sentence.words))):
            yield self.batch_type(own, piece.file.dialect)

    def title(self, file: DataFile) -> str:
        return f"CoNLL, {counted(len(file.dialect.header), 'column')}"

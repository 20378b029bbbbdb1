"""CoNLL column files: a word on each line, with its tags beside it, and a blank line after each sentence."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from audit.core.errors import FileFault
from audit.core.quoting import counted
from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import (
    BATCH_BYTES,
    BATCH_ROWS,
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
from audit.formats.text.base import TextFormat

_ENTITY_TAG = re.compile(rb"O|[BIELMSU]([-_]\S+)?")
_SAMPLE_LINES = 2000
_MOST = 0.95


def _fields(line: bytes, delimiter: str) -> list[bytes]:
    return line.rstrip(b"\r\t ").split(b"\t") if delimiter == "\t" else line.split()


def _is_markup(line: bytes, opens_sentence: bool) -> bool:
    """A blank line, the start of a document, or a comment. `#` may also be a word."""
    if not line.strip() or line.startswith(b"-DOCSTART-"):
        return True
    is_comment = opens_sentence and line.startswith(b"#") and (b"=" in line or line.startswith(b"#\thttp"))
    return is_comment or (opens_sentence and line.startswith(b"# ") and not _ENTITY_TAG.fullmatch(line.split()[-1]))


class _Sentences(RawBatch):
    """A row's bytes include the markup before its words, and the blank line after them."""

    def __init__(self, sentences: list[_Sentence], dialect: Dialect, lines_read: int) -> None:
        newline = dialect.newline
        super().__init__([newline.join([*own.before, *own.words, *own.after, b""]) for own in sentences], dialect)
        self._sentences = sentences
        self.lines, self.lines_read = np.array([own.line for own in sentences], np.int64), lines_read
        self.parsed = [self._parse(row, sentence) for row, sentence in enumerate(sentences)]

    def _parse(self, row: int, sentence: _Sentence) -> Row:
        if streams.decode(self, row, self.raws[row]) is None:
            return {}
        names = self.dialect.header
        lines = [_fields(line, self.dialect.delimiter) for line in sentence.words]
        for number, fields in enumerate(lines, sentence.line):
            if len(fields) != len(names):
                self.faults[row] = f"line {number:,} has {counted(len(fields), 'column')}, not {len(names)}"
                return {}
        columns = zip(names, zip(*lines, strict=True), strict=True)
        return {name: [field.decode() for field in fields] for name, fields in columns}

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        """A cut keeps a run of the words, so their lines are written as they stood."""
        sentence, whole, newline = self._sentences[row], self.parsed[row], self.dialect.newline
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


class _Sentence:
    def __init__(self) -> None:
        self.before: list[bytes] = []
        self.words: list[bytes] = []
        self.after: list[bytes] = []
        self.line = 0  # of its first word


def _sentences(lines: Iterator[bytes]) -> Iterator[_Sentence]:
    """Each is held back until the next has a word, so that the file's last one takes all that follows it."""
    done, current, size = None, _Sentence(), 0
    for number, line in enumerate(lines, 1):
        if (size := size + len(line) + 1) > MAX_ROW_BYTES:
            raise FileFault(ROW_TOO_LARGE)
        if not _is_markup(line, not current.words):
            if not current.words:
                current.line = number
                yield from filter(None, [done])
                done = None
            current.words.append(line)
        elif current.words:
            done, current, size = current, _Sentence(), 0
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
    hides_in = ("text", "tsv")
    claim = Claim(endings=(".conll", ".conll03", ".iob", ".iob2", ".bio", ".bmes"))
    capacity = Capacity(holds_lists=False, rewrites_labels=False)

    def _sampled(self, file: DataFile, options: ReadOptions) -> tuple[DataFile, list[_Sentence], list[list[bytes]]]:
        """The file with its delimiter, its first sentences, and those of their lines that have the usual width."""
        file, head = streams.sniff(file, options)
        lines = head.split(file.dialect.newline, _SAMPLE_LINES)
        sentences = list(_sentences(iter(lines[:-1] if len(lines) > _SAMPLE_LINES else lines)))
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
        waiting: list[_Sentence] = []
        size = last_line = 0
        for sentence in _sentences(chain.from_iterable(streams.read_lines(piece))):
            waiting.append(sentence)
            size, last_line = size + sum(map(len, sentence.words)), sentence.line + len(sentence.words)
            if size >= BATCH_BYTES or len(waiting) == BATCH_ROWS:
                yield _Sentences(waiting, piece.file.dialect, last_line)
                waiting, size = [], 0
        yield _Sentences(waiting, piece.file.dialect, last_line)

    def title(self, file: DataFile) -> str:
        return f"CoNLL, {counted(len(file.dialect.header), 'column')}"

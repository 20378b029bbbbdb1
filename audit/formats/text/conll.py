"""CoNLL column files: a word on each line, with its tags beside it, and a blank line after each sentence.

CoNLL-U is the kind that Universal Dependencies uses. Its comments, ranges such as 2-3 and empty nodes are not words.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from audit.core.errors import FileFault
from audit.core.quoting import counted
from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import Batch, Capacity, Claim, DataFile, Dialect, Disguised, Piece, RawBatch, ReadOptions
from audit.formats.tables.cells import check_row_size, in_batches
from audit.formats.text.base import TextFormat

_ENTITY_TAG = re.compile(rb"O|[BIELMSU]([-_]\S+)?")
_SAMPLE_LINES = 2000
_MOST = 0.95
_ID = re.compile(r"[0-9]{1,9}([-.][0-9]{1,9})?")
_FIRST_WORD = re.compile(rb"^1\t([^\t\n]+\t){2}[A-Z]+\t([^\t\n]+\t){2}(\d+|_)\t([^\t\n]+\t){2}(_|\w+=.*)\r?$", re.M)
_NUMBERS = "word_number"  # follows a cut, and so tells which lines it kept
_RANGES = "multiword_tags"  # marks a range as an entity, within which no cut is made
_COLUMNS = ("FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "DEPREL", "MISC")  # HEAD and DEPS could not follow a cut.
# Each opens something that is larger than a sentence, and than those after it here.
_OPENERS = [re.compile(own) for own in (rb"#\s*global\.", rb"-DOCSTART-|#\s*(newdoc|meta::)", rb"#\s*newpar")]
_COMMENT = re.compile(r"#\s*(sent_id|text|text[_\[].*?|translit)\s*=\s*(.*)")


def _fields(line: bytes, delimiter: str) -> list[bytes]:
    return line.rstrip(b"\r\t ").split(b"\t") if delimiter == "\t" else line.split()


@dataclass
class Sentence:
    before: list[bytes] = field(default_factory=list)
    words: list[bytes] = field(default_factory=list)
    after: list[bytes] = field(default_factory=list)
    line: int = 0  # of its first word

    def as_bytes(self, newline: bytes) -> bytes:
        return newline.join([*self.before, *self.words, *self.after, b""])

    def openers(self) -> list[tuple[int, bytes]]:
        """The lines that open a document or a paragraph, each with its rank. A blank line goes with the one above."""
        ranks: list[int | None] = [None]
        for line in self.before:
            own = next((rank for rank, opener in enumerate(_OPENERS) if opener.match(line)), None)
            ranks.append(own if line.strip() else ranks[-1])
        return [(rank, line) for rank, line in zip(ranks[1:], self.before, strict=True) if rank is not None]

    def inherit(self, openers: list[tuple[int, bytes]]) -> list[bytes]:
        """Takes over, and returns, those that are still open here."""
        own = min((rank for rank, _ in self.openers()), default=len(_OPENERS))
        taken = [line for rank, line in openers if rank < own]
        self.before = [*taken, *self.before]
        return taken


class SentenceBatch(RawBatch):
    """A row's bytes include the markup before its words, and the blank line after them."""

    def __init__(self, sentences: list[Sentence], dialect: Dialect) -> None:
        super().__init__([own.as_bytes(dialect.newline) for own in sentences], dialect)
        self.left_open: list[tuple[int, bytes]] = []  # by a last sentence that was set aside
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

    def set_aside(self, rows: Sequence[int]) -> pa.RecordBatch:
        """The line that opens a document moves on to its next sentence, so that two documents do not become one."""
        for row in sorted(rows):
            sentence = self.sentences[row]
            if row + 1 == self.size:
                self.left_open = sentence.openers()
            elif taken := self.sentences[row + 1].inherit(sentence.openers()):
                for line in taken:
                    sentence.before.remove(line)
                self.raws[row : row + 2] = [own.as_bytes(self.dialect.newline) for own in self.sentences[row : row + 2]]
        return self.select(rows)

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
        size += len(line) + 1
        check_row_size(size)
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
        left_open: list[tuple[int, bytes]] = []
        for own in in_batches(sentences, lambda sentence: sum(map(len, sentence.words))):
            own[0].inherit(left_open)
            yield (batch := self.batch_type(own, piece.file.dialect))
            left_open = batch.left_open

    def title(self, file: DataFile) -> str:
        return f"CoNLL, {counted(len(file.dialect.header), 'column')}"


class _Node(NamedTuple):
    """A line: a word, a range of words that are written as one, or an empty node."""

    id: str
    form: str
    lemma: str
    upos: str
    xpos: str
    feats: str
    head: str
    deprel: str
    deps: str
    misc: str

    @property
    def ends(self) -> tuple[int, int]:
        """Its first and last word. An empty node goes with the word before it."""
        first, _, last = self.id.partition(".")[0].partition("-")
        return int(first), int(last or first)

    @property
    def heads(self) -> set[str]:
        return {self.head, *(edge.partition(":")[0] for edge in self.deps.split("|"))} - {"_", "0"}


class _TreeBatch(SentenceBatch):
    def parse(self, row: int, lines: list[list[str]]) -> Row:
        nodes = list(map(_Node._make, lines))
        words = [node for node in nodes if node.id.isdecimal()]
        numbers = [word.id for word in words]
        if not all(_ID.fullmatch(node.id) for node in nodes) or numbers != [str(n + 1) for n in range(len(words))]:
            self.faults[row] = "its words are not numbered 1, 2, 3 and so on"
            return {}
        ends = [node.ends for node in nodes if "-" in node.id]
        ranges = ["I-token" if any(first < int(own) <= last for first, last in ends) else "B-token" for own in numbers]
        columns = {name: [getattr(word, name.lower()) for word in words] for name in _COLUMNS}
        return columns | {_NUMBERS: numbers, _RANGES: ranges}

    def _part(self, row: int, patch: Row) -> list[_Node]:
        kept = {int(number) for number in patch[_NUMBERS]}
        kept |= {0} if 1 in kept else set()
        nodes = map(_Node._make, self.cells(row))
        return [node for node in nodes if kept.intersection(node.ends)]

    def why_not_written(self, row: int, patches: list[Row]) -> str | None:
        if not all(_NUMBERS in patch for patch in patches):
            return "CoNLL-U can be cut only between its words"
        for nodes in (self._part(row, patch) for patch in patches):
            ids = {"0", *(node.id for node in nodes)}
            if any(str(end) not in ids for node in nodes for end in node.ends):
                return "a cut would part the words of a multiword token"
            heads = [node.head for node in nodes if node.head != "_"]
            if any(node.heads - ids for node in nodes) or (heads and heads.count("0") != 1):
                return "a cut would break its dependency tree"
        return None

    def edited(self, row: int, patches: list[Row]) -> list[bytes]:
        sentence, raws = self.sentences[row], []
        for number, patch in enumerate(patches, 1):
            nodes = _renumbered(self._part(row, patch), int(patch[_NUMBERS][0]) - 1)
            comments = _comments(sentence, _text(nodes), number if len(patches) > 1 else None)
            end = "\r" if sentence.words[0].endswith(b"\r") else ""
            lines = [(line + end).encode() for line in (*comments, *map("\t".join, nodes), "")]
            raws.append(self.dialect.newline.join([*lines, b""]))
        return raws


def _renumbered(nodes: list[_Node], skipped: int) -> list[_Node]:
    def moved(ids: str) -> str:
        return re.sub(r"(?<![.0-9])[1-9][0-9]*", lambda found: str(int(found[0]) - skipped), ids)

    def edges(deps: str) -> str:
        return re.sub(r"(?:^|\|)[0-9.]+:", lambda found: moved(found[0]), deps)

    return [node._replace(id=moved(node.id), head=moved(node.head), deps=edges(node.deps)) for node in nodes]


def _text(nodes: list[_Node]) -> str:
    """A range stands for its words."""
    text, written = "", 0
    for node in nodes:
        if node.ends[0] > written and "." not in node.id:
            text += node.form + ("" if "SpaceAfter=No" in node.misc.split("|") else " ")
            written = node.ends[1]
    return text.rstrip()


def _comments(sentence: Sentence, text: str, part: int | None) -> list[str]:
    """A translation of the whole is true of no part. The other comments, such as `# newdoc`, go to the first."""
    comments = []
    for line in filter(None, (line.decode().strip() for line in sentence.before)):
        found = _COMMENT.fullmatch(line)
        if not found:
            comments += [line] if part in (None, 1) else []
        elif found[1] == "sent_id":
            comments.append(f"{line}.part{part}" if part else line)
        elif found[1] == "text":
            comments.append(f"# text = {text}")
    return comments


class Conllu(Conll):
    name = "conllu"
    hides_in = ("conll",)
    claim = Claim(endings=(".conllu",))
    batch_type = _TreeBatch

    @staticmethod
    def is_markup(line: bytes, opens_sentence: bool) -> bool:
        return not line.strip() or (opens_sentence and line.startswith(b"#"))

    def is_hidden_in(self, file: DataFile, options: ReadOptions) -> bool:
        return bool(_FIRST_WORD.search(streams.sniff(file, options)[1][:4096]))

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        file, _ = streams.sniff(file, options)
        return file._replace(format=self.name, dialect=file.dialect._replace(delimiter="\t", header=_Node._fields))

    def conversion_note(self, file: DataFile) -> str:
        return "Only the words and their tags were converted: not HEAD, DEPS, comments, ranges or empty nodes."

    def title(self, file: DataFile) -> str:
        return "CoNLL-U"

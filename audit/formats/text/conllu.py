"""CoNLL-U, the format of Universal Dependencies. Comments, ranges such as 2-3 and empty nodes are not words."""

from __future__ import annotations

import re
from typing import NamedTuple

from audit.core.records import Row
from audit.formats import streams
from audit.formats.base import Claim, DataFile, ReadOptions
from audit.formats.text.conll import Conll, Sentence, SentenceBatch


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


_ID = re.compile(r"[0-9]{1,9}([-.][0-9]{1,9})?")
_FIRST_WORD = re.compile(rb"^1\t([^\t\n]+\t){2}[A-Z]+\t([^\t\n]+\t){2}(\d+|_)\t([^\t\n]+\t){2}(_|\w+=.*)\r?$", re.M)
_NUMBERS = "word_number"  # follows a cut, and so tells which lines it kept
_RANGES = "multiword_tags"  # marks a range as an entity, within which no cut is made
_COLUMNS = ("FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "DEPREL", "MISC")  # HEAD and DEPS could not follow a cut.
_COMMENT = re.compile(r"#\s*(sent_id|text|text[_\[].*?|translit)\s*=\s*(.*)")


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

"""However a text file is stored and split, it gives the rows of the plain file, and a fix gives them all back."""

import json
import random
from itertools import product
from pathlib import Path

import pytest

import audit
from audit.formats import compression
from audit.formats.base import ReadOptions
from audit.formats.cursors import forget_cursor
from audit.formats.discovery.finding import discover
from audit.formats.discovery.inspection import inspect
from audit.formats.registry import format_of
from audit.pipeline.coverage import coverage_fault, watched
from tests.formats.test_round_trips import COMPRESSORS, delimited
from tests.formats.text.test_encodings import SAYINGS
from tests.helpers import BERT

ENCODINGS = {"utf-8": "cp1251", "utf-8-sig": "gbk", "utf-16": "shift_jis", "utf-16-be": "cp1250"}
ENCODINGS |= {name: name for name in SAYINGS}
ROWS, LONG = 60, (7, 31, 59)


def texts_in(encoding):
    chance, words = random.Random(encoding), SAYINGS[ENCODINGS[encoding]].split()
    return [" ".join(chance.choices(words, k=200 if row in LONG else chance.randint(2, 4))) for row in range(ROWS)]


def as_rows(texts):
    return [{"id": f"row{number}", "text": text} for number, text in enumerate(texts)]


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def sentences(texts, line):
    return "".join("".join(line.format(n, word) for n, word in enumerate(text.split(), 1)) + "\n" for text in texts)


def squad(texts):
    asked = [{"id": "q", "question": "What?", "answers": []}]
    articles = [{"title": "T", "paragraphs": [{"qas": asked, "context": text}]} for text in texts]
    return dumps({"version": "v2.0", "data": articles})


FILES = {
    "lines.jsonl": lambda texts: "".join(dumps(row) + "\n" for row in as_rows(texts)),
    "array.json": lambda texts: dumps(as_rows(texts), indent=1),
    "key.json": lambda texts: dumps({"data": as_rows(texts), "after": 1}),
    "objects.json": lambda texts: "\n".join(dumps(row, indent=1) for row in as_rows(texts)),
    "squad.json": squad,
    "table.csv": lambda texts: delimited(as_rows(text.replace(" ", ',\n"', 1) for text in texts)),
    "table.tsv": lambda texts: delimited(as_rows(texts), "\t"),
    "line.txt": "\n".join,
    "paragraph.txt": "\n\n".join,
    "words.conll": lambda texts: sentences(texts, "{1} O\n"),
    "words.conllu": lambda texts: sentences(texts, "{0}\t{1}\t_\tNOUN" + "\t_" * 6 + "\n"),
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(compression, "BATCH_BYTES", 2000)
    monkeypatch.setattr(compression, "_is_held", lambda file: False)
    yield
    forget_cursor()


def stored(name, encoding="utf-8", ending="", *, texts):
    path = Path(encoding + ending, name + ending).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(COMPRESSORS[ending](FILES[name](texts).encode(encoding)))
    return path


def unit_of(name):
    return "paragraph" if name.startswith("paragraph") else "line"


def rows_in(path, piece_bytes=10**9):
    found = inspect(discover([str(path)]).files[0], ReadOptions(unit_of(path.name)), piece_bytes)
    rows, stretches = [], []
    for piece in found.pieces:
        stretch = []
        batches = watched(format_of(piece.file).read(piece, None), piece.file, stretch)
        rows += [row for batch in batches for row in batch.records()]
        stretches.append(stretch)
    assert (found.fault, coverage_fault(found.file, len(rows), stretches)) == (None, None)
    return rows


@pytest.mark.parametrize("name", FILES)
def test_every_way_of_storing_gives_the_rows_of_the_plain_file(name):
    chance = random.Random(name)
    for encoding, ending in product(ENCODINGS, COMPRESSORS):
        texts = texts_in(encoding)
        expected = rows_in(stored(name, texts=texts))
        assert len(expected) == ROWS
        path = stored(name, encoding, ending, texts=texts)
        for piece_bytes in (chance.randint(30, 300), chance.randint(300, 9000)):
            assert rows_in(path, piece_bytes) == expected, (encoding, ending, piece_bytes)


@pytest.mark.parametrize("name", FILES)
def test_a_fix_gives_every_row_back(name, monkeypatch):
    chance = random.Random(name)
    for encoding, ending in zip(chance.sample(list(ENCODINGS), len(COMPRESSORS)), COMPRESSORS, strict=True):
        path = stored(name, encoding, ending, texts=texts_in(encoding))
        rows, piece_bytes = rows_in(path), chance.randint(500, 3000)
        monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total, size=piece_bytes: size)
        options = {"model": BERT, "max_length": 100, "sample_by": unit_of(name), "allow_loss": True}
        audit.fix(path, strategy="drop", output=f"fixed{ending}", workers=1, **options)
        output = Path(f"fixed{ending}").absolute()
        assert rows_in(output / path.name) == [row for number, row in enumerate(rows) if number not in LONG]
        aside = (output / ".audit/dropped" / path.name).rename(Path(path.name).absolute())
        assert rows_in(aside) == [rows[number] for number in LONG]

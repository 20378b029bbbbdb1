"""One large file is read in pieces, and gives what it gives when read whole."""

import csv
import gzip
import io
import json
import random
from contextlib import closing
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import audit
from audit.core.errors import FileFault
from audit.formats import compression, streams
from audit.formats.base import TO_THE_END, Piece, ReadOptions
from audit.formats.cursors import forget_cursor
from audit.formats.discovery.finding import discover
from audit.formats.discovery.inspection import inspect
from audit.formats.registry import format_of
from audit.formats.tables import parquet
from audit.formats.text.json_scanner import Scanner
from tests.formats.test_fuzz import mutated
from tests.helpers import GPT2, digest, prose

AWKWARD = ['"', '""', "\n", "\n\n", "\r\n", ",", "\t", "\\", "\\\\", '\\"', "}, {", "]", "[{", "é", '",\n"', "1,a\n"]


def rows_of(chance, count=300):
    def text():
        words = [prose(chance.choice([1, 3, 40]), chance.random()) for _ in range(chance.randint(1, 4))]
        return "".join(word + (chance.choice(AWKWARD) if chance.random() < awkwardness else " ") for word in words)

    awkwardness = chance.choice([0, 0.01, 0.7])
    return [
        {"id": str(number), "text": text().replace(",", "" if awkwardness < 0.1 else ",")} for number in range(count)
    ]


def delimited(rows, delimiter=","):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows([["id", "text"], *(row.values() for row in rows)])
    return stream.getvalue()


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


CONTENTS = {
    "a.jsonl.gz": lines,
    "a.jsonl.zst": lines,
    "a.json": json.dumps,
    "key.json": lambda rows: "\ufeff" + json.dumps({"data": rows, "z": [1]}, indent=1, ensure_ascii=False),
    "a.json.gz": json.dumps,
    "a.csv": delimited,
    "a.csv.gz": lambda rows: "\ufeff" + delimited(rows),
    "a.tsv": lambda rows: delimited(rows, "\t"),
}


def save(name, content):
    packers = {".gz": gzip.compress, ".zst": zstandard.compress}
    Path(name).write_bytes(packers.get(Path(name).suffix, bytes)(content))


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(compression, "BATCH_BYTES", 1500)
    yield
    forget_cursor()


def pieces_of(name, size=3000):
    return inspect(discover([str(Path(name).absolute())]).files[0], ReadOptions(encoding="utf-8"), size).pieces


def read(pieces):
    """Each row's line, bytes, whether it is faulty, and values; and last the file's fault, if it has one."""
    rows, lines_before = [], 0
    try:
        for piece in pieces:
            lines_read = 0
            for batch in format_of(piece.file).read(piece, None):
                faulty = [row in batch.faults for row in range(batch.size)]
                rows += zip((batch.lines + lines_before).tolist(), batch.raws, faulty, batch.records(), strict=True)
                lines_read = batch.lines_read
            lines_before += lines_read
    except FileFault as fault:
        rows.append(str(fault))
    return rows


@pytest.mark.parametrize("name", CONTENTS)
def test_pieces_give_the_rows_of_the_whole_file(name, monkeypatch):
    chance, split = random.Random(name), 0
    for case in range(30):
        content = CONTENTS[name](rows_of(chance)).encode()
        save(name, content[:1500] + mutated(content[1500:], chance) if case % 3 else content)
        pieces = pieces_of(name)
        split += len(pieces) > 3
        with monkeypatch.context() as patch:
            patch.setattr(Scanner, "whole_rows", lambda scanner: ([], []))
            expected = read([Piece(pieces[0].file, 0, TO_THE_END, 0)])
        assert read(pieces) == expected
        assert sum(piece.weight for piece in pieces) == Path(name).stat().st_size
    assert split >= 15


def test_a_worker_decompresses_a_file_once(monkeypatch):
    content = lines(rows_of(random.Random(0), 3000)).encode()
    save("a.jsonl.gz", content)
    pieces, passes, blocks = pieces_of("a.jsonl.gz"), [], streams.stored_blocks
    forget_cursor()
    monkeypatch.setattr(streams, "stored_blocks", lambda *given: passes.append(given) or blocks(*given))
    assert len(read(pieces)) == 3000 and len(passes) == 1
    backwards = [row[1] for piece in pieces[::-1] for row in read([piece])[::-1]]
    assert backwards[::-1] == content.splitlines()


@pytest.mark.parametrize("lost", [0, 999])
def test_a_file_whose_size_is_only_estimated(monkeypatch, lost):
    save("a.jsonl.gz", lines(rows_of(random.Random(0), 9000)).encode())
    Path("a.jsonl.gz").write_bytes(Path("a.jsonl.gz").read_bytes()[: -lost or None])
    monkeypatch.setattr(streams, "_SAMPLE_BYTES", 900_000)
    pieces = pieces_of("a.jsonl.gz", 50_000)
    assert not pieces[-1].weight and read(pieces) == read([Piece(pieces[0].file, 0, TO_THE_END, 0)])
    assert ("cut short" in str(read(pieces[-2:]))) == bool(lost)


@pytest.mark.parametrize("ending", [".gz", ".zst"])
def test_the_estimate_of_a_size_is_close(monkeypatch, ending):
    content = lines({"text": prose(40, seed)} for seed in range(20_000)).encode()
    save(f"a.jsonl{ending}", content)
    monkeypatch.setattr(streams, "_SAMPLE_BYTES", len(content) // 2)
    size, is_exact = streams.content_size(pieces_of(f"a.jsonl{ending}", 10**6)[0].file)
    assert not is_exact and size == pytest.approx(len(content), rel=0.25)


def test_among_many_files_each_is_one_piece():
    for number in range(4):
        save(f"{number}.jsonl.gz", lines(rows_of(random.Random(0))).encode())
    assert [len(inspect(file, ReadOptions(), 3000).pieces) for file in discover([str(Path.cwd())]).files] == [1] * 4


@pytest.mark.parametrize("name", ["a.jsonl.gz", "key.json", "a.csv"])
def test_several_workers_write_what_one_does(name, monkeypatch):
    save(name, CONTENTS[name](rows_of(random.Random(5), 900)).encode())
    options = {"strategy": "chunk", "model": GPT2, "max_length": 32}
    one = audit.fix(name, output="one", **options)
    monkeypatch.setattr("audit.plan.plan.piece_bytes", lambda total: 3000)
    many = audit.fix(name, output="many", workers=2, **options)
    assert many.manifest["run"]["pieces"] > 5 and one.changes.equals(many.changes)
    assert digest("one") == digest("many")


@pytest.mark.parametrize("stops_early", [False, True])
def test_a_worker_decodes_a_row_group_once(monkeypatch, stops_early):
    texts = [f"row {n}" for n in range(100)]
    pq.write_table(pa.table({"text": texts}), "a.parquet")
    [file] = discover([str(Path("a.parquet").absolute())]).files
    kind, passes, tables = format_of(file), [], parquet._tables
    monkeypatch.setattr(parquet, "BATCH_ROWS", 7)
    monkeypatch.setattr(parquet, "_tables", lambda *given: passes.append(given) or tables(*given))
    pieces = kind.split(file, 300)
    assert len(pieces) > 3 and len({piece.read_from_the_top for piece in pieces} - {None}) == 1
    for piece in pieces:
        with closing(kind.read(piece, ["text"])) as batches:
            found = [text for batch in islice(batches, 1 if stops_early else None) for text in batch.values("text")]
        assert found and found == texts[piece.start : piece.start + len(found) if stops_early else piece.stop]
    assert len(passes) == 1

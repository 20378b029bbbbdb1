"""A format that leaves out a part of a file, or reads one twice, never gets it called ready."""

import gzip
import json
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import audit
from audit.formats.base import Piece
from audit.formats.ids.bare_ids import BareIds
from audit.formats.tables.ipc import Ipc
from audit.formats.tables.parquet import Parquet
from audit.formats.text.json_document import JsonDocument, JsonLines
from audit.formats.text.json_rows import JsonBatch
from audit.pipeline.measure import FEWEST_TO_BUNDLE
from tests.helpers import message

ROWS = [{"text": f"row {number} of the keeper's log"} for number in range(200)]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()
MISTAKES = {
    "the first is left out": lambda pieces: pieces[1:],
    "one between is left out": lambda pieces: [pieces[0], *pieces[2:]],
    "the last is left out": lambda pieces: pieces[:-1],
    "one is read twice": lambda pieces: [*pieces, pieces[-1]._replace(start=pieces[-2].start)],
}


def assert_refused(path, **options):
    result = audit.scan(path, workers=1, **options)
    assert not result.ok and "was not read whole" in message(result, "unreadable-file")
    with pytest.raises(audit.AuditError, match="was not read whole"):
        audit.fix(path, strategy="drop", output="fixed", workers=1, **options)
    assert not Path("fixed").exists()


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize(("name", "kind"), [("a.jsonl", JsonLines), ("a.json", JsonDocument)])
def test_pieces_that_do_not_cover_the_file(name, kind, mistake, monkeypatch):
    Path(name).write_bytes(LINES if kind is JsonLines else json.dumps(ROWS).encode())
    split = kind.split
    monkeypatch.setattr("audit.formats.compression.BATCH_BYTES", 500)
    monkeypatch.setattr("audit.formats.compression._is_held", lambda file: False)
    monkeypatch.setattr(kind, "split", lambda self, file, size: MISTAKES[mistake](split(self, file, 1000)))
    assert_refused(name)


@pytest.mark.parametrize("files", [1, FEWEST_TO_BUNDLE])
def test_a_format_that_stops_at_the_size_on_disk(files, monkeypatch):
    Path("data").mkdir()
    for number in range(files):
        Path(f"data/{number}.jsonl.gz").write_bytes(gzip.compress(LINES))
    monkeypatch.setattr(JsonLines, "split", lambda self, file, size: [Piece(file, 0, file.size, file.size)])
    assert_refused("data")


def test_a_text_format_that_gives_no_evidence(monkeypatch):
    Path("a.jsonl").write_bytes(LINES)
    batch = lambda piece: JsonBatch(LINES.splitlines()[:9], piece.file.dialect)  # noqa: E731
    monkeypatch.setattr(JsonLines, "read", lambda self, piece, columns: iter([batch(piece)]))
    assert_refused("a.jsonl")


def test_a_table_that_gives_fewer_rows_than_it_lists(monkeypatch):
    pq.write_table(pa.Table.from_pylist(ROWS), "a.parquet")
    read = Parquet.read
    monkeypatch.setattr(Parquet, "read", lambda self, piece, columns: read(self, piece._replace(stop=150), columns))
    assert_refused("a.parquet")


def write_arrow(new_writer):
    table = pa.Table.from_pylist(ROWS)
    with new_writer("a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=50)
    return "a.arrow", Ipc, {}


def write_ids():
    np.tile(np.array([5000, 6000, 7000, 50256], np.uint16), 600).tofile("a.bin")
    return "a.bin", BareIds, {"dtype": "uint16"}


@pytest.mark.parametrize("mistake", list(MISTAKES)[:3])
@pytest.mark.parametrize(
    "write", [partial(write_arrow, pa.ipc.new_file), partial(write_arrow, pa.ipc.new_stream), write_ids]
)
def test_pieces_that_do_not_cover_a_binary_file(write, mistake, monkeypatch):
    name, kind, options = write()
    split = kind.split
    monkeypatch.setattr(kind, "split", lambda self, file, size: split(self, file, 700))
    assert audit.scan(name, workers=1, out=None, **options).ok
    monkeypatch.setattr(kind, "split", lambda self, file, size: MISTAKES[mistake](split(self, file, 700)))
    assert_refused(name, **options)

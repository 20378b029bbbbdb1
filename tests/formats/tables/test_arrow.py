"""Arrow files and streams are split into pieces that hold every row once."""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

from audit.core.errors import FileFault
from audit.formats.base import DataFile, ReadOptions
from audit.formats.tables import ipc, sparse_file
from audit.formats.tables.ipc import Ipc

TEXTS = [f"row {number}" for number in range(100)]


def write(table, variant="stream", rows=30, **options):
    new_writer = getattr(pa.ipc, f"new_{variant}")
    with new_writer("d.arrow", table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def pieces_of(piece_bytes):
    file = DataFile("d.arrow", "d.arrow", Path("d.arrow").stat().st_size, None, "arrow")
    return Ipc().split(Ipc().probe(file, ReadOptions()), piece_bytes)


def texts_by_piece(piece_bytes):
    pieces = pieces_of(piece_bytes)
    return [[text for batch in Ipc().read(piece, None) for text in batch.values("text")] for piece in pieces]


@pytest.mark.parametrize("variant", ["file", "stream"])
@pytest.mark.parametrize("options", [{}, {"compression": "zstd"}, {"use_legacy_format": True}])
@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int8(), pa.string())])
def test_the_pieces_hold_every_row_once(variant, options, kind):
    write(pa.table({"text": TEXTS, "kind": pa.array(["x"] * 100, kind)}), variant, **options)
    for piece_bytes, fewest_pieces in ((1, 32), (1000, 2), (10**6, 1)):
        pieces = texts_by_piece(piece_bytes)
        assert [text for piece in pieces for text in piece] == TEXTS and len(pieces) >= fewest_pieces


@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream"])
def test_what_polars_writes(method):
    getattr(pl.DataFrame({"text": TEXTS}), method)("d.arrow")
    assert [text for piece in texts_by_piece(500) for text in piece] == TEXTS


def test_no_damaged_byte_in_the_header_of_a_batch_loses_its_rows_in_silence():
    write(pa.table({"text": ["a"] * 20}), rows=10)
    whole = Path("d.arrow").read_bytes()
    first_batch = whole.index(b"\xff" * 4, 4)
    for at, value in product(range(first_batch, len(whole)), (0, 2, 127)):
        Path("d.arrow").write_bytes(whole[:at] + bytes([value]) + whole[at + 1 :])
        with suppress(FileFault):
            assert sum(map(len, texts_by_piece(10**6))) == 20, at


@pytest.mark.parametrize("variant", ["file", "stream"])
def test_a_file_that_is_cut_within_a_batch_is_corrupt(variant):
    write(pa.table({"text": TEXTS}), variant)
    whole = Path("d.arrow").read_bytes()
    for size in (0, 3, 20, len(whole) - 30, len(whole) - 150):
        Path("d.arrow").write_bytes(whole[:size])
        with pytest.raises(FileFault, match="corrupt or cut short"):
            texts_by_piece(1000)


@pytest.fixture
def huge_batches(monkeypatch):
    monkeypatch.setattr(ipc, "HUGE_BATCH_BYTES", 5000)
    monkeypatch.setattr(sparse_file, "_HEADER_BYTES", 4096)


@pytest.mark.parametrize("variant", ["file", "stream"])
@pytest.mark.parametrize("options", [{}, {"use_legacy_format": True}])
def test_the_pieces_of_a_huge_batch_hold_its_values(huge_batches, variant, options):
    def some(make):
        return [None if number % 7 == 3 else make(number) for number in range(1500)]

    table = pa.table(
        {
            "text": some(lambda n: f"é{n}" * (n % 9)),
            "ids": pa.array(some(lambda n: list(range(n % 5))), pa.large_list(pa.int32())),
            "turns": some(lambda n: [{"content": str(n), "train": n % 2 == 0, "tags": ["a", None]}] * (n % 3)),
            "pair": pa.array(some(lambda n: [n, n / 2]), pa.list_(pa.float32(), 2)),
            "view": pa.array(some(lambda n: f"a text of some length {n}"), pa.string_view()),
            "map": pa.array(some(lambda n: [(str(n), n)]), pa.map_(pa.string(), pa.int64())),
            "nothing": [None] * 1500,
        }
    )
    write(table, variant, 700, **options)
    pieces = pieces_of(4000)
    assert len(pieces) > 30
    assert [
        row for piece in pieces for batch in Ipc().read(piece, None) for row in batch.records()
    ] == table.to_pylist()


@pytest.mark.parametrize("variant", ["file", "stream"])
def test_a_huge_batch_outlives_its_file_or_names_it(huge_batches, variant):
    write(pa.table({"text": TEXTS * 100}), variant, None)
    *_, piece = pieces_of(10_000)
    batch = next(Ipc().read(piece, None))
    os.truncate("d.arrow", 9000)
    assert batch.values("text")[-1] == TEXTS[-1]
    with pytest.raises(FileFault, match="corrupt or cut short"):
        list(Ipc().read(piece, None))

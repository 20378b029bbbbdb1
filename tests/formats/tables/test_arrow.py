"""Arrow files and streams are split into pieces that hold every row once."""

from contextlib import suppress
from itertools import product
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

from audit.core.errors import FileFault
from audit.formats.base import DataFile, ReadOptions
from audit.formats.tables.ipc import Ipc

TEXTS = [f"row {number}" for number in range(100)]


def write(table, variant="stream", rows=30, **options):
    new_writer = getattr(pa.ipc, f"new_{variant}")
    with new_writer("d.arrow", table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)


def texts_by_piece(piece_bytes):
    arrow = Ipc()
    file = arrow.probe(DataFile("d.arrow", "d.arrow", Path("d.arrow").stat().st_size, None, "arrow"), ReadOptions())
    pieces = arrow.split(file, piece_bytes)
    return [[text for batch in arrow.read(piece, None) for text in batch.values("text")] for piece in pieces]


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

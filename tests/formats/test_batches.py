"""What a batch tells about its rows, in each format."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from audit.formats.base import ReadOptions
from audit.formats.discovery.finding import discover
from audit.formats.discovery.inspection import inspect
from audit.formats.registry import format_of
from audit.formats.tables.arrow_rows import ArrowBatch

ROWS = [{"text": "one", "tag": "a"}, {"text": "two", "tag": "b"}, {"text": "three", "tag": "c"}]
WRITERS = {
    "jsonl": lambda path: path.write_text("".join(json.dumps(row) + "\n" for row in ROWS)),
    "json": lambda path: path.write_text(json.dumps(ROWS)),
    "csv": lambda path: path.write_text("text,tag\none,a\ntwo,b\nthree,c\n"),
    "tsv": lambda path: path.write_text("text\ttag\none\ta\ntwo\tb\nthree\tc\n"),
    "parquet": lambda path: pq.write_table(pa.Table.from_pylist(ROWS), path),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_a_batch_names_its_columns_and_gives_chosen_rows(tmp_path, ending):
    WRITERS[ending](tmp_path / f"a.{ending}")
    found = inspect(discover([str(tmp_path)]).files[0], ReadOptions(), 1 << 20)
    batch = next(format_of(found.file).read(found.pieces[0], None))
    assert batch.column_names() == ["text", "tag"]
    assert batch.records() == ROWS
    assert batch.records([2, 0]) == [ROWS[2], ROWS[0]]
    assert batch.risky_starts == ("=+-@" if ending in ("csv", "tsv") else "")


def test_a_column_is_found_without_listing_all_the_others():
    class Counting:
        def __init__(self, table):
            self.table, self.listings = table, 0

        def __getattr__(self, name):
            self.listings += name in ("schema", "columns")
            return getattr(self.table, name)

    table = Counting(pa.RecordBatch.from_pydict({f"c{number}": [number] for number in range(400)}))
    batch = ArrowBatch(table)
    assert [batch.values(f"c{number}")[0] for number in range(400)] == list(range(400))
    assert table.listings < 5

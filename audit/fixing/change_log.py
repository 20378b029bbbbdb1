"""Joins the pieces of a file's change log, and says in it where each output row was written."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from audit.core import storage
from audit.core.arrays import Ints, list_array, number_array, string_array, to_numpy
from audit.fixing.portions import Portion
from audit.fixing.repair import CHANGES, RepairedFile
from audit.formats.compression import KeptOpen
from audit.pipeline.parts import read_part
from audit.repair.change_log import change_table


def write_change_log(file: RepairedFile | None, portions: list[Portion], target: str) -> None:
    """Without `portions`, the file is written whole. Without a file, the log is empty."""
    nothing = np.zeros(0, np.int64)
    empty = _placed(change_table({}, 0, 0, None, {"length": nothing, "flags": nothing}, []), "", [], nothing)
    with storage.open_write(target) as stream, pq.ParquetWriter(KeptOpen(stream), empty.schema) as writer:
        remaining = _tables(file, portions) if file else iter(())
        while group := list(islice(remaining, 64)):
            writer.write_table(pa.Table.from_batches(group))


def _tables(file: RepairedFile, portions: list[Portion]) -> Iterator[pa.RecordBatch]:
    holders, places = _first_places(portions, file.counts["output_rows"] if portions else 0)
    for base, before in file.parts.items():
        for table in read_part(base + CHANGES):
            outputs = table.column("output_rows")
            rows, starts = to_numpy(outputs.values) + before, to_numpy(outputs.offsets)
            names: list[str | None] = [None] * table.num_rows
            for row in np.flatnonzero(np.diff(starts)).tolist():
                names[row] = portions[holders[rows[starts[row]]]].name if portions else file.output.name
            yield _placed(table, file.source.name, names, places[rows] if portions else rows)


def _first_places(portions: list[Portion], size: int) -> tuple[Ints, Ints]:
    """For each repaired row: the first portion that has it, and where it first stands there."""
    holders, places = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for number, portion in reversed(list(enumerate(portions))):
        rows, first = np.unique(portion.rows, return_index=True)
        holders[rows], places[rows] = number, first
    return holders, places


def _placed(table: pa.RecordBatch, file: str, output_files: list[str | None], output_rows: Ints) -> pa.RecordBatch:
    has_output = np.array([name is not None for name in output_files], bool)
    columns = {
        "file": string_array([file] * table.num_rows),
        **dict(zip(table.schema.names, table.columns, strict=True)),
        "output_rows": list_array(number_array(output_rows), to_numpy(table.column("output_rows").offsets)),
        "output_file": string_array([name or "" for name in output_files], has_output),
    }
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))

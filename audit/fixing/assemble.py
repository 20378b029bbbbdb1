"""Joins the repaired pieces of one file into its output file, its set-aside rows and its change log."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import NamedTuple

import pyarrow as pa

from audit.core import storage
from audit.fixing.repair import CHANGES, DROPPED, ROWS
from audit.formats.base import DataFile
from audit.formats.discovery.side_files import with_features
from audit.formats.registry import format_of, indexes_of
from audit.formats.streams import raws_of
from audit.formats.tables import conversion
from audit.pipeline.parts import read_part
from audit.plan.context import WorkerContext
from audit.repair.change_log import write_change_log


class AssemblyTask(NamedTuple):
    number: int
    source: DataFile
    output: DataFile
    folder: str
    pieces: list[tuple[str, int, int]]  # each one's parts, output rows and rows set aside; none to copy the file
    schema: pa.Schema | None  # for rows that waited as JSON
    retyped: bool  # whether the columns or their types differ from the input's


class Assembled(NamedTuple):
    names: list[str]  # empty if no row of the file is left
    schema: pa.Schema | None  # if it differs from the input's


def assemble_file(context: WorkerContext, task: AssemblyTask) -> Assembled:
    source, output = task.source, task.output
    target = storage.join(task.folder, output.name)
    if not task.pieces:
        indexes = zip(indexes_of(source), indexes_of(source, target), strict=True)
        for old, new in [(source.path, target), *indexes]:
            storage.copy(old, new)
        return Assembled([output.name], None)

    _write_records(task)
    if any(rows for _, rows, _ in task.pieces):
        tables = _output_rows(task)
    elif task.retyped or not format_of(output).loading.accepts_empty:
        return Assembled([], None)
    else:
        tables = iter([next(_parts(task, DROPPED)).slice(0, 0)])
    first = next(tables)
    tables, schema = chain([first], tables), first.schema
    if task.retyped and format_of(output).capacity.is_arrow:
        schema = with_features(schema)
        tables = (table.replace_schema_metadata(schema.metadata) for table in tables)
    paths = format_of(output).write(output, tables, target)
    return Assembled([path[len(task.folder) + 1 :] for path in paths], schema if task.retyped else None)


def _parts(task: AssemblyTask, kind: str) -> Iterator[pa.RecordBatch]:
    return chain.from_iterable(read_part(base + kind) for base, _, _ in task.pieces)


def _write_records(task: AssemblyTask) -> None:
    """The change log, and the rows that were set aside."""
    source, records = task.source, storage.join(task.folder, ".audit")
    bases, outputs, dropped = zip(*task.pieces, strict=True)
    before = accumulate(outputs, initial=0)
    changes = ((rows, table) for base, rows in zip(bases, before, strict=False) for table in read_part(base + CHANGES))
    write_change_log(source.name, changes, storage.join(records, "changes", f"part-{task.number:06}.parquet"))
    if any(dropped):
        format_of(source).write(source, _parts(task, DROPPED), storage.join(records, "dropped", source.name))


def _output_rows(task: AssemblyTask) -> Iterator[pa.RecordBatch]:
    if task.schema is None:
        return _parts(task, ROWS)
    batches = (list(map(json.loads, raws)) for raws in raws_of(_parts(task, ROWS)))
    return (conversion.arrow_table(rows, task.schema, task.source.name) for rows in batches)

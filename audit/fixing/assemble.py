"""Joins the repaired pieces of each file into its output file, its set-aside rows and its change log."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.progress import Progress
from audit.core.quoting import listed
from audit.fixing.change_log import write_change_log
from audit.fixing.counting import WrittenRows, check_outputs, check_set_aside, copy_whole
from audit.fixing.other_files import write_descriptions
from audit.fixing.picking import picked
from audit.fixing.portions import Portion
from audit.fixing.repair import DROPPED, ROWS, RepairedFile
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.side_files import with_features
from audit.formats.registry import INDEXED, format_of, indexes_of
from audit.formats.streams import raws_of
from audit.formats.tables import conversion
from audit.pipeline.executors import PieceExecutor
from audit.pipeline.parts import read_part
from audit.plan.plan import Plan


class _AssemblyTask(NamedTuple):
    file: RepairedFile
    portions: list[Portion] | None  # None where the file is written whole
    stage: str
    change_log: str
    options: ReadOptions  # that the input was read with
    schema: pa.Schema | None  # for rows that waited as JSON


class _Assembled(NamedTuple):
    outputs: list[WrittenRows]  # empty if no row of the file is left
    schema: pa.Schema | None = None  # if it differs from the input's


def assemble(
    plan: Plan,
    files: list[RepairedFile],
    portions: list[Portion],
    stage: str,
    executor: PieceExecutor,
    progress: Progress,
) -> dict[str, list[str]]:
    """Writes the portions, or with none each file whole. Returns the data files made, by the name meant for them."""
    shared = _shared_schemas(files)
    portions_of = defaultdict(list)
    for portion in portions:
        portions_of[portion.share.file].append(portion)
    tasks = [
        _AssemblyTask(
            file,
            portions_of[file.source.name] if portions else None,
            stage,
            _log_path(stage, number),
            _options_of(file.source, plan),
            shared.get(file.source.name),
        )
        for number, file in enumerate(files)
    ]
    names: dict[str, str | None] = {}
    schemas: dict[str, pa.Schema] = {}
    made: dict[str, list[str]] = {}
    to_check: list[WrittenRows] = []
    progress.begin("Writing", sum(file.source.size for file in files))
    done = 0
    for file, (outputs, schema) in zip(files, executor.map(_assemble_file, tasks), strict=True):
        progress.reach(done := done + file.source.size, 0)
        made |= {own.name: [path[len(stage) + 1 :] for path in own.paths] for own in outputs}
        names[file.source.name] = made[outputs[0].name][0] if outputs else None
        schemas |= {} if schema is None else {file.source.name: schema}
        to_check += outputs if file.parts else []
    if clashes := [name for name, count in Counter(chain.from_iterable(made.values())).items() if count > 1]:
        raise AuditError(f"The chunks of one file would replace {clashes[0]}. Rename that file.")
    for kind in INDEXED:
        if own := [name for file in files if (name := names[file.source.name]) and format_of(file.output) is kind]:
            kind.finish(own, plan.source.root, stage)
    rewrote = any(file.parts for file in files)
    if not rewrote:
        write_change_log(None, [], _log_path(stage, 0))
    write_descriptions(plan, names, schemas, rewrote, stage)
    check_outputs(to_check, executor)
    return made


def _log_path(stage: str, number: int) -> str:
    return storage.join(stage, ".audit", "changes", f"part-{number:06}.parquet")


def _shared_schemas(files: list[RepairedFile]) -> dict[str, pa.Schema]:
    """For rows that go from JSON to Arrow. Files with the same columns get the same types, so they load together."""
    own = {file.source.name: conversion.merge_schemas(file.schemas, file.source.name) for file in files if file.schemas}
    alike: defaultdict[frozenset[str], list[str]] = defaultdict(list)
    for name, schema in own.items():
        alike[frozenset(schema.names)].append(name)
    for names in alike.values():
        own |= dict.fromkeys(names, conversion.merge_schemas([own[name] for name in names], listed(names, 3)))
    return own


def _options_of(file: DataFile, plan: Plan) -> ReadOptions:
    """The id that parts documents may have come from the model, which workers do not have."""
    mark = file.dialect.eos_id if file.dialect.opening_id is None else file.dialect.opening_id
    return plan.read_options._replace(eos_id=mark, model_eos_id=None)


def _assemble_file(_: object, task: _AssemblyTask) -> _Assembled:
    file, source = task.file, task.file.source
    if not file.parts:
        if file.is_retyped or task.portions is not None:  # It has no rows, and the other files change their form.
            return _Assembled([])
        target = storage.join(task.stage, source.name)
        for old, new in zip([source.path, *indexes_of(source)], [target, *indexes_of(source, target)], strict=True):
            copy_whole(old, new)
        return _Assembled([WrittenRows(source.name, source, [target], file.counts["rows"], task.options)])

    write_change_log(file, task.portions or [], task.change_log)
    if file.counts["dropped"]:
        _write_set_aside(task)
    if task.portions is not None:
        written = [_write(task, own.name, _rows_of(task, own), len(own.rows)) for own in task.portions if len(own.rows)]
        return _Assembled([output for own in written for output in own.outputs])
    if file.counts["output_rows"]:
        return _write(task, file.output.name, _tables(file, ROWS), file.counts["output_rows"])
    if file.is_retyped or not format_of(source).loading.accepts_empty:
        return _Assembled([])
    return _write(task, source.name, iter([next(_tables(file, DROPPED)).slice(0, 0)]), 0)


def _rows_of(task: _AssemblyTask, portion: Portion) -> Iterator[pa.RecordBatch]:
    file = task.file
    row_bytes = sum(storage.stat(base + ROWS).size for base in file.parts) / file.counts["output_rows"]
    scratch = f"{next(iter(file.parts))}.picked"
    return picked(_tables(file, ROWS), portion.rows, row_bytes * len(portion.rows), scratch)


def _write(task: _AssemblyTask, name: str, tables: Iterator[pa.RecordBatch], rows: int) -> _Assembled:
    file, kind = task.file, format_of(task.file.output)
    if task.schema is not None:
        batches = (list(map(json.loads, raws)) for raws in raws_of(tables))
        tables = (conversion.arrow_table(own, task.schema, file.source.name) for own in batches)
    first = next(tables)
    tables, schema = chain([first], tables), first.schema
    if file.is_retyped and kind.capacity.is_arrow:
        schema = with_features(schema)
        tables = (table.replace_schema_metadata(schema.metadata) for table in tables)
    paths = kind.write(file.output, tables, storage.join(task.stage, name))
    options = task.options if file.output == file.source else ReadOptions()
    return _Assembled([WrittenRows(name, file.output, paths, rows, options)], schema if file.is_retyped else None)


def _write_set_aside(task: _AssemblyTask) -> None:
    file, name = task.file, f".audit/dropped/{task.file.source.name}"
    paths = format_of(file.source).write(file.source, _tables(file, DROPPED), storage.join(task.stage, name))
    check_set_aside(WrittenRows(name, file.source, paths, file.counts["dropped"], task.options), _tables(file, DROPPED))


def _tables(file: RepairedFile, ending: str) -> Iterator[pa.RecordBatch]:
    return chain.from_iterable(read_part(base + ending) for base in file.parts)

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
from audit.fixing.counting import WrittenRows, check_outputs, check_set_aside, copy_whole
from audit.fixing.other_files import write_descriptions
from audit.fixing.repair import CHANGES, DROPPED, ROWS, RepairedFile
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.side_files import with_features
from audit.formats.registry import INDEXED, format_of, indexes_of
from audit.formats.streams import raws_of
from audit.formats.tables import conversion
from audit.pipeline.executors import PieceExecutor
from audit.pipeline.parts import read_part
from audit.plan.plan import Plan
from audit.repair.change_log import write_change_log


class _AssemblyTask(NamedTuple):
    file: RepairedFile
    stage: str
    change_log: str
    options: ReadOptions  # that the input was read with
    schema: pa.Schema | None  # for rows that waited as JSON


class _Assembled(NamedTuple):
    paths: list[str]  # empty if no row of the file is left
    schema: pa.Schema | None = None  # if it differs from the input's


def assemble(
    plan: Plan, files: list[RepairedFile], stage: str, executor: PieceExecutor, progress: Progress
) -> dict[str, str | None]:
    """Returns each input file's name in the output, or None where no row of it is left."""
    shared = _shared_schemas(files)
    tasks = [
        _AssemblyTask(
            file, stage, _log_path(stage, number), _options_of(file.source, plan), shared.get(file.source.name)
        )
        for number, file in enumerate(files)
    ]
    names: dict[str, str | None] = {}
    schemas: dict[str, pa.Schema] = {}
    paths: Counter[str] = Counter()
    written: list[WrittenRows] = []
    progress.begin("Writing", sum(file.source.size for file in files))
    done = 0
    for task, assembled in zip(tasks, executor.map(_assemble_file, tasks), strict=True):
        file = task.file
        progress.reach(done := done + file.source.size, 0)
        names[file.source.name] = assembled.paths[0][len(stage) + 1 :] if assembled.paths else None
        schemas |= {} if assembled.schema is None else {file.source.name: assembled.schema}
        paths.update(assembled.paths)
        if file.parts and assembled.paths:
            options = task.options if file.output == file.source else ReadOptions()
            written.append(
                WrittenRows(file.output.name, file.output, assembled.paths, file.counts["output_rows"], options)
            )
    if clashes := [path for path, count in paths.items() if count > 1]:
        raise AuditError(f"The chunks of one file would replace {clashes[0][len(stage) + 1 :]}. Rename that file.")
    for kind in INDEXED:
        if own := [name for file in files if (name := names[file.source.name]) and format_of(file.output) is kind]:
            kind.finish(own, plan.source.root, stage)
    rewrote = any(file.parts for file in files)
    if not rewrote:
        write_change_log("", [], _log_path(stage, 0))
    write_descriptions(plan, names, schemas, rewrote, stage)
    check_outputs(written, executor)
    return names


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
    file, source, kind = task.file, task.file.source, format_of(task.file.output)
    target = storage.join(task.stage, file.output.name)
    if not file.parts:
        if file.is_retyped:  # It has no rows, and the other files change their form.
            return _Assembled([])
        for old, new in zip([source.path, *indexes_of(source)], [target, *indexes_of(source, target)], strict=True):
            copy_whole(old, new)
        return _Assembled([target])

    changes = ((before, table) for base, before in file.parts.items() for table in read_part(base + CHANGES))
    write_change_log(source.name, changes, task.change_log)
    if file.counts["dropped"]:
        _write_set_aside(task)
    if file.counts["output_rows"]:
        tables = _output_rows(file, task.schema)
    elif file.is_retyped or not kind.loading.accepts_empty:
        return _Assembled([])
    else:
        tables = iter([next(_tables(file, DROPPED)).slice(0, 0)])
    first = next(tables)
    tables, schema = chain([first], tables), first.schema
    if file.is_retyped and kind.capacity.is_arrow:
        schema = with_features(schema)
        tables = (table.replace_schema_metadata(schema.metadata) for table in tables)
    return _Assembled(kind.write(file.output, tables, target), schema if file.is_retyped else None)


def _write_set_aside(task: _AssemblyTask) -> None:
    file, name = task.file, f".audit/dropped/{task.file.source.name}"
    paths = format_of(file.source).write(file.source, _tables(file, DROPPED), storage.join(task.stage, name))
    # An open quote mark may find a closing one in the next such row, and blank lines at the end are no rows.
    if not file.counts["odd_records"]:
        check_set_aside(WrittenRows(name, file.source, paths, file.counts["dropped"], task.options))


def _tables(file: RepairedFile, ending: str) -> Iterator[pa.RecordBatch]:
    return chain.from_iterable(read_part(base + ending) for base in file.parts)


def _output_rows(file: RepairedFile, schema: pa.Schema | None) -> Iterator[pa.RecordBatch]:
    if schema is None:
        return _tables(file, ROWS)
    batches = (list(map(json.loads, raws)) for raws in raws_of(_tables(file, ROWS)))
    return (conversion.arrow_table(rows, schema, file.source.name) for rows in batches)

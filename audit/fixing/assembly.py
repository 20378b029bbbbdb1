"""Builds the output folder from the repaired pieces and the side files."""

from __future__ import annotations

import hashlib
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.progress import Progress
from audit.core.quoting import listed
from audit.core.settings import FixSettings
from audit.fixing.assemble import AssemblyTask, assemble_file
from audit.fixing.output import output_file
from audit.formats.base import Format, Indexed
from audit.formats.discovery import side_files
from audit.formats.discovery.selection import card_of_selection
from audit.formats.registry import format_of
from audit.formats.tables import conversion
from audit.formats.tables.arrow_rows import ArrowBatch
from audit.formats.tables.class_names import with_class_names
from audit.pipeline.executors import PieceExecutor
from audit.plan.plan import Plan
from audit.repair.change_log import write_change_log
from audit.runtime.output_folder import OutputFolder


@dataclass
class FileResult:
    pieces: list[tuple[str, int, int]] = field(default_factory=list)
    schemas: list[pa.Schema] = field(default_factory=list)
    retyped: bool = False


def assemble(
    plan: Plan,
    settings: FixSettings,
    results: dict[str, FileResult],
    folder: OutputFolder,
    executor: PieceExecutor,
    progress: Progress,
) -> dict[str, str | None]:
    """Returns each input file's name in the output, or None where no row of it is left."""
    tasks = _tasks(plan, settings, results, folder.stage)
    names: dict[str, str | None] = {file.name: None for file, _ in plan.files}
    written: Counter[str] = Counter()
    schemas: dict[str, pa.Schema] = {}
    progress.begin("Writing", sum(task.source.size for task in tasks))
    done = 0
    for task, assembled in zip(tasks, executor.map(assemble_file, tasks), strict=True):
        progress.reach(done := done + task.source.size, 0)
        names[task.source.name] = next(iter(assembled.names), None)
        written.update(assembled.names)
        schemas |= {} if assembled.schema is None else {os.path.dirname(task.source.name): assembled.schema}
    if clashes := [name for name, count in written.items() if count > 1]:
        raise AuditError(f"The chunks of one file would replace {clashes[0]}. Rename that file.")
    _finish_formats(tasks, names, plan.source.root, folder.stage)
    rewrote = any(task.pieces for task in tasks)
    if not rewrote:
        write_change_log("", [], storage.join(folder.stage, ".audit", "changes", "part-000000.parquet"))

    identity = ascii((settings, plan.context.bounds, [planned.key for planned in plan.pieces]))
    outcome = side_files.Outcome(
        names,
        schemas,
        hashlib.sha256(identity.encode()).hexdigest(),
        same_values=settings.emit == "rows",
        all_text=any(format_of(task.source).capacity.holds_only_text for task in tasks),
    )
    differs = any((rewrote, plan.settings.exclude, plan.source.unselected))
    _carry_side_files(plan, settings, outcome if differs else None, folder.stage)
    if outcome.same_values:
        _keep_class_names(plan, settings, names, folder.stage)
    return names


def _tasks(plan: Plan, settings: FixSettings, results: dict[str, FileResult], stage: str) -> list[AssemblyTask]:
    """A file with no rows is copied, unless the rest change their form."""
    shared = _shared_schemas(results)
    tasks = []
    for number, (file, _) in enumerate(plan.files):
        output = output_file(file, settings)
        if file.name in results or (output == file and settings.emit == "rows"):
            result = results.get(file.name, FileResult())
            tasks.append(
                AssemblyTask(number, file, output, stage, result.pieces, shared.get(file.name), result.retyped)
            )
    return tasks


def _finish_formats(tasks: list[AssemblyTask], names: dict[str, str | None], source: str, stage: str) -> None:
    written: defaultdict[Format, list[str]] = defaultdict(list)
    for task in tasks:
        if name := names[task.source.name]:
            written[format_of(task.output)].append(name)
    for kind, own in written.items():
        if isinstance(kind, Indexed):
            kind.finish(own, source, stage)


def _carry_side_files(plan: Plan, settings: FixSettings, outcome: side_files.Outcome | None, stage: str) -> None:
    """Without an `outcome` the data is as it was, and so are its descriptions."""
    unpacked = settings.format not in (None, "arrow")
    if (
        outcome
        and unpacked
        and "dataset_dict.json" in plan.source.side_files
        and "README.md" not in plan.source.side_files
    ):
        splits: defaultdict[str, list[str]] = defaultdict(list)
        for file, _ in plan.files:
            splits[file.split] += filter(None, [outcome.names[file.name]])
        storage.write_bytes(storage.join(stage, "README.md"), side_files.card_for(splits))
    for name in plan.source.side_files:
        source, target = storage.join(plan.source.root, name), storage.join(stage, name)
        if storage.basename(name) in side_files.SAVED_TO_DISK and unpacked:
            continue  # Beside another format, a loader would refuse the folder or take these for data.
        if storage.basename(name) in side_files.DESCRIPTIONS and outcome:
            content = storage.read_bytes(source)
            content = card_of_selection(content, plan.source) if name == "README.md" else content
            storage.write_bytes(target, side_files.updated(name, content, outcome))
        elif not storage.exists(target):
            storage.copy(source, target)


def _keep_class_names(plan: Plan, settings: FixSettings, names: dict[str, str | None], stage: str) -> None:
    """Arrow keeps the names of classes in its schema. For a format that has none, they go into the card."""
    schemas: dict[tuple[str, str], pa.Schema] = {}
    for planned in plan.pieces:
        file = planned.piece.file
        loses_them = format_of(file).capacity.is_arrow and not format_of(output_file(file, settings)).capacity.is_arrow
        if loses_them and (group := (os.path.dirname(file.name), file.split)) not in schemas:
            sample = format_of(file).sample(planned.piece)
            schemas |= {group: sample.table.schema} if isinstance(sample, ArrowBatch) else {}
    by_file = {
        new: schema
        for file, _ in plan.files
        if (new := names[file.name]) and (schema := schemas.get((os.path.dirname(file.name), file.split)))
    }
    readme = storage.join(stage, "README.md")
    if by_file and (card := with_class_names(storage.read_bytes(readme) if storage.exists(readme) else b"", by_file)):
        storage.write_bytes(readme, card)


def _shared_schemas(results: dict[str, FileResult]) -> dict[str, pa.Schema]:
    """For rows that go from JSON to Arrow. Files with the same columns get the same types, so they load together."""
    own = {name: conversion.merge_schemas(result.schemas, name) for name, result in results.items() if result.schemas}
    alike: defaultdict[frozenset[str], list[str]] = defaultdict(list)
    for name, schema in own.items():
        alike[frozenset(schema.names)].append(name)
    for names in alike.values():
        own |= dict.fromkeys(names, conversion.merge_schemas([own[name] for name in names], listed(names, 3)))
    return own

"""A fix: measure, repair the pieces, assemble the files, and publish the output."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import pyarrow as pa

from audit import storage
from audit.destination.output_folder import MANIFEST, OutputFolder
from audit.destination.report_folder import ReportFolder
from audit.errors import AuditError
from audit.executors import executor_for
from audit.executors.base import Executor
from audit.formats import FORMATS, conversion, side_files
from audit.measuring import Measurement, check_unchanged, measure_all
from audit.planning import Plan
from audit.progress import Progress
from audit.quoting import counted, listed
from audit.records import Json, Remark
from audit.report import files
from audit.report.fix_data import FixTally, fix_manifest
from audit.settings import FixSettings
from audit.tasks.assembling import AssemblyTask, assemble_file
from audit.tasks.change_log import write_change_log
from audit.tasks.job import Job
from audit.tasks.output import output_file
from audit.tasks.repairing import RepairTask, count_errors, repair_piece, schema_from_text


class _Refusal(AuditError):
    """Running again would end the same way, so no work is worth saving."""


@dataclass
class _FileResult:
    pieces: list[tuple[str, int, int]] = field(default_factory=list)
    schemas: list[pa.Schema] = field(default_factory=list)
    retyped: bool = False


def run_fix(
    plan: Plan, settings: FixSettings, output: str, out: str | None, overwrite: bool, dry_run: bool, progress: Progress
) -> Json:
    _check_settings(plan, settings)
    if settings.emit == "ids" and any(layout.shape != "prompt" for _, layout in plan.files):
        job = plan.job
        plan = replace(
            plan, job=Job(replace(job.bounds, writes_labels=True), job.tokenizer, job.chat_templates, job.add_eos)
        )
    folder = OutputFolder(output, overwrite)
    folder.check_apart_from(plan)
    if dry_run and not plan.settings.ray:
        with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
            return _run(
                plan, settings, OutputFolder(storage.join(scratch, "output"), False), output, out, True, progress
            )
    if not dry_run:
        folder.check()
    return _run(plan, settings, folder, output, out, dry_run, progress)


def _run(
    plan: Plan,
    settings: FixSettings,
    folder: OutputFolder,
    output: str,
    out: str | None,
    dry_run: bool,
    progress: Progress,
) -> Json:
    saved = (folder.measures, *([ReportFolder(out).measures] if out else []))
    with folder.held():
        folder.recover()
        try:
            with executor_for(plan) as executor:
                measurement = measure_all(plan, executor, saved, progress)
                _refuse_faults(measurement.setup.faults)
                tally, results = _repair(plan, settings, measurement, folder, executor, progress)
                _refuse_empty(tally, settings)
                names = None if dry_run else _assemble(plan, settings, results, folder, executor, progress)
        except _Refusal:
            folder.discard()
            raise
        manifest = fix_manifest(plan, settings, measurement.setup, tally, output, dry_run)
        manifest["run"] = {
            "pieces": len(plan.works),
            "reused_measurements": measurement.reused,
            "reused_repairs": tally.reused,
        }
        if names is None:
            folder.discard()
            return manifest
        manifest["emptied_files"] = [name for name, own in names.items() if own is None]
        manifest["files"] = sorted(name for name in folder.staged() if not name.startswith(".audit/"))
        if missing := set(filter(None, names.values())) - set(manifest["files"]):
            raise AuditError(
                f"{listed(missing)} did not reach {output}. Put --output on storage that every node shares."
            )
        files.write_fix_report(manifest, folder.stage, MANIFEST)
        check_unchanged(plan)
        folder.publish()
    return manifest


def _check_settings(plan: Plan, settings: FixSettings) -> None:
    limit = plan.job.bounds.max_length
    _refuse_faults(plan.source.faults)
    if settings.overlap and settings.strategy != "chunk":
        raise AuditError("--overlap applies only to --strategy chunk. Leave it out.")
    if limit is None and settings.strategy != "drop":
        raise AuditError("The model declares no length limit, so there is nothing to cut to. Pass --max-length.")
    if limit is not None and settings.overlap:
        tokenizer = plan.job.measurer(plan.files[0][1]).engine
        room = limit - (sum(map(len, tokenizer.frame)) if tokenizer else 0) - plan.job.add_eos
        if settings.overlap >= room:
            raise AuditError(f"--overlap {settings.overlap:,} leaves no room in a chunk of {room:,} tokens. Lower it.")
    if settings.emit == "ids" and any(layout.shape in ("preference", "kto") for _, layout in plan.files):
        raise AuditError("--emit ids writes one sequence a row, and preference trainers need the text. Leave it out.")
    names = Counter(output_file(file, settings).name for file, _ in plan.files)
    if clashes := [name for name, count in names.items() if count > 1]:
        raise AuditError(f"Several files would be converted to {clashes[0]}. Rename one, or leave out --format.")


def _refuse_faults(faults: list[Remark]) -> None:
    if faults:
        causes = " ".join(f"{fault.file} {fault.reason}" for fault in faults[:3])
        raise _Refusal(f"{causes} Nothing was written, since rows would be lost. --exclude leaves a file out.")


def _repair(
    plan: Plan,
    settings: FixSettings,
    measurement: Measurement,
    folder: OutputFolder,
    executor: Executor,
    progress: Progress,
) -> tuple[FixTally, dict[str, _FileResult]]:
    pieces = measurement.pieces
    converted = {file.name for file, _ in plan.files if settings.emit == "ids" or output_file(file, settings) != file}
    unindexed = {
        file.name for file, _ in plan.files if not all(map(storage.exists, FORMATS[file.format].indexes(file.path)))
    }
    counts = zip(pieces, executor.map(count_errors, pieces), strict=True)
    rewritten = converted | unindexed | {piece.work.piece.file.name for piece, errors in counts if errors}
    identity = repr((settings, plan.job.bounds))
    tasks = []
    for placed in pieces:
        name = placed.work.piece.file.name
        key = hashlib.sha256(ascii((identity, name, placed.work.key, placed.first_row)).encode()).hexdigest()[:32]
        tasks.append(
            RepairTask(placed, settings, storage.join(folder.repairs, key), name in converted, name in rewritten)
        )

    tally, results = FixTally(), defaultdict[str, _FileResult](_FileResult)
    progress.begin("Repairing", plan.size)
    done = 0
    for task, repaired in zip(tasks, executor.map(repair_piece, tasks), strict=True):
        piece = task.placed.work.piece
        tally.add(piece.file, repaired)
        progress.reach(done := done + piece.weight, tally.counts["rows"])
        result = results[piece.file.name]
        if task.rewrites:
            result.pieces.append((task.base, repaired.counts["output_rows"], repaired.counts.get("dropped", 0)))
            result.schemas += [schema_from_text(repaired.schema)] if repaired.schema else []
            result.retyped |= repaired.retyped
    return tally, results


def _refuse_empty(tally: FixTally, settings: FixSettings) -> None:
    for split, counts in tally.splits.items():
        if not counts["output_rows"]:
            what = f"the split {split}" if tally.counts["output_rows"] else "the dataset"
            causes = "; ".join(
                f"{counted(rows, 'row')}: {why}" for why, rows in tally.split_reasons[split].most_common(3)
            )
            advice = "Use truncate or chunk, or raise the limit" if "too-long" in causes else "Mend that cause"
            raise _Refusal(f"No row of {what} would be left ({causes}). Nothing was written. {advice}.")


def _assemble(
    plan: Plan,
    settings: FixSettings,
    results: dict[str, _FileResult],
    folder: OutputFolder,
    executor: Executor,
    progress: Progress,
) -> dict[str, str | None]:
    """Returns each input file's name in the output, or None where no row of it is left."""
    shared = _shared_schemas(results)
    tasks = []
    for number, (file, _) in enumerate(plan.files):
        result, output = results.get(file.name), output_file(file, settings)
        if result is not None or (output == file and settings.emit == "rows"):
            result = result or _FileResult()
            tasks.append(
                AssemblyTask(number, file, output, folder.stage, result.pieces, shared.get(file.name), result.retyped)
            )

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
    if not any(task.pieces for task in tasks):
        write_change_log("", [], storage.join(folder.stage, ".audit", "changes", "part-000000.parquet"))

    identity = ascii((settings, plan.job.bounds, [work.key for work in plan.works]))
    outcome = side_files.Outcome(names, schemas, hashlib.sha256(identity.encode()).hexdigest())
    unchanged = not any(task.pieces for task in tasks) and not plan.settings.exclude
    unpacked = settings.format not in (None, "arrow")
    if unpacked and "dataset_dict.json" in plan.source.side_files and "README.md" not in plan.source.side_files:
        splits: defaultdict[str, list[str]] = defaultdict(list)
        for file, _ in plan.files:
            splits[file.split] += filter(None, [names[file.name]])
        storage.write_bytes(storage.join(folder.stage, "README.md"), side_files.card_for(splits))
    for name in plan.source.side_files:
        source, target = storage.join(plan.source.root, name), storage.join(folder.stage, name)
        if storage.basename(name) in side_files.SAVED_TO_DISK and unpacked:
            continue  # Beside another format, a loader would refuse the folder or take these for data.
        if storage.basename(name) in side_files.DESCRIPTIONS and not unchanged:
            storage.write_bytes(target, side_files.updated(name, storage.read_bytes(source), outcome))
        elif name not in written:
            storage.copy(source, target)
    return names


def _shared_schemas(results: dict[str, _FileResult]) -> dict[str, pa.Schema]:
    """For rows that go from JSON to Arrow. Files with the same columns get the same types, so they load together."""
    own = {name: conversion.merge_schemas(result.schemas, name) for name, result in results.items() if result.schemas}
    alike: defaultdict[frozenset[str], list[str]] = defaultdict(list)
    for name, schema in own.items():
        alike[frozenset(schema.names)].append(name)
    for names in alike.values():
        own |= dict.fromkeys(names, conversion.merge_schemas([own[name] for name in names], listed(names, 3)))
    return own

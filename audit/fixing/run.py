"""A fix: measure, repair the pieces, assemble the files, and publish the output."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections import defaultdict

from audit.core import storage
from audit.core.errors import AuditError, Refusal
from audit.core.progress import Progress
from audit.core.quoting import listed
from audit.core.settings import FixSettings
from audit.fixing.assembly import FileResult, assemble
from audit.fixing.losses import refuse_heavy_loss
from audit.fixing.manifest import FixTally, fix_manifest
from audit.fixing.media import carry, media_to_carry
from audit.fixing.output import output_file
from audit.fixing.refusals import check_settings, refuse_empty, refuse_faults
from audit.fixing.repair import RepairTask, count_errors, repair_piece, schema_from_text
from audit.fixing.siblings import InStep, siblings_in_step
from audit.formats.registry import indexes_of
from audit.pipeline.copies import with_matches
from audit.pipeline.executors import PieceExecutor, executor_for
from audit.pipeline.input_watch import InputWatch
from audit.pipeline.located import LocatedPiece
from audit.pipeline.measure_all import MeasuredDataset, measure_all
from audit.pipeline.parts import adopt
from audit.plan.configured import rescan_command, write_config
from audit.plan.plan import Plan
from audit.report import files
from audit.report.schema.fix import Manifest
from audit.rules.base import DATASET_RULES
from audit.runtime.output_folder import MANIFEST, OutputFolder
from audit.runtime.report_folder import ReportFolder

_MOST_SIBLING_NOTES = 3


def run_fix(plan: Plan, output: str, out: str | None, overwrite: bool, dry_run: bool, progress: Progress) -> Manifest:
    settings = plan.repair
    check_settings(plan, settings)
    folder = OutputFolder(output, overwrite)
    configured = (path for dataset in plan.reading.datasets for path in dataset.paths if os.path.isdir(path))
    folder.check_apart_from([*plan.paths, *configured], plan.source)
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
) -> Manifest:
    watch = InputWatch(plan, side_files=True)
    with folder.held(), watch.explaining_failures():
        folder.recover()
        try:
            with executor_for(plan) as executor:
                if out:
                    _adopt_measurements(plan, ReportFolder(out), folder, executor)
                dataset = measure_all(plan, executor, (folder.measures,), progress)
                refuse_faults(dataset.setup.faults)
                tally, results = _repair(plan, settings, dataset, folder, executor, progress)
                refuse_empty(plan, settings, tally)
                refuse_heavy_loss(tally, plan.context.bounds, settings)
                siblings = _siblings(plan, settings, dataset, results)
                for sibling in siblings if not dry_run else ():
                    sibling.write(folder.stage)
                media = media_to_carry(dataset.pieces, plan.source.root, output)
                names = None if dry_run else assemble(plan, settings, results, folder, executor, progress)
                carry({} if dry_run else media, folder.stage)
        except Refusal:
            folder.discard()
            raise
        manifest = fix_manifest(plan, settings, dataset.setup, tally, output, dry_run)
        manifest["notes"] += [sibling.note for sibling in siblings[:_MOST_SIBLING_NOTES]]
        manifest["run"] = {
            "pieces": len(plan.pieces),
            "reused_measurements": dataset.reused,
            "reused_repairs": tally.reused,
        }
        if names is None:
            watch.check()
            folder.discard()
            return manifest
        if config := write_config(plan.reading, names, settings.emit == "ids", folder.stage, output):
            manifest["config"], manifest["next_command"] = config, rescan_command(config, plan.settings)
            manifest["notes"].append(f"Train with {storage.relative_to_here(config)}, which names the repaired data.")
        manifest["emptied_files"] = [name for name in names if not tally.file_rows[name]]
        manifest["files"] = sorted(name for name in folder.staged() if not name.startswith(".audit/"))
        if missing := set(filter(None, names.values())) - set(manifest["files"]):
            raise AuditError(
                f"{listed(missing)} did not reach {output}. Put --output on storage that every node shares."
            )
        files.write_fix_report(manifest, folder.stage, MANIFEST)
        watch.check()
        folder.publish()
    return manifest


def _adopt_measurements(plan: Plan, report: ReportFolder, folder: OutputFolder, executor: PieceExecutor) -> None:
    """A fix does not lock the report folder, so another scan may replace what is saved there."""
    keys = (planned.key for planned in plan.pieces)
    list(
        executor.map(adopt, ((storage.join(report.measures, key), storage.join(folder.measures, key)) for key in keys))
    )


def _siblings(
    plan: Plan, settings: FixSettings, dataset: MeasuredDataset, results: dict[str, FileResult]
) -> list[InStep]:
    rows = {piece.planned.piece.file.name: piece.first_row + piece.rows for piece in dataset.pieces}
    changed = {name: [base for base, _, _ in result.pieces] for name, result in results.items() if result.pieces}
    return siblings_in_step(plan.source, rows, changed, settings.copy_column)


def _files_to_mend(plan: Plan, pieces: list[LocatedPiece], executor: PieceExecutor) -> set[str]:
    """The others are copied as they are."""
    unindexed = {file.name for file, _ in plan.files if not all(map(storage.exists, indexes_of(file)))}
    counts = zip(pieces, executor.map(count_errors, pieces), strict=True)
    return unindexed | {
        own.planned.piece.file.name for own, errors in counts if errors or own.planned.layout.labelling.renamed
    }


def _repair(
    plan: Plan,
    settings: FixSettings,
    dataset: MeasuredDataset,
    folder: OutputFolder,
    executor: PieceExecutor,
    progress: Progress,
) -> tuple[FixTally, dict[str, FileResult]]:
    pieces, identity = dataset.pieces, repr((settings, plan.context.bounds))
    if any(rule.name in settings.drop_rule for rule in DATASET_RULES):
        with with_matches(pieces) as found:
            pieces = list(found)
        # What is set aside in one piece now depends on every other.
        identity = hashlib.sha256(ascii((identity, [planned.key for planned in plan.pieces])).encode()).hexdigest()
    converted = {file.name for file, _ in plan.files if settings.emit == "ids" or output_file(file, settings) != file}
    rewritten = converted | _files_to_mend(plan, pieces, executor)
    tasks = []
    for located in pieces:
        name = located.planned.piece.file.name
        key = hashlib.sha256(ascii((identity, name, located.planned.key, located.first_row)).encode()).hexdigest()[:32]
        tasks.append(
            RepairTask(located, settings, storage.join(folder.repairs, key), name in converted, name in rewritten)
        )

    tally, results = FixTally(), defaultdict[str, FileResult](FileResult)
    progress.begin("Repairing", plan.size)
    done = 0
    repairs = executor.map_in_runs(repair_piece, tasks, lambda task: task.located.read_from_the_top)
    for task, repaired in zip(tasks, repairs, strict=True):
        piece = task.located.planned.piece
        tally.add(piece.file, repaired)
        progress.reach(done := done + piece.weight, tally.counts["rows"])
        result = results[piece.file.name]
        if task.rewrites:
            result.pieces.append((task.base, repaired.counts["output_rows"], repaired.counts.get("dropped", 0)))
            result.schemas += [schema_from_text(repaired.schema)] if repaired.schema else []
            result.retyped |= repaired.retyped
    return tally, results

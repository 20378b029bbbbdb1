"""A fix: measure, repair the pieces, assemble the files, and publish the output."""

import os
import tempfile

from audit.core import storage
from audit.core.errors import AuditError, Refusal
from audit.core.progress import Progress
from audit.core.quoting import listed
from audit.core.secrets import how_to_supply
from audit.fixing.assemble import assemble
from audit.fixing.manifest import fix_manifest
from audit.fixing.other_files import carry_media, media_to_carry
from audit.fixing.refusals import check_settings, refuse_faults, refuse_losses
from audit.fixing.repair import repair_all
from audit.fixing.siblings import siblings_in_step
from audit.pipeline.executors import executor_for
from audit.pipeline.input_watch import InputWatch
from audit.pipeline.measure_all import measure_all
from audit.pipeline.parts import adopt
from audit.pipeline.provenance import privacy
from audit.plan.destination import check_apart
from audit.plan.plan import Plan
from audit.plan.rewritten import rescan_command, write_config
from audit.report import files
from audit.report.schema.fix import Manifest
from audit.runtime.output_folder import MANIFEST, OutputFolder
from audit.runtime.report_folder import ReportFolder

_MOST_SIBLING_NOTES = 3


def run_fix(plan: Plan, output: str, out: str | None, overwrite: bool, dry_run: bool, progress: Progress) -> Manifest:
    check_settings(plan)
    folder = OutputFolder(output, overwrite)
    configured = (path for dataset in plan.reading.datasets for path in dataset.paths if os.path.isdir(path))
    check_apart(folder.destination, [*plan.paths, *configured], plan.source)
    if dry_run and not plan.settings.ray:
        with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
            return _run(plan, OutputFolder(storage.join(scratch, "output"), False), output, out, True, progress)
    if not dry_run:
        folder.check()
    return _run(plan, folder, output, out, dry_run, progress)


def _run(plan: Plan, folder: OutputFolder, output: str, out: str | None, dry_run: bool, progress: Progress) -> Manifest:
    watch = InputWatch(plan, side_files=True)
    with folder.held(), watch.explaining_failures():
        folder.recover()
        try:
            with executor_for(plan) as executor:
                if out:  # A fix does not lock the report folder, so another scan may replace what is saved there.
                    scanned, keys = ReportFolder(out).measures, (own.key for own in plan.pieces)
                    tasks = ((storage.join(scanned, key), storage.join(folder.measures, key)) for key in keys)
                    list(executor.map(adopt, tasks))
                dataset = measure_all(plan, executor, (folder.measures,), progress)
                refuse_faults(dataset.setup.faults)
                tally, repaired = repair_all(plan, dataset.pieces, folder.repairs, executor, progress)
                refuse_losses(plan, tally, repaired)
                siblings = siblings_in_step(plan.source, repaired, plan.repair.copy_column)
                media = media_to_carry(dataset.pieces, plan.source.root, output)
                if not dry_run:
                    for sibling in siblings:
                        sibling.write(folder.stage)
                    names = assemble(plan, repaired, folder.stage, executor, progress)
                    carry_media(media, folder.stage)
        except Refusal:
            folder.discard()
            raise
        manifest = fix_manifest(plan, dataset.setup, tally, repaired, output, dry_run)
        manifest["notes"] += [sibling.note for sibling in siblings[:_MOST_SIBLING_NOTES]]
        manifest["run"] = {
            "pieces": len(plan.pieces),
            "reused_measurements": dataset.reused,
            "reused_repairs": tally.counts["reused_pieces"],
        }
        if dry_run:
            watch.check()
            folder.discard()
            return privacy(plan).public(manifest)
        if config := write_config(plan.reading, names, plan.repair.emit == "ids", folder.stage, output):
            manifest["config"], manifest["next_command"] = config, rescan_command(config, plan.settings)
            manifest["notes"].append(f"Train with {storage.relative_to_here(config)}, which names the repaired data.")
            manifest["notes"] += how_to_supply(plan.reading.values)
        manifest["emptied_files"] = [file.source.name for file in repaired if not file.counts["output_rows"]]
        manifest["files"] = sorted(name for name in folder.staged() if not name.startswith(".audit/"))
        if missing := set(filter(None, names.values())) - set(manifest["files"]):
            raise AuditError(
                f"{listed(missing)} did not reach {output}. Put --output on storage that every node shares."
            )
        manifest = privacy(plan).public(manifest)
        files.write_fix_report(manifest, folder.stage, MANIFEST)
        watch.check()
        folder.publish()
    return manifest

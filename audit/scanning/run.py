"""A scan: measure, judge, quote, and publish the report."""

from importlib import import_module

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.own_folders import STEP_TABLE
from audit.core.progress import Progress
from audit.pipeline.executors import executor_for
from audit.pipeline.input_watch import InputWatch
from audit.pipeline.measure_all import measure_all
from audit.pipeline.provenance import privacy
from audit.plan.inputs import note_inputs
from audit.plan.plan import Plan
from audit.report import files, html
from audit.report.results import ScanResult
from audit.runtime.report_folder import MARKER, ReportFolder
from audit.scanning.budget import budget
from audit.scanning.scan_report import scan_report
from audit.scanning.second_look import Seen, look_again
from audit.scanning.tally import Tally


def prepare_for_later() -> None:
    """For a caller that would otherwise be waiting. Forked workers then need not each import Arrow's functions."""
    html.prepare_scan_page()
    import_module("pyarrow.compute")


def run_scan(plan: Plan, out: str, progress: Progress, scratch: object = None) -> ScanResult:
    folder = ReportFolder(out)
    if any(storage.contains(path, out) and storage.contains(out, path) for path in plan.named_paths):
        raise AuditError(f"--out {out} is the dataset itself, where a loader would take the report for data.")
    folder.check()
    if plan.context.compiling and not plan.context.compiling.done():
        prepare_for_later()
    plan.compile()  # A fault of the tokenizer or the template should leave no folder behind.
    note_inputs(plan)
    watch = InputWatch(plan, side_files=False)
    with folder.held(), watch.explaining_failures():
        with executor_for(plan) as executor:
            dataset = measure_all(plan, executor, (folder.measures,), progress)
            tally = Tally(dataset.pieces, plan.context.bounds)
            tally.judge(executor, storage.join(folder.stage, "examples"))
            looking = look_again(dataset.pieces, tally, plan.settings.excerpts, executor)
            cost = budget(plan, dataset, tally, folder.stage)  # Worked out here, while the workers are busy.
            html.prepare_scan_page()
            seen = Seen.joined(looking)
            workers = executor.count_workers()
        if len(set(folder.staged()) - {STEP_TABLE}) != tally.parts:
            raise AuditError(f"The workers' results are not in {out}. Put --out on storage that every node shares.")
        report = privacy(plan).public(scan_report(plan, dataset, tally, seen, cost, out, workers))
        files.write_scan_report(report, folder.stage, MARKER)
        watch.check()
        # Saved measurements hold class names and the words of errors.
        folder.publish({planned.key for planned in plan.pieces if plan.settings.excerpts})
        return ScanResult(report, out, scratch)  # It reads the folder, so no other scan may have it yet.

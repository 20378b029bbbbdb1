"""A scan: measure, judge, quote, and publish the report."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.progress import Progress
from audit.pipeline.copies import with_matches
from audit.pipeline.executors import PieceExecutor, executor_for
from audit.pipeline.input_watch import InputWatch
from audit.pipeline.located import LocatedPiece, as_saved
from audit.pipeline.measure_all import measure_all
from audit.plan.plan import Plan
from audit.report import files, html
from audit.report.results import ScanResult
from audit.runtime.report_folder import MARKER, ReportFolder
from audit.scanning.judge_parts import judge_part, judged_together
from audit.scanning.sampling import Samples, sample_runs, second_looks
from audit.scanning.second_look import look_again
from audit.scanning.summary.budget import budget, costed_pieces
from audit.scanning.summary.scan_report import listed_offenders, scan_report
from audit.scanning.summary.tally import Tally

_QUICK_COMPILE_SECONDS = 0.01  # One that is nearly done should not have to wait for a template.


def run_scan(plan: Plan, out: str, progress: Progress, scratch: object = None) -> ScanResult:
    folder = ReportFolder(out)
    if any(storage.contains(path, out) and storage.contains(out, path) for path in plan.paths):
        raise AuditError(f"--out {out} is the dataset itself, where a loader would take the report for data.")
    folder.check()
    with ThreadPoolExecutor(1) as pool:
        # Compiling the tokenizer releases the GIL, so the page's templates are compiled meanwhile, for free.
        compiled = pool.submit(plan.compile)
        wait([compiled], _QUICK_COMPILE_SECONDS)
        html.load_templates(until=compiled.done)
        compiled.result()
    watch = InputWatch(plan, side_files=False)
    with folder.held(), watch.explaining_failures():
        with executor_for(plan) as executor, ThreadPoolExecutor(1) as pool:
            pool.submit(html.load_templates)  # The rest, now that the workers have been forked and can start.
            dataset = measure_all(plan, executor, (folder.measures,), progress)
            with with_matches(dataset.pieces) as found:
                tables = storage.join(folder.stage, "examples")
                tally = judge_all(dataset.pieces, found, executor, tables, plan.context.bounds.max_length)
            runs = sample_runs(as_saved(costed_pieces(dataset, tally)), executor)
            offenders = listed_offenders(tally)
            requests = second_looks(dataset.pieces, tally, offenders, plan.settings.excerpts)
            seen = executor.map_in_runs(look_again, [*requests.values()], lambda own: own.located.read_from_the_top)
            cost = budget(dataset, tally, plan, runs())  # Worked out here, while the workers are busy with those.
            samples = Samples.of(dict(zip(requests, seen, strict=True)))
            workers = executor.count_workers()
        if len(folder.staged()) != tally.parts:
            raise AuditError(f"The workers' results are not in {out}. Put --out on storage that every node shares.")
        run = {"pieces": len(plan.pieces), "reused_pieces": dataset.reused, "workers": workers}
        report = scan_report(plan, dataset, tally, offenders, samples, out, run, cost)
        files.write_scan_report(report, folder.stage, MARKER)
        watch.check()
        folder.publish({planned.key for planned in plan.pieces})
        return ScanResult(report, out, scratch)  # It reads the folder, so no other scan may have it yet.


def judge_all(
    pieces: list[LocatedPiece], found: Iterator[LocatedPiece], executor: PieceExecutor, folder: str, limit: int | None
) -> Tally:
    tally = Tally(pieces, limit)
    tasks = (
        (
            own,
            storage.join(folder, f"part-{own[0][0]:06}.parquet"),
            tally.listed_enough(own[0][1].planned.piece.file.split),
        )
        for own in judged_together(found)
    )
    tally.add_all(executor.map(judge_part, tasks))
    return tally

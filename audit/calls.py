"""The steps from a caller's arguments to a run, which the command line and the Python functions share."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError, explained_failures
from audit.core.progress import Progress
from audit.core.records import Json
from audit.core.settings import FixSettings, PathLike, resolve
from audit.formats.discovery.finding import data_path
from audit.formats.tables import in_memory
from audit.model.files import locate
from audit.model.limits import ModelLimits, read_facts
from audit.plan.chosen_model import ChosenModel
from audit.plan.last_scan import report_folder, settings_for_fix
from audit.plan.plan import Plan, make_plan
from audit.plan.python_data import (
    STREAM_ROWS,
    FormattingFunction,
    store_formatted,
    store_streams,
    stream_doubts,
    streams_of,
)
from audit.report.results import FixResult, ScanResult
from audit.runtime.output_folder import default_output
from audit.scanning.run import run_scan


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _paths_of(dataset: Any) -> list[str] | None:
    """None for a dataset in memory."""
    items = dataset if isinstance(dataset, list | tuple) and dataset else [dataset]
    if not all(map(_is_path, items)):
        return None
    return list(dict.fromkeys(data_path(storage.absolute(item)) for item in items))


@contextmanager
def _as_paths(dataset: Any) -> Iterator[tuple[list[str], bool]]:
    """The dataset's paths, and whether it was in memory."""
    if paths := _paths_of(dataset):
        yield paths, False
        return
    with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
        yield [in_memory.save(dataset, os.path.join(scratch, "dataset"))], True


def _split_off_tokenizer(given: Mapping[str, Any]) -> tuple[Json, Any]:
    tokenizer = given.get("tokenizer")
    return (
        (dict(given), None) if tokenizer is None or _is_path(tokenizer) else ({**given, "tokenizer": None}, tokenizer)
    )


def scan_with(
    dataset: Any,
    out: PathLike | None,
    given: Mapping[str, Any],
    progress: Progress,
    model: ChosenModel | None = None,
    formatting: FormattingFunction | None = None,
    stream_rows: int = STREAM_ROWS,
) -> ScanResult:
    if misplaced := given.keys() & vars(FixSettings()).keys():
        raise AuditError(f"{min(misplaced)} is an option of fix, not of scan.")
    options, tokenizer = _split_off_tokenizer(given)
    with explained_failures(), ExitStack() as stack:
        settings, _ = resolve(options)
        doubts: dict[str, str] = {}
        if streams := streams_of(dataset):
            dataset = _scratch_folder(stack)
            doubts = stream_doubts(store_streams(streams, stream_rows, dataset), stream_rows)
        paths, was_in_memory = stack.enter_context(_as_paths(dataset))
        if formatting:
            store_formatted(paths, settings, formatting, texts := _scratch_folder(stack))
            paths, settings = [texts], replace(settings, column=(), template=None, field=None, encoding=None)
        plan = make_plan(paths, settings, tokenizer, model=model)
        plan = replace(plan, doubts=plan.doubts | doubts)
        if was_in_memory:
            plan.source.skipped.clear()  # These are only the files that saving it made.
        return _scan(plan, out, progress, bool(was_in_memory or streams or formatting) or tokenizer is not None)


def scan_live_trainer(trainer: Any, out: PathLike | None, given: Mapping[str, Any], stream_rows: int) -> ScanResult:
    from audit.plan.live_trainer import plan_for_trainer

    with explained_failures(), ExitStack() as stack:
        return _scan(plan_for_trainer(trainer, given, stream_rows, _scratch_folder(stack)), out, Progress(), True)


def _scratch_folder(stack: ExitStack) -> str:
    return stack.enter_context(tempfile.TemporaryDirectory(prefix="audit-"))


def _scan(plan: Plan, out: PathLike | None, progress: Progress, from_objects: bool) -> ScanResult:
    out = report_folder(out)
    scratch = tempfile.TemporaryDirectory(prefix="audit-") if out is None else None
    folder = scratch.name if scratch else storage.absolute(out or ".")
    # No command can name an object in memory, or a report that will be gone.
    return run_scan(replace(plan, in_memory=from_objects or scratch is not None), folder, progress, scratch)


def fix_with(
    dataset: Any,
    output: PathLike | None,
    out: PathLike | None,
    given: Mapping[str, Any],
    overwrite: bool,
    dry_run: bool,
    progress: Progress,
) -> FixResult:
    from audit.fixing.run import run_fix

    options, tokenizer = _split_off_tokenizer(given)
    with explained_failures():
        out = report_folder(out)
        paths = _paths_of(dataset)
        if dataset is None or (paths and tokenizer is None):
            dataset, settings, repair = settings_for_fix(paths, options, out)
        else:  # No scan on disk can stand for an object in memory.
            settings, repair = resolve(options)
        if repair.strategy is None:
            raise AuditError("Choose what happens to long rows: --strategy truncate, chunk or drop.")
        with _as_paths(dataset) as (paths, was_in_memory):
            if was_in_memory and output is None and not dry_run:
                raise AuditError("A dataset in memory has no folder to write beside. Pass output=.")
            plan = make_plan(paths, settings, tokenizer, repair=repair)
            destination = default_output(plan.paths, plan.source) if output is None else storage.absolute(output)
            plan = replace(plan, in_memory=was_in_memory or tokenizer is not None)
            return FixResult(
                run_fix(plan, destination, storage.absolute(out) if out else None, overwrite, dry_run, progress)
            )


def limits_of(name_or_dir: PathLike, revision: str | None, subfolder: str | None) -> ModelLimits:
    with explained_failures():
        files = locate(os.fspath(name_or_dir), tokenizer=False, revision=revision, subfolder=subfolder)
        if not files.path("config.json"):
            raise AuditError(f"{files.name} has no config.json. Name the model's own folder or hub name.")
        return read_facts(files).limits

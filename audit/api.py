"""The public functions, and the steps that the command line shares with them."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from audit.core import storage
from audit.core.errors import AuditError, explained_failures
from audit.core.progress import Progress
from audit.core.records import Json
from audit.core.settings import DEFAULT_OUT, FixSettings, is_same_model, resolve
from audit.formats import in_memory
from audit.formats.discovery import base_folder, data_path, is_pattern
from audit.model.files import locate
from audit.model.limits import ModelLimits, read_facts
from audit.report.files import read_report
from audit.run.chosen_model import ChosenModel
from audit.run.plan import make_plan
from audit.run.results import FixResult, ScanResult
from audit.run.scan import run_scan
from audit.runtime.output_folder import default_output

PathLike: TypeAlias = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The options that `scan` and `fix` share. Each has the meaning of the flag of the same name."""

    model: PathLike | None
    tokenizer: Any
    python: PathLike | None
    trust_remote_code: bool
    max_length: int | None
    max_target_length: int | None
    reserve: int
    max_new_tokens: int
    vocab_size: int | None
    num_labels: int | None
    packed: bool
    trainer: str | None
    shape: str | None
    column: str | Sequence[str] | Mapping[str, str]
    columns: Mapping[str, str]
    template: str | None
    chat_template: PathLike | None
    add_eos: bool
    sample_by: Literal["line", "paragraph", "file"]
    field: str | None
    encoding: str | None
    delimiter: str | None
    dtype: str | None
    eos_id: int | None
    exclude: str | Sequence[str]
    workers: int | None
    ray: str | None
    excerpts: bool


def scan(dataset: Any, *, out: PathLike | None = DEFAULT_OUT, **options: Unpack[Options]) -> ScanResult:
    """Measures every example of `dataset` against the model's limits.

    `dataset` is a path, glob or URL, a list of them, a `datasets.Dataset` or `DatasetDict`, or an Arrow or
    Polars table. The report is written to `out`; with None, to a folder that lasts as long as the result.
    """
    return scan_with(dataset, out, options, Progress())


def fix(
    dataset: Any = None,
    *,
    strategy: Literal["truncate", "chunk", "drop"] | None = None,
    output: PathLike | None = None,
    out: PathLike | None = DEFAULT_OUT,
    side: Literal["right", "left"] | None = None,
    overlap: int | None = None,
    cut_answers: bool | None = None,
    emit: Literal["rows", "ids"] | None = None,
    format: Literal["parquet", "arrow", "jsonl"] | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> FixResult:
    """Writes a copy of `dataset` in which every example fits.

    `out` names an earlier scan's folder, whose measurements are reused. Without `dataset`, that scan's dataset
    and settings are used too.
    """
    own = {"strategy": strategy, "side": side, "overlap": overlap, "cut_answers": cut_answers, "emit": emit}
    given = {**own, "format": format, **options}
    inherited = last_scan(out or DEFAULT_OUT, required=True) if dataset is None else None
    return fix_with(dataset, output, out, given, inherited, overwrite, dry_run, Progress())


def model_limits(name_or_dir: PathLike) -> ModelLimits:
    """The limits of a hub model or a folder, from its config.json alone."""
    with explained_failures():
        files = locate(os.fspath(name_or_dir), tokenizer=False)
        if not files.path("config.json"):
            raise AuditError(f"{files.name} has no config.json. Name the model's own folder or hub name.")
        return read_facts(files).limits


def last_scan(out: PathLike, required: bool) -> Json | None:
    report = read_report(storage.absolute(out))
    if report and report["dataset"]:
        return report
    if required:
        raise AuditError(
            f"There is no scan of files in {os.fspath(out)}. Run `audit scan DATASET`, or name the dataset."
        )
    return None


def scan_to_follow(out: PathLike, dataset: Sequence[str], model: str | None) -> Json | None:
    """The last scan, unless the command names other data or another model."""
    last = last_scan(out, required=not dataset)
    if not last or not dataset:
        return last
    scanned = [base_folder(path) if is_pattern(path) else path for path in last["dataset"]]
    same_data = all(
        any(storage.contains(own, data_path(storage.absolute(path))) for own in scanned) for path in dataset
    )
    return last if same_data and is_same_model(last, model) else None


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


@contextmanager
def _as_paths(dataset: Any) -> Iterator[tuple[list[str], bool]]:
    """The dataset's paths, and whether it was in memory."""
    items = dataset if isinstance(dataset, list | tuple) and dataset else [dataset]
    if all(map(_is_path, items)):
        yield list(dict.fromkeys(data_path(storage.absolute(item)) for item in items)), False
        return
    with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
        yield [in_memory.save(dataset, os.path.join(scratch, "dataset"))], True


def _split_off_tokenizer(given: Mapping[str, Any]) -> tuple[Json, Any]:
    tokenizer = given.get("tokenizer")
    return (
        (dict(given), None) if tokenizer is None or _is_path(tokenizer) else ({**given, "tokenizer": None}, tokenizer)
    )


def scan_with(
    dataset: Any, out: PathLike | None, given: Mapping[str, Any], progress: Progress, model: ChosenModel | None = None
) -> ScanResult:
    if misplaced := given.keys() & vars(FixSettings()).keys():
        raise AuditError(f"{min(misplaced)} is an option of fix, not of scan.")
    options, tokenizer = _split_off_tokenizer(given)
    with explained_failures():
        settings, _ = resolve(options)
        scratch = tempfile.TemporaryDirectory(prefix="audit-") if out is None else None
        folder = scratch.name if scratch else storage.absolute(out or ".")
        with _as_paths(dataset) as (paths, was_in_memory):
            plan = make_plan(paths, settings, tokenizer, model=model)
            if was_in_memory:
                plan.source.skipped.clear()  # These are only the files that saving it made.
            # No command can name an object in memory, or a report that will be gone.
            plan = replace(plan, in_memory=was_in_memory or tokenizer is not None or scratch is not None)
            report = run_scan(plan, folder, progress)
        return ScanResult(report, folder, scratch)


def fix_with(
    dataset: Any,
    output: PathLike | None,
    out: PathLike | None,
    given: Mapping[str, Any],
    inherited: Json | None,
    overwrite: bool,
    dry_run: bool,
    progress: Progress,
) -> FixResult:
    from audit.run.fix import run_fix

    options, tokenizer = _split_off_tokenizer(given)
    with explained_failures():
        settings, repair = resolve(options, inherited)
        if repair.strategy is None:
            raise AuditError("Choose what happens to long rows: --strategy truncate, chunk or drop.")
        with _as_paths(inherited["dataset"] if inherited and dataset is None else dataset) as (paths, was_in_memory):
            if was_in_memory and output is None and not dry_run:
                raise AuditError("A dataset in memory has no folder to write beside. Pass output=.")
            plan = make_plan(paths, settings, tokenizer)
            destination = default_output(plan.paths, plan.source) if output is None else storage.absolute(output)
            plan = replace(plan, in_memory=was_in_memory or tokenizer is not None)
            return FixResult(
                run_fix(plan, repair, destination, storage.absolute(out) if out else None, overwrite, dry_run, progress)
            )

"""The public functions, and the steps from their arguments to a run, which the command line shares."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from audit.core import storage
from audit.core.errors import AuditError, explained_failures
from audit.core.progress import Progress
from audit.core.records import Json
from audit.core.secrets import restored
from audit.core.settings import FixSettings, PathLike, resolve
from audit.formats.discovery.finding import data_path
from audit.formats.tables import in_memory
from audit.launch.command import COMMAND_MARK, command_words
from audit.model.files import locate
from audit.model.limits import ModelLimits, read_facts
from audit.pipeline.executors import with_true_ids
from audit.plan.chosen_model import ChosenModel
from audit.plan.configured import settings_for
from audit.plan.destination import default_output, free_name
from audit.plan.last_scan import USUAL_OUT, report_folder, settings_for_fix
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
from audit.scanning.run import prepare_for_later, run_scan


class Options(TypedDict, total=False):
    """The options that `scan` and `fix` share. Each has the meaning of the flag of the same name."""

    model: PathLike | None
    revision: str | None
    subfolder: str | None
    tokenizer: Any
    python: PathLike | None
    trust_remote_code: bool
    max_length: int | None
    max_target_length: int | None
    reserve: int
    vocab_size: int | None
    num_labels: int | None
    batch_size: int | None
    packed: bool
    trainer: str | None
    shape: str | None
    column: str | Sequence[str] | Mapping[str, str]
    metadata: str | Sequence[str]
    template: str | None
    chat_template: PathLike | None
    language: str
    media_dir: PathLike
    add_eos: bool
    sample_by: Literal["line", "paragraph", "file"]
    field: str | None
    encoding: str | None
    delimiter: str | None
    dtype: str | None
    eos_id: int | None
    config: str | None
    split: str | Sequence[str]
    exclude: str | Sequence[str]
    workers: int | None
    ray: str | None
    excerpts: bool
    ignore: str | Sequence[str]


def scan(
    dataset: Any,
    *,
    out: PathLike | None = USUAL_OUT,
    formatting_func: FormattingFunction | None = None,
    stream_rows: int = STREAM_ROWS,
    **options: Unpack[Options],
) -> ScanResult:
    """Measures every example of `dataset` against the model's limits.

    `dataset` is a path, glob or URL, a list of them, a `datasets.Dataset` or `DatasetDict`, or an Arrow or
    Polars table. The report is written to `out`; with None, to a folder that lasts as long as the result.
    By default `out` is AUDIT_OUT, or the settings file's, or else audit-report.

    `formatting_func` turns one row into the text to measure. Of a stream, the first `stream_rows` are taken.
    """
    return scan_with(dataset, out, options, Progress(), formatting=formatting_func, stream_rows=stream_rows)


def scan_trainer(
    trainer: Any,
    *,
    out: PathLike | None = USUAL_OUT,
    stream_rows: int = STREAM_ROWS,
    ignore: str | Sequence[str] | None = None,
    excerpts: bool | None = None,
) -> ScanResult:
    """Checks the batches that a `transformers.Trainer` would feed its model, and leaves the trainer as it was.

    Its prepared datasets go through its own collator, on the CPU. Of a stream, the first `stream_rows` are taken.
    """
    from audit.plan.live_trainer import plan_for_trainer  # Other scans need not wait for this.

    with explained_failures(), ExitStack() as stack:
        plan = plan_for_trainer(trainer, {"ignore": ignore, "excerpts": excerpts}, stream_rows, _scratch_folder(stack))
        return _scan(plan, out, Progress())


def fix(
    dataset: Any = None,
    *,
    strategy: Literal["truncate", "chunk", "drop", "keep"] | None = None,
    output: PathLike | None = None,
    out: PathLike | None = USUAL_OUT,
    side: Literal["right", "left", "middle"] | None = None,
    overlap: int | None = None,
    split_turns: bool | None = None,
    cut_answers: bool | None = None,
    copy_column: str | Sequence[str] | None = None,
    drop_rule: str | Sequence[str] | None = None,
    remap_labels: str | Sequence[str] | None = None,
    allow_loss: bool | None = None,
    emit: Literal["rows", "ids"] | None = None,
    format: Literal["parquet", "arrow", "jsonl"] | None = None,
    free_name: bool | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> FixResult:
    """Writes a copy of `dataset` in which every example fits.

    `out` names an earlier scan's folder, whose measurements are reused. Without `dataset`, that scan's dataset
    and settings are used too. So are its settings for data that it covered, unless another model is named.
    What is taken is logged. With `out=None` and a dataset, nothing is.
    """
    given = {
        "strategy": strategy,
        "side": side,
        "overlap": overlap,
        "split_turns": split_turns,
        "cut_answers": cut_answers,
        "copy_column": copy_column,
        "drop_rule": drop_rule,
        "remap_labels": remap_labels,
        "allow_loss": allow_loss,
        "emit": emit,
        "format": format,
        "free_name": free_name,
        **options,
    }
    return fix_with(dataset, output, out, given, overwrite, dry_run, Progress())


def model_limits(name_or_dir: PathLike, *, revision: str | None = None, subfolder: str | None = None) -> ModelLimits:
    """The limits of a hub model or a folder, from its config.json alone."""
    with explained_failures():
        files = locate(os.fspath(name_or_dir), tokenizer=False, revision=revision, subfolder=subfolder)
        if not files.path("config.json"):
            raise AuditError(f"{files.name} has no config.json. Name the model's own folder or hub name.")
        return read_facts(files).limits


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _paths_of(dataset: Any) -> list[str] | None:
    """None for a dataset in memory."""
    items = dataset if isinstance(dataset, list | tuple) and dataset else [dataset]
    if not all(map(_is_path, items)):
        return None
    if COMMAND_MARK in items[1:] and items[0] != COMMAND_MARK:
        raise AuditError(f"Name either {items[0]} or a command after {COMMAND_MARK}, and not both.")
    if command_words(items) is not None:
        return [restored(os.fspath(word)) for word in items]
    return list(dict.fromkeys(data_path(storage.absolute(restored(os.fspath(item)))) for item in items))


def _saved(dataset: Any, stack: ExitStack) -> list[str]:
    return [in_memory.save(dataset, os.path.join(_scratch_folder(stack), "dataset"))]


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
        unread: dict[str, str] = {}
        if streams := streams_of(dataset):
            dataset = _scratch_folder(stack)
            unread = stream_doubts(store_streams(streams, stream_rows, dataset), stream_rows)
        named = _paths_of(dataset)
        paths = named or _saved(dataset, stack)
        settings, _ = settings_for(paths, options)
        if formatting:
            store_formatted(paths, settings, formatting, texts := _scratch_folder(stack))
            paths, settings = [texts], replace(settings, column=(), template=None, field=None, encoding=None)
        # No command can name an object in memory, or a report that will be gone.
        is_fleeting = bool(streams or formatting) or out is None
        plan = make_plan(
            paths,
            settings,
            tokenizer=tokenizer,
            model=model,
            unread=unread,
            was_saved=not named,
            in_memory=is_fleeting,
            meanwhile=prepare_for_later,
        )
        return _scan(plan, out, progress)


def _scratch_folder(stack: ExitStack) -> str:
    return stack.enter_context(tempfile.TemporaryDirectory(prefix="audit-"))


def _scan(plan: Plan, out: PathLike | None, progress: Progress) -> ScanResult:
    out = report_folder(out)
    scratch = tempfile.TemporaryDirectory(prefix="audit-") if out is None else None
    folder = scratch.name if scratch else storage.absolute(out or ".")
    return with_true_ids(lambda own: run_scan(own, folder, progress, scratch), plan)


def fix_with(
    dataset: Any,
    output: PathLike | None,
    out: PathLike | None,
    given: Mapping[str, Any],
    overwrite: bool,
    dry_run: bool,
    progress: Progress,
    model: ChosenModel | None = None,
) -> FixResult:
    from audit.fixing.run import run_fix  # A scan need not wait for this.

    options, tokenizer = _split_off_tokenizer(given)
    with explained_failures(), ExitStack() as stack:
        out, named = report_folder(out), _paths_of(dataset)
        if dataset is None or named:
            # No scan on disk can stand for a live tokenizer.
            paths, settings, repair = settings_for_fix(named, options, out if tokenizer is None or not named else None)
        elif output is None and not dry_run:
            raise AuditError("A dataset in memory has no folder to write beside. Pass output=.")
        else:
            paths, (settings, repair) = _saved(dataset, stack), resolve(options)
        if repair.strategy is None and repair.split_turns:
            repair = replace(
                repair, strategy="truncate"
            )  # A long row loses its oldest turns, which have rows of their own.
        if repair.strategy is None:
            raise AuditError("Choose what happens to long rows: --strategy truncate, chunk, drop or keep.")
        is_fleeting = dataset is not None and not named
        plan = make_plan(paths, settings, repair, tokenizer=tokenizer, model=model, in_memory=is_fleeting)
        destination = default_output(plan.paths, plan.source) if output is None else storage.absolute(output)
        destination = free_name(destination) if repair.free_name and not overwrite else destination
        scanned = storage.absolute(out) if out else None
        return FixResult(
            with_true_ids(lambda own: run_fix(own, destination, scanned, overwrite, dry_run, progress), plan)
        )

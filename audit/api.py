"""The public functions."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from audit.calls import fix_with, limits_of, scan_live_trainer, scan_with
from audit.core.progress import Progress
from audit.core.settings import PathLike
from audit.model.limits import ModelLimits
from audit.plan.last_scan import USUAL_OUT
from audit.plan.python_data import STREAM_ROWS, FormattingFunction
from audit.report.results import FixResult, ScanResult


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
    return scan_live_trainer(trainer, out, {"ignore": ignore, "excerpts": excerpts}, stream_rows)


def fix(
    dataset: Any = None,
    *,
    strategy: Literal["truncate", "chunk", "drop"] | None = None,
    output: PathLike | None = None,
    out: PathLike | None = USUAL_OUT,
    side: Literal["right", "left"] | None = None,
    overlap: int | None = None,
    cut_answers: bool | None = None,
    copy_column: str | Sequence[str] | None = None,
    drop_rule: str | Sequence[str] | None = None,
    remap_labels: str | Sequence[str] | None = None,
    allow_loss: bool | None = None,
    emit: Literal["rows", "ids"] | None = None,
    format: Literal["parquet", "arrow", "jsonl"] | None = None,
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
        "cut_answers": cut_answers,
        "copy_column": copy_column,
        "drop_rule": drop_rule,
        "remap_labels": remap_labels,
        "allow_loss": allow_loss,
        "emit": emit,
        "format": format,
        **options,
    }
    return fix_with(dataset, output, out, given, overwrite, dry_run, Progress())


def model_limits(name_or_dir: PathLike, *, revision: str | None = None, subfolder: str | None = None) -> ModelLimits:
    """The limits of a hub model or a folder, from its config.json alone."""
    return limits_of(name_or_dir, revision, subfolder)

"""What only Python can pass: streams and formatting functions. Their rows are scanned from files."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

from audit.core import storage
from audit.core.errors import AuditError, FileFault
from audit.core.records import Row, sentences
from audit.core.settings import Settings
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.finding import discover
from audit.formats.discovery.inspection import inspect
from audit.formats.registry import format_of

FormattingFunction: TypeAlias = Callable[[Row], str]

STREAM_ROWS = 10_000  # taken from a stream, which may have no end
_WHOLE_FILE = 1 << 60


def streams_of(dataset: Any) -> dict[str, Iterable[Row]]:
    """By split. Nothing for a dataset that is no stream."""
    splits = dataset if isinstance(dataset, Mapping) else {"train": dataset}
    is_a_stream = ("IterableDataset" in [kind.__name__ for kind in type(split).__mro__] for split in splits.values())
    return dict(splits) if splits and all(is_a_stream) else {}


def store_streams(streams: dict[str, Iterable[Row]], most_rows: int, folder: str) -> list[str]:
    """Returns the splits that have more rows than were taken."""
    cut_short = []
    for split, stream in streams.items():
        rows = iter(stream)
        _write(islice(rows, most_rows), os.path.join(folder, "data", f"{split}-00000-of-00001.jsonl"))
        if next(rows, None) is not None:
            cut_short.append(split)
    return cut_short


def stream_doubts(cut_short: list[str], rows: int) -> dict[str, str]:
    sentence = f"Only the first {rows:,} rows of the {' and '.join(cut_short)} stream were taken. Raise stream_rows."
    return {"the stream's later rows": sentence} if cut_short else {}


def store_formatted(paths: Sequence[str], settings: Settings, formatting: FormattingFunction, folder: str) -> None:
    """Each file's texts go to a file of like name, so a finding still names its file and row."""
    source = discover(paths, settings.exclude)
    if source.faults:
        raise AuditError(sentences(source.faults))
    for file in source.files:
        name = file.name if file.name.endswith(".jsonl") else f"{file.name}.jsonl"
        _write(_formatted(file, settings, formatting), os.path.join(folder, name))


def _formatted(file: DataFile, settings: Settings, formatting: FormattingFunction) -> Iterator[Row]:
    for number, row in enumerate(_records(file, settings)):
        try:
            text = formatting(row)
        except Exception as error:
            raise AuditError(
                f"formatting_func raised {type(error).__name__} on {file.name}:{number} ({error}), "
                "as it would in training."
            ) from error
        if not isinstance(text, str):
            raise AuditError(
                f"formatting_func gave {type(text).__name__} for {file.name}:{number}. "
                "It must turn one row into one string."
            )
        yield {"text": text}


def _records(file: DataFile, settings: Settings) -> Iterator[Row]:
    options = ReadOptions(settings.sample_by, settings.field, settings.encoding, settings.delimiter)
    found = inspect(file, options, _WHOLE_FILE)
    try:
        if found.fault:
            raise FileFault(found.fault)
        for batch in (batch for piece in found.pieces for batch in format_of(found.file).read(piece, None)):
            records = batch.records()
            if batch.faults:
                raise FileFault(
                    f"has a row that cannot be read ({next(iter(batch.faults.values()))}). "
                    "Scan it without formatting_func to find it."
                )
            yield from records
    except FileFault as fault:
        raise AuditError(f"{file.name} {fault}") from fault


def _write(rows: Iterable[Row], path: str) -> None:
    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else dict(value) if isinstance(value, Mapping) else str(value)

    with storage.open_write(path) as stream:
        stream.writelines(json.dumps(row, default=plain).encode() + b"\n" for row in rows)

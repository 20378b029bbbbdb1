"""Measures a piece and saves the result, unless that was already done."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.arrays import Ints, number_array, sparse_string_array, to_numpy
from audit.core.errors import FileFault
from audit.core.histogram import Histogram
from audit.core.measurements import Columns
from audit.core.media import Sighting
from audit.core.records import Layout
from audit.formats.base import Batch
from audit.measure.fingerprints import add_fingerprints
from audit.measure.left_out import refuse_left_out_text
from audit.pipeline.parts import part_writer, read_part, read_receipt, write_receipt
from audit.pipeline.sightings import SIGHTINGS, are_media_unchanged, save_sightings
from audit.plan.context import PlannedPiece, WorkerContext

_ROWS_A_TABLE = 1 << 16
_MOST_BAD_IDS = 200
_MOST_COLUMNS = 200
MOST_COUNTED = 20_000  # classes
_LONGEST_NAME = 500


@dataclass(slots=True)
class PieceReceipt:
    rows: int = 0
    lines: int = 0
    fault: str | None = None
    loader_notes: list[str] = field(default_factory=list)
    column_types: list[tuple[str, str]] = field(default_factory=list)
    bad_ids: list[tuple[int, int]] = field(default_factory=list)  # the commonest, with their counts
    classes: list[tuple[str, int]] = field(default_factory=list)  # likewise
    media_digest: str = ""  # of the sizes and time stamps of the media files
    is_provisional: bool = False
    # Histograms of where each run of supervised tokens starts and stops, which say how many any limit keeps.
    run_starts: list[list[int]] = field(default_factory=list)
    run_stops: list[list[int]] = field(default_factory=list)
    path: str = ""
    reused: bool = False


def measure_piece(context: WorkerContext, task: tuple[PlannedPiece, tuple[str, ...]]) -> PieceReceipt:
    """Looks for saved work in each of the folders, and saves new work in the first."""
    planned, folders = task
    for folder in folders:
        base = storage.join(folder, planned.key)
        if (saved := read_receipt(base)) and (not planned.layout.media_setup or are_media_unchanged(base)):
            return replace(PieceReceipt(**saved), path=f"{base}.arrow", reused=True)

    base = storage.join(folders[0], planned.key)
    result = PieceReceipt(path=f"{base}.arrow")
    sightings: dict[str, Sighting] = {}
    if planned.layout.media_setup:
        storage.remove(f"{base}.json")  # A stale receipt must not vouch for what replaces its parts.
    with part_writer(result.path, compressed=True) as write:
        waiting: list[Columns] = []
        details: dict[int, str] = {}
        size = 0
        for columns, own_details in measure_batches(context, planned.layout, _checked(planned), result, sightings):
            waiting.append(columns)
            details |= {size + row: detail for row, detail in own_details.items()}
            if (size := size + len(columns["flags"])) >= _ROWS_A_TABLE:
                write(saved_table(waiting, details))
                waiting, details, size = [], {}, 0
        if waiting:
            write(saved_table(waiting, details))
    if planned.layout.media_setup:
        result.media_digest = save_sightings(base, sightings)
    if result.fault is None and not result.is_provisional:
        write_receipt(base, [".arrow", SIGHTINGS] if result.media_digest else [".arrow"], asdict(result))
    return result


def _checked(planned: PlannedPiece) -> Iterator[Batch]:
    for batch in planned.batches():
        if batch.size and planned.layout.unused.are_watched:
            refuse_left_out_text(planned.piece.file.name, batch, planned.layout)
        yield batch


def measure_batches(
    context: WorkerContext,
    layout: Layout,
    batches: Iterable[Batch],
    result: PieceReceipt,
    sightings: dict[str, Sighting],
) -> Iterator[tuple[Columns, dict[int, str]]]:
    notes: set[str] = set()
    types: set[tuple[str, str]] = set()
    bad_ids: Counter[int] = Counter()
    classes: Counter[str] = Counter()
    starts, stops = Histogram(), Histogram()
    try:
        for batch in batches:
            result.lines = batch.lines_read
            notes |= batch.loader_notes
            if batch.size:
                measurer = context.measurer(layout)
                measurements = measurer.measure(batch)
                add_fingerprints(batch, measurements, measurer)
                result.rows += batch.size
                types |= batch.column_types() if len(types) < _MOST_COLUMNS else set()
                bad_ids.update(measurements.bad_ids)
                sightings |= measurements.sightings
                result.is_provisional |= measurements.is_provisional
                classes.update(measurements.classes)
                if runs := measurements.sequences[0].runs:
                    starts.add(Histogram.of(runs.starts))
                    stops.add(Histogram.of(runs.stops))
                yield (
                    measurements.columns | ({} if batch.lines is None else {"line": batch.lines}),
                    measurements.details,
                )
    except FileFault as fault:
        result.fault = str(fault)
    result.loader_notes, result.column_types = sorted(notes), sorted(types)[: 2 * _MOST_COLUMNS]
    result.bad_ids = bad_ids.most_common(_MOST_BAD_IDS)
    result.classes = [(name, rows) for name, rows in classes.most_common(MOST_COUNTED) if len(name) <= _LONGEST_NAME]
    result.run_starts, result.run_stops = starts.as_lists(), stops.as_lists()


def saved_table(batches: list[Columns], details: dict[int, str]) -> pa.RecordBatch:
    names = sorted(batches[0])
    arrays = [number_array(np.concatenate([columns[name] for columns in batches], dtype=np.int64)) for name in names]
    return pa.RecordBatch.from_arrays([*arrays, sparse_string_array(details, len(arrays[0]))], [*names, "detail"])


def saved_keys(path: str) -> Iterator[tuple[Ints, Ints | int]]:
    """The key of each example and of its label, a table at a time."""
    for table in read_part(path, ("example_key", "label_key")):
        labels = to_numpy(table.column("label_key")) if "label_key" in table.schema.names else 0
        yield to_numpy(table.column("example_key")), labels


def saved_measurements(path: str) -> Iterator[tuple[Columns, pa.Array]]:
    """The saved columns, a table at a time, each with its array of details."""
    for table in read_part(path):
        yield {name: to_numpy(table.column(name)) for name in table.schema.names[:-1]}, table.column("detail")


def saved_in_a_bundle(path: str, offset: int, rows: int) -> tuple[Columns, pa.Array]:
    columns, details = _bundle(path)
    return {name: values[offset : offset + rows] for name, values in columns.items()}, details.slice(offset, rows)


@lru_cache(maxsize=2)
def _bundle(path: str) -> tuple[Columns, pa.Array]:
    """Its pieces are read one after another. Its name stands for its content, so this cannot go stale."""
    (table,) = saved_measurements(path)
    return table

"""Measures a piece and saves the result, unless that was already done.

A piece has a fixed cost, which for a tiny file is nearly all. So a long run of them is handled as one bundle.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np

from audit.core import storage
from audit.core.code_digest import digest_of
from audit.core.errors import FileFault
from audit.core.fields import FieldFate
from audit.core.histogram import Histogram
from audit.core.media import Sighting
from audit.core.records import Row
from audit.formats.base import BATCH_ROWS, Batch, RowBatch
from audit.measure.fields.ledger import bounded_fates, has_field
from audit.measure.fingerprints import add_fingerprints
from audit.pipeline.coverage import watched
from audit.pipeline.located import saved_rows_writer
from audit.pipeline.parts import SIGHTINGS, are_media_unchanged, read_receipt, save_sightings, write_receipt
from audit.plan.context import PlannedPiece, WorkerContext
from audit.shapes.registry import shape_of

_MOST_BAD_IDS = 200
_MOST_COLUMNS = 200
MOST_COUNTED = 20_000  # classes
_LONGEST_NAME = 500
FEWEST_TO_BUNDLE = 64
_MOST_FILES, _MOST_BYTES = 512, 1 << 20


@dataclass(slots=True)
class PieceReading:
    """What reading one piece showed."""

    rows: int = 0
    lines: int = 0
    stretch: list[int] = field(default_factory=list)  # of the file's text
    fault: str | None = None
    loader_notes: list[str] = field(default_factory=list)
    column_types: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Receipt:
    """Stands for the saved measurements at `path`, which hold the rows of each of `readings` in turn."""

    path: str
    readings: list[PieceReading]
    bad_ids: list[tuple[int, int]]  # the commonest, with their counts
    classes: list[tuple[str, int]]  # likewise
    # Histograms of where each run of supervised tokens starts and stops, which say how many any limit keeps.
    run_starts: list[list[int]]
    run_stops: list[list[int]]
    is_provisional: bool
    fields: list[tuple[tuple[Any, ...], int]]  # each FieldFate with its rows
    declared_and_found: list[str]  # the fields of --metadata that some row has
    stand_ins: list[str]  # one for each form of chat
    media_digest: str = ""  # of the sizes and time stamps of the media files
    reused: bool = False


class MeasureTask(NamedTuple):
    pieces: list[PlannedPiece]  # all with one layout
    folders: tuple[str, ...]  # Saved work is looked for in each, and new work goes into the first.


def measure_pieces(context: WorkerContext, task: MeasureTask) -> Receipt:
    name, has_media = _saved_name(task.pieces), task.pieces[0].layout.media_setup is not None
    for base in (storage.join(folder, name) for folder in task.folders):
        if (saved := read_receipt(base)) and (not has_media or are_media_unchanged(base)):
            readings = [PieceReading(**reading) for reading in saved["readings"]]
            return replace(Receipt(**saved), path=f"{base}.arrow", readings=readings, reused=True)
    base = storage.join(task.folders[0], name)
    if has_media:
        storage.remove(f"{base}.json")  # A stale receipt must not vouch for what replaces its parts.
    receipt, sightings = _measure(context, task.pieces, f"{base}.arrow")
    if has_media:
        receipt.media_digest = save_sightings(base, sightings)
    if not receipt.is_provisional and not any(reading.fault for reading in receipt.readings):
        content = vars(receipt) | {"readings": list(map(asdict, receipt.readings))}  # asdict would copy each count.
        write_receipt(base, [".arrow", SIGHTINGS] if has_media else [".arrow"], content)
    return receipt


def _measure(context: WorkerContext, pieces: list[PlannedPiece], path: str) -> tuple[Receipt, dict[str, Sighting]]:
    layout, readings = pieces[0].layout, [PieceReading() for _ in pieces]
    batches = chain.from_iterable(map(_read, pieces, readings))
    bad_ids: Counter[int] = Counter()
    classes: Counter[str] = Counter()
    sightings: dict[str, Sighting] = {}
    fates: Counter[FieldFate] = Counter()
    stand_ins: set[str] = set()
    unseen = set(context.intent.metadata)
    starts, stops, is_provisional = Histogram(), Histogram(), False
    with saved_rows_writer(path) as save:
        for batch in batches if len(pieces) == 1 else _joined(batches, layout.names):
            measurer = context.measurer(layout)
            measurements = measurer.in_bulk.measure(batch)
            fates.update(context.ledger(layout).account(batch, measurements, stand_ins))
            fates = bounded_fates(fates)
            unseen = {name for name in unseen if not has_field(batch, name)}
            add_fingerprints(batch, measurements, measurer)
            save(measurements, batch.lines)
            bad_ids.update(measurements.bad_ids)
            classes.update(measurements.classes)
            sightings |= measurements.sightings
            is_provisional |= measurements.is_provisional
            if runs := measurements.sequences[0].runs:
                starts.add(Histogram.of(runs.starts))
                stops.add(Histogram.of(runs.stops))
    named = [(name, rows) for name, rows in classes.most_common(MOST_COUNTED) if len(name) <= _LONGEST_NAME]
    commonest = bad_ids.most_common(_MOST_BAD_IDS)
    counted = [(tuple(fate), rows) for fate, rows in fates.items()]
    found = [name for name in context.intent.metadata if name not in unseen]
    return Receipt(
        path,
        readings,
        commonest,
        named,
        starts.as_lists(),
        stops.as_lists(),
        is_provisional,
        counted,
        found,
        sorted(stand_ins),
    ), sightings


def _read(planned: PlannedPiece, reading: PieceReading) -> Iterator[Batch]:
    """The piece's batches that have rows. It fills in `reading` as it goes."""
    notes: set[str] = set()
    types: set[tuple[str, str]] = set()
    try:
        for batch in watched(
            planned.batches(whole_rows=shape_of(planned.layout).tokenizes), planned.piece.file, reading.stretch
        ):
            reading.lines = batch.lines_read
            notes |= batch.loader_notes
            if not batch.size:
                continue
            yield batch
            reading.rows += batch.size
            if len(types) < _MOST_COLUMNS:
                types |= batch.column_types()
    except FileFault as fault:
        reading.fault = str(fault)
    reading.loader_notes, reading.column_types = sorted(notes), sorted(types)[: 2 * _MOST_COLUMNS]


def bundles(pieces: Sequence[PlannedPiece]) -> Iterator[list[PlannedPiece]]:
    """All the pieces, in order. Most are alone."""
    for kind, group in groupby(pieces, _kind):
        alike = list(group)
        if kind is None or len(alike) < FEWEST_TO_BUNDLE:
            yield from ([planned] for planned in alike)
            continue
        start = size = 0
        for stop, planned in enumerate(alike, 1):
            size += planned.piece.file.size
            if size >= _MOST_BYTES or stop - start == _MOST_FILES or stop == len(alike):
                yield alike[start:stop]
                start, size = stop, 0


def _kind(planned: PlannedPiece) -> object:
    """What the files of a bundle share. None for one that is measured alone."""
    file, layout = planned.piece.file, planned.layout
    if not file.is_tiny or layout.unused.media or layout.media_setup or not shape_of(layout).tokenizes:
        return None
    return layout, file.split, file.format


def _saved_name(pieces: list[PlannedPiece]) -> str:
    """Saved work is kept for as long as the key that begins its name is current."""
    keys = [planned.key for planned in pieces]
    return keys[0] if len(keys) == 1 else f"{keys[0]}.{digest_of(keys)}"


def _joined(batches: Iterable[Batch], columns: list[str]) -> Iterator[Batch]:
    """The same rows, in batches of about the usual size."""
    waiting: list[Batch] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        rows += batch.size
        if rows >= BATCH_ROWS:
            yield _as_one(waiting, columns)
            waiting, rows = [], 0
    if waiting:
        yield _as_one(waiting, columns)


def _as_one(batches: list[Batch], columns: list[str]) -> Batch:
    rows: list[Row] = []
    faults: dict[int, str] = {}
    for batch in batches:
        faults |= {len(rows) + row: fault for row, fault in batch.faults.items()}
        rows += batch.rows([*columns, *batch.column_names()])
    one = RowBatch(rows)
    one.faults = faults
    if lines := [batch.lines for batch in batches if batch.lines is not None]:
        one.lines = np.concatenate(lines)
    return one

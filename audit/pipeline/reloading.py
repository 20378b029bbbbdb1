"""How `datasets.load_dataset` would fare with a fix's output, where a repair or a conversion may have changed that."""

from itertools import islice

from audit.core.records import FileNote
from audit.formats.base import Piece
from audit.formats.discovery.finding import discover
from audit.formats.discovery.inspection import inspect
from audit.formats.discovery.loader_notes import notes_on_file, unsettled
from audit.formats.loader_failure import FAILS
from audit.formats.registry import format_of
from audit.pipeline.executors import PieceExecutor
from audit.plan.configured import loader_notes
from audit.plan.plan import Plan, piece_bytes
from audit.rules.base import SetupFacts


def may_not_load(plan: Plan, setup: SetupFacts) -> bool:
    """Another format can be too much for the loader even where the source was not."""
    return bool(plan.repair.format) or any(FAILS in note.reason for note in setup.loader_notes)


def notes_on_output(plan: Plan, folder: str, executor: PieceExecutor) -> list[FileNote]:
    options = plan.read_options
    if plan.repair.format or plan.repair.emit == "ids":
        options = options._replace(field=None, encoding=None, delimiter=None, dtype=None)
    source = discover([folder])
    inspections = [inspect(file, options, piece_bytes(plan.size)) for file in source.files]
    notes = loader_notes(inspections, plan.reading, source)
    results = executor.map(_notes_and_types, (piece for found in inspections for piece in found.pieces))
    for found in inspections:
        read = list(islice(results, len(found.pieces)))
        own = {note for seen, _ in read for note in seen}
        notes += notes_on_file(found.file, own, {kind for _, types in read for kind in types})
    return unsettled(notes, folder)


def _notes_and_types(_: object, piece: Piece) -> tuple[set[str], set[tuple[str, str]]]:
    notes: set[str] = set()
    types: set[tuple[str, str]] = set()
    for batch in format_of(piece.file).read(piece, columns=()):
        notes |= batch.loader_notes
        types |= batch.column_types()
    return notes, types

"""Decides once what a run will read: the files, their pieces and layouts, the model and the bounds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import FileNote, Layout, sentences
from audit.core.settings import Settings
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery import Source, base_folder, discover
from audit.formats.inspection import Inspection, inspect
from audit.formats.loader_notes import notes_from_first_rows
from audit.formats.registry import format_of
from audit.rules.base import SetupFacts
from audit.run.chosen_model import ChosenModel
from audit.run.piece.context import PlannedPiece, WorkerContext
from audit.shapes.detection.detect import detect
from audit.shapes.detection.roles import NoShape, Request, find_column, parse_columns
from audit.tokenizing import compiled

_SMALLEST_PIECE = 1 << 19
# Pieces grow with the data, in steps: so many of them, until each has so many bytes.
_GROWTH = ((32, 4 << 20), (1024, 32 << 20), (1 << 17, 1 << 40))


@dataclass(frozen=True)
class Plan:
    paths: Sequence[str]
    settings: Settings
    source: Source
    files: list[tuple[DataFile, Layout]]
    pieces: list[PlannedPiece]
    context: WorkerContext
    setup: SetupFacts
    model_name: str | None
    explanation: dict[str, str]
    in_memory: bool = False  # made from Python objects, so no command line repeats it

    @property
    def size(self) -> int:
        return sum(planned.piece.weight for planned in self.pieces)

    def compile(self) -> None:
        """Builds the tokenizer and templates now, so that forked workers share them."""
        for layout in {id(layout): layout for _, layout in self.files}.values():
            self.context.measurer(layout)


def piece_bytes(total: int) -> int:
    """From the data's size alone, so that saved work serves any number of workers."""
    wanted = max(_SMALLEST_PIECE, *(min(total // count, most) for count, most in _GROWTH))
    return 1 << (wanted - 1).bit_length()


def make_plan(
    paths: Sequence[str],
    settings: Settings,
    live_tokenizer: Any = None,
    only: Callable[[DataFile], bool] | None = None,
    model: ChosenModel | None = None,
) -> Plan:
    source = discover(paths, settings.exclude)
    request = Request(settings.shape, parse_columns(settings.column), settings.template)
    folder = paths[0] if len(paths) == 1 and base_folder(paths[0]) == paths[0] else None
    model = model or ChosenModel.choose(settings, folder, live_tokenizer)
    facts = model.facts
    classifies = bool(settings.num_labels or facts.num_labels or not (facts.causal or facts.encoder_decoder))
    request = replace(request, encoder_decoder=facts.encoder_decoder, classifies=classifies)

    inspections = _inspect_all(list(filter(only, source.files)), settings, model)
    source.faults += [FileNote(found.file.name, found.fault) for found in inspections if found.fault]
    chosen = _layouts([found for found in inspections if not found.fault], request, source)
    if not chosen:
        raise AuditError(sentences(source.faults) or f"There are no rows in {listed(paths)}. Check the path.")

    layouts = [layout for _, layout in chosen]
    tokenizes = any(layout.shape != "tokens" for layout in layouts)
    tokenizer = model.tokenizer if tokenizes else model.tokenizer_if_any()
    model = model if tokenizes else model.for_stored_ids()
    chats = tokenizer and any(layout.conversational for layout in layouts)
    add_eos = settings.add_eos or settings.trainer == "trl"
    if settings.add_eos and tokenizes and tokenizer and "eos_token" not in tokenizer.special_tokens:
        raise AuditError("--add-eos was given, and the tokenizer has no EOS token. Leave the flag out.")
    bounds, explanation = model.bounds(tokenizer)
    if not model.facts.encoder_decoder and bounds.max_target_length is None:
        bounds = replace(
            bounds, max_target_length=bounds.max_length if "seq2seq" in (x.shape for x in layouts) else None
        )
    templates = model.chat_templates(tokenizer) if tokenizer and chats else {}
    context = WorkerContext(
        bounds,
        tokenizer,
        templates,
        add_eos and bool(tokenizer and "eos_token" in tokenizer.special_tokens),
        model.compiling,
    )

    identity = _identity(context)
    pieces = []
    for found, layout in chosen:
        file = found.file
        about = f"{identity} {file.path} {file.stamp or os.urandom(8).hex()} {file.format} {file.dialect} {layout}"
        for piece in found.pieces:
            key = hashlib.sha256(ascii((about, piece.start, piece.stop, piece.groups)).encode()).hexdigest()
            pieces.append(PlannedPiece(piece, layout, key[:32]))
    setup = SetupFacts(
        bounds,
        model.facts,
        tokenizer,
        tokenizes,
        model.stand_in,
        model.requested_length,
        settings.max_target_length,
        _largest_storable(chosen),
        source.faults,
        notes_from_first_rows([found for found, _ in chosen]),
        _unread(source, chosen),
        model.length_origin,
        context.token_name,
    )
    files = [(found.file, layout) for found, layout in chosen]
    return Plan(paths, settings, source, files, pieces, context, setup, model.name, explanation)


def _inspect_all(files: list[DataFile], settings: Settings, model: ChosenModel) -> list[Inspection]:
    options = ReadOptions(
        settings.sample_by,
        settings.field,
        settings.encoding,
        settings.delimiter,
        settings.dtype,
        settings.eos_id,
        cache(model.eos_id),
    )
    size = piece_bytes(sum(file.size for file in files))
    if not files or not storage.is_remote(files[0].path):
        return [inspect(file, options, size) for file in files]
    with ThreadPoolExecutor(32) as pool:  # A store's latency is the whole cost here.
        return list(pool.map(lambda file: inspect(file, options, size), files))


def _layouts(inspections: list[Inspection], request: Request, source: Source) -> list[tuple[Inspection, Layout]]:
    def has_named_columns(found: Inspection) -> bool:
        return any(find_column(found.columns, name) for name in request.columns.values())

    # Files may differ in columns: --column speaks for those that have its names, and the rest are detected.
    some_have_them = any(map(has_named_columns, inspections))
    layouts: dict[str, Layout] = {}
    known: dict[object, Layout] = {}
    strays: list[tuple[DataFile, NoShape]] = []
    for found in inspections:
        file = found.file
        if not found.columns:
            continue
        own = replace(request, columns={}, shape=None) if some_have_them and not has_named_columns(found) else request
        try:
            if found.columns not in known:
                known[found.columns] = detect(file.name, found.columns, own)
            layout = known[found.columns]
        except NoShape as error:
            if not file.dialect.is_one_object or file.name in source.named:
                raise AuditError(f"{error}{_way_out(file, error, len(inspections))}") from None
            strays.append((file, error))
            continue
        if file.dialect.is_one_object and len(inspections) > 1 and _is_guess(layout) and file.name not in source.named:
            strays.append((file, NoShape(f"{file.name} is one JSON object, not rows.")))
        else:
            layouts[file.name] = replace(layout, signed_ids=file.dialect.signed_ids, terminator=file.dialect.eos_id)
    if strays and not layouts:
        raise AuditError(str(strays[0][1]))
    for file, _ in strays:
        source.skip(file.name, "one JSON object, not rows", copied=True)
    skipped = {file.name for file, _ in strays}
    # A file with no readable row shows no columns. Its bad rows must still be reported.
    usual = next(iter(layouts.values()), Layout("tokens", {"input_ids": "input_ids"}))
    return [(found, layouts.get(found.file.name, usual)) for found in inspections if found.file.name not in skipped]


def _way_out(file: DataFile, error: NoShape, files: int) -> str:
    if "\n" not in str(error):
        return " Or leave the file out with --exclude." if files > 1 else ""
    hint = format_of(file).header_hint(file)
    return f"\n  {hint}" if hint else ""


def _is_guess(layout: Layout) -> bool:
    return layout.shape == "text" and layout.columns.get("text") != "text"


def _largest_storable(chosen: list[tuple[Inspection, Layout]]) -> dict[str, int]:
    return {
        found.file.name: column.largest_storable
        for found, layout in chosen
        for column in found.columns
        if column.name == layout.columns.get("input_ids") and column.largest_storable
    }


def _unread(source: Source, chosen: list[tuple[Inspection, Layout]]) -> list[FileNote]:
    notes = [FileNote(name, "its format is not read") for name in source.unread_data]
    for found, layout in chosen:
        if layout.overlooked:
            reason = f"the text in {listed(layout.overlooked)} was not measured, though a trainer may use it"
            notes.append(FileNote(found.file.name, reason))
    return notes


@cache
def _source_digest() -> str:
    """Two installs from git can share a version number, so saved work is keyed on the code itself."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _identity(context: WorkerContext) -> str:
    """Everything but the file that a measurement depends on. The length limit is not part of it."""
    bounds, tokenizer = context.bounds, context.tokenizer
    dated = any("strftime_now" in source for source in context.chat_templates.values())
    parts = (
        _source_digest(),
        compiled.VERSION,
        tokenizer and (tokenizer.digest, tokenizer.special_tokens, tokenizer.feeds_type_ids),
        context.chat_templates,
        dated and date.today(),
        context.add_eos,
        (bounds.embedding_rows, bounds.target_embedding_rows, bounds.causal, bounds.labels_are_classes),
    )
    return hashlib.sha256(ascii(parts).encode()).hexdigest()

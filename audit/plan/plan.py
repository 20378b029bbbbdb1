"""Decides once what a run will read: the files, their pieces and layouts, the model and the bounds."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cache, cached_property, partial
from typing import Any

from audit.core.code_digest import code_digest, digest_of
from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import Bounds, FileNote, Layout, sentences
from audit.core.settings import FixSettings, Settings
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.finding import Source, base_folder, discover
from audit.formats.discovery.loader_notes import notes_from_first_rows
from audit.formats.discovery.selection import select
from audit.formats.siblings.labels import join_label_files
from audit.media.recordings import hearing_of
from audit.plan.bounds import for_the_output, work_out_bounds
from audit.plan.chosen_model import ChosenModel
from audit.plan.configured import reading_and_source
from audit.plan.context import PlannedPiece, WorkerContext
from audit.plan.inspecting import Inspector, inspect_all
from audit.plan.labels import with_remapped_labels
from audit.plan.layouts import LaidOut, lay_out
from audit.plan.media import with_media
from audit.plan.model_habits import with_model_habits
from audit.rules.base import SetupFacts
from audit.runtime.local import available_cpus
from audit.shapes.detection.detect import parse_columns
from audit.shapes.detection.header import Request
from audit.shapes.registry import shape_named, shape_of
from audit.tokenizing import compiled
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.base import Reading, Trainer
from audit.trainers.session import ModelParts, Session

_MOST_TRAINER_PROCESSES = 16
_SMALLEST_PIECE = 1 << 19
# Pieces grow with the data, in steps: so many of them, until each has so many bytes.
_GROWTH = ((32, 4 << 20), (1024, 32 << 20), (1 << 17, 1 << 40))


class _Spellings:
    """A layout is slow to spell out, and thousands of files may share one."""

    def __init__(self) -> None:
        self._known: dict[int, str] = {}

    def of(self, layout: Layout) -> str:
        if id(layout) not in self._known:
            self._known[id(layout)] = digest_of(layout)
        return self._known[id(layout)]


@dataclass(frozen=True)
class Plan:
    paths: Sequence[str]
    settings: Settings
    repair: FixSettings  # for a scan, the defaults
    source: Source
    files: list[tuple[DataFile, Layout]]
    pieces: list[PlannedPiece]
    context: WorkerContext
    setup: SetupFacts
    model_name: str | None
    explanation: dict[str, str]
    read_options: ReadOptions
    reading: Reading
    doubts: dict[str, str]  # a few words for each thing that is not checked, and a sentence
    notes: tuple[str, ...]
    in_memory: bool = False  # made from Python objects, so no command line repeats it

    @property
    def size(self) -> int:
        return sum(planned.piece.weight for planned in self.pieces)

    @cached_property
    def layouts(self) -> list[Layout]:
        """Each distinct one, in the order of the files."""
        return [layout for layout, _ in self.files_by_layout]

    @cached_property
    def files_by_layout(self) -> list[tuple[Layout, int]]:
        spelling = _Spellings()
        counts = Counter(spelling.of(layout) for _, layout in self.files)
        distinct = {spelling.of(layout): layout for _, layout in self.files}
        return [(distinct[spelt], count) for spelt, count in counts.items()]

    def compile(self) -> None:
        """Builds the tokenizer and templates now, so that forked workers share them."""
        for layout in self.layouts:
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
    reading: Reading | None = None,
    repair: FixSettings | None = None,
) -> Plan:
    reading, source = (reading, discover(paths)) if reading else reading_and_source(paths, settings)
    trainer = reading.trainer
    select(source, settings.config, settings.split)
    join_label_files(source, settings.sample_by)
    model = _chosen_model(model, reading.settings, paths, live_tokenizer)
    options = _read_options(model)
    laid_out = _read_first_rows(list(filter(only, source.files)), source, options, model, reading)
    if not laid_out:
        raise AuditError(sentences(source.faults) or f"There are no rows in {listed(paths)}. Check the path.")
    repair = trainer.fix_settings(reading, repair) if repair else FixSettings()
    laid_out = with_remapped_labels(with_media(laid_out, model, source, trainer), repair)

    layouts = list({id(layout): layout for _, layout in laid_out}.values())
    shapes = list(map(shape_of, layouts))
    tokenizes = any(shape.tokenizes for shape in shapes)
    requested = reading.limit
    if requested.spares_prompts and not any(shape.learns_its_tokens for shape in shapes):
        requested = requested._replace(tokens=None)
    has_chats = any(layout.conversational for layout in layouts)
    parts = ModelParts(partial(_usual_tokenizer, model, tokenizes), model.chat_templates, has_chats)
    session = trainer.start(reading, parts, _trainer_processes(laid_out, settings))
    tokenizer = session.tokenizer
    model = model if tokenizes else model.for_stored_ids(requested.tokens)
    bounds, explanation = work_out_bounds(model, tokenizer, requested, any(shape.has_target for shape in shapes))
    bounds = with_model_habits(_under(reading, session, bounds, explanation), model, tokenizer)
    bounds = for_the_output(bounds, repair, layouts)
    context = WorkerContext(
        bounds,
        _adds_eos(settings, trainer, tokenizer if tokenizes else None),
        session,
        model.compiling,
        sum(piece.weight for found, _ in laid_out for piece in found.pieces) if tokenizes else 0,
    )
    setup = SetupFacts(
        bounds=bounds,
        model=model.facts,
        tokenizer=tokenizer,
        tokenizes=tokenizes,
        stand_in=model.stand_in,
        requested_length=requested.tokens,
        requested_target_length=settings.max_target_length,
        largest_storable=_largest_storable(laid_out),
        faults=source.faults,
        loader_notes=notes_from_first_rows([found for found, _ in laid_out]),
        unread=[FileNote(name, "its format is not read") for name in source.unread_data],
        misread_columns=_misread_columns(laid_out),
        length_origin=requested.origin,
        token_name=context.token_name,
    )
    files = [(found.file, layout) for found, layout in laid_out]
    doubts = reading.doubts | dict(doubt for layout in layouts for doubt in layout.trainer.doubts) | session.doubts
    pieces, notes = _pieces(laid_out, _identity(context, trainer)), reading.notes + session.notes
    return Plan(
        paths,
        settings,
        repair,
        source,
        files,
        pieces,
        context,
        setup,
        model.name,
        explanation,
        options,
        reading,
        doubts,
        notes,
    )


def _chosen_model(early: ChosenModel | None, settings: Settings, paths: Sequence[str], live: Any) -> ChosenModel:
    """One that was given a head start serves, unless the trainer has changed the settings since."""
    if early and early.settings == settings:
        return early
    folder = paths[0] if len(paths) == 1 and base_folder(paths[0]) == paths[0] else None
    return ChosenModel.choose(settings, folder, live)


def _trainer_processes(laid_out: list[LaidOut], settings: Settings) -> int:
    """Each takes seconds and most of a gigabyte to start, so small data gets one."""
    pieces = sum(len(found.pieces) for found, _ in laid_out)
    wanted = settings.workers or min(available_cpus(), _MOST_TRAINER_PROCESSES, pieces // 2)
    return 1 if settings.ray else max(min(wanted, pieces), 1)


def _usual_tokenizer(model: ChosenModel, tokenizes: bool) -> TokenizerSpec | None:
    return model.tokenizer if tokenizes else model.tokenizer_if_any()


def _under(reading: Reading, session: Session, bounds: Bounds, explanation: dict[str, str]) -> Bounds:
    rows = bounds.embedding_rows
    if rows and not reading.settings.vocab_size and session.embedding_rows(rows) != rows:
        rows = session.embedding_rows(rows)
        explanation["embedding_rows"] = f"{reading.trainer.title} resizes it for the added tokens"
    bounds = replace(bounds, embedding_rows=rows, untrained_ids=session.untrained_ids)
    if not (bounds.cut_by_trainer and bounds.max_length):
        return bounds
    sentence, cuts_ends, slices = reading.at_limit
    return replace(bounds, at_limit=sentence, cuts_ends=cuts_ends, longest_kept=slices and slices * bounds.max_length)


def _read_first_rows(
    files: list[DataFile], source: Source, options: ReadOptions, model: ChosenModel, reading: Reading
) -> list[LaidOut]:
    settings, facts = model.settings, model.facts
    classifies = bool(settings.num_labels or facts.num_labels or not (facts.causal or facts.encoder_decoder))
    request = Request(
        settings.shape,
        parse_columns(settings.column),
        settings.template,
        facts.encoder_decoder,
        classifies,
        has_head=bool(settings.num_labels or facts.num_labels),
        embeds=bool(model.files and model.files.path("sentence_bert_config.json")),
        model_type=facts.model_type,
        hears=bool(model.files and hearing_of(model.files)),
    )
    if settings.shape:
        shape_named(settings.shape)  # A wrong name is an error even where no row can be read.
    inspector = Inspector(options, piece_bytes(sum(file.size for file in files)))
    inspections = inspect_all(files, inspector, settings.workers or available_cpus())
    source.faults += [FileNote(found.file.name, found.fault) for found in inspections if found.fault]
    return lay_out([found for found in inspections if not found.fault], request, source, reading)


def _read_options(model: ChosenModel) -> ReadOptions:
    settings = model.settings
    return ReadOptions(
        settings.sample_by,
        settings.field,
        settings.encoding,
        settings.delimiter,
        settings.dtype,
        settings.eos_id,
        cache(model.eos_id),
    )


def _adds_eos(settings: Settings, trainer: Trainer, tokenizer: TokenizerSpec | None) -> bool:
    if tokenizer is None:
        return False
    has_eos = "eos_token" in tokenizer.special_tokens
    if settings.add_eos and not has_eos:
        raise AuditError("--add-eos was given, and the tokenizer has no EOS token. Leave the flag out.")
    return has_eos and (settings.add_eos or trainer.appends_eos)


def _pieces(laid_out: list[LaidOut], identity: str) -> list[PlannedPiece]:
    spelling = _Spellings()
    pieces = []
    for found, layout in laid_out:
        file = found.file
        stamp = file.stamp or os.urandom(8).hex()
        about = (identity, file.path, stamp, file.format, *file.dialect, spelling.of(layout))
        pieces += [
            PlannedPiece(own, layout, digest_of((about, own.start, own.stop, own.groups))) for own in found.pieces
        ]
    return pieces


def _misread_columns(laid_out: list[LaidOut]) -> list[str]:
    return list(dict.fromkeys(name for _, layout in laid_out for name in layout.unused.misread))


def _largest_storable(laid_out: list[LaidOut]) -> dict[str, int]:
    return {
        found.file.name: column.largest_storable
        for found, layout in laid_out
        for column in found.columns
        if column.name == layout.columns.get("input_ids") and column.largest_storable
    }


def _identity(context: WorkerContext, trainer: Trainer) -> str:
    """Everything but the file that a measurement depends on. The length limit is not part of it."""
    bounds, tokenizer = context.bounds, context.tokenizer
    dated = any("strftime_now" in source for source in context.chat_templates.values())
    parts = (
        code_digest(),
        compiled.VERSION,
        tokenizer and (tokenizer.digest, tokenizer.special_tokens, tokenizer.feeds_type_ids),
        context.chat_templates,
        dated and date.today(),
        context.add_eos,
        (trainer.name, context.session.fingerprint),
        (bounds.embedding_rows, bounds.target_embedding_rows, bounds.causal, bounds.labels_are_classes),
        (bounds.stop_ids, bounds.output_rows, bounds.untrained_ids),
    )
    return digest_of(parts)

"""Decides once what a run will read: the files, their pieces and layouts, the model and the bounds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from audit.core.errors import AuditError
from audit.core.fields import FieldIntent
from audit.core.quoting import listed
from audit.core.records import FileNote, Layout, sentences
from audit.core.settings import FixSettings, Settings
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.finding import base_folder, discover
from audit.formats.discovery.source import Source, select
from audit.formats.siblings.labels import join_label_files
from audit.launch.command import command_words
from audit.plan.bounds import requested_length, settle_bounds
from audit.plan.chosen_model import ChosenModel
from audit.plan.configured import loader_notes, reading_and_source
from audit.plan.context import PlannedPiece, WorkerContext, keyed_pieces
from audit.plan.doubts import doubts_about
from audit.plan.early_work import EarlyWork
from audit.plan.inspecting import inspect_all
from audit.plan.layouts import LaidOut, lay_out, request_of, with_remapped_labels
from audit.plan.media import with_media
from audit.plan.unended import unended_files
from audit.rules.base import SetupFacts
from audit.runtime.local import available_cpus, can_fork
from audit.shapes.registry import shape_of
from audit.tokenizing.spec import TokenizerSpec
from audit.trainers.base import ESTIMATES, Reading, Trainer
from audit.trainers.config import TrainerConfig
from audit.trainers.last_answers import learning_last_answers
from audit.trainers.session import ModelParts, Session

_MOST_TRAINER_PROCESSES = 16
_SMALLEST_PIECE = 1 << 19
# Pieces grow with the data, in steps: so many of them, until each has so many bytes.
_GROWTH = ((32, 4 << 20), (1024, 32 << 20), (1 << 17, 1 << 40))


@dataclass(frozen=True)
class Plan:
    """It is whole before any row is measured, and nothing changes it afterwards."""

    paths: Sequence[str]
    settings: Settings
    repair: FixSettings  # for a scan, the defaults
    source: Source
    files: list[tuple[DataFile, Layout]]
    layouts: list[Layout]  # each distinct one, in the order of the files
    pieces: list[PlannedPiece]
    context: WorkerContext
    setup: SetupFacts
    model_name: str | None
    explanation: dict[str, str]
    read_options: ReadOptions
    reading: Reading
    doubts: dict[str, str]  # a few words for each thing that is not checked, and a sentence
    notes: tuple[str, ...]
    in_memory: bool  # made from Python objects, so no command line repeats it

    @property
    def named_paths(self) -> Sequence[str]:
        """The words of a command are no paths."""
        return () if command_words(self.paths) else self.paths

    @property
    def size(self) -> int:
        return sum(planned.piece.weight for planned in self.pieces)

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
    repair: FixSettings | None = None,
    *,
    tokenizer: Any = None,  # a live one
    model: ChosenModel | None = None,  # that was chosen already
    reading: Reading | None = None,  # of a live trainer
    config: TrainerConfig | None = None,  # in place of the one at `paths`
    running: Session | None = None,  # of the same trainer, whose processes are borrowed
    only: str | None = None,  # the path of the one file to read
    unread: Mapping[str, str] = {},  # doubts about rows that never reached the files
    was_saved: bool = False,  # the files were just written from a dataset in memory
    in_memory: bool = False,
    meanwhile: Callable[[], object] = object,  # what to do if there is time while a trainer loads
) -> Plan:
    reading, source = (reading, discover(paths)) if reading else reading_and_source(paths, settings, config)
    reading = learning_last_answers(reading) if repair and repair.split_turns else reading
    select(source, settings.config, settings.split)
    join_label_files(source, settings.sample_by)
    if was_saved:
        source.skipped.clear()  # These are only the files that saving it made.
    trainer = reading.trainer
    if model is None or model.settings != reading.settings:  # The trainer may have changed them since a head start.
        folder = paths[0] if len(paths) == 1 and base_folder(paths[0]) == paths[0] else None
        model = ChosenModel.choose(reading.settings, folder, tokenizer)

    files = [file for file in source.files if only in (None, file.path)]
    options, size = _read_options(model), sum(file.size for file in files)
    inspections = inspect_all(files, options, piece_bytes(size), settings.workers or available_cpus())
    laid_out = lay_out(inspections, request_of(model), source, reading)
    if not laid_out:
        raise AuditError(sentences(source.faults) or f"There are no rows in {listed(paths)}. Check the path.")
    repair = trainer.fix_settings(reading, repair) if repair else FixSettings()
    laid_out = with_remapped_labels(with_media(laid_out, model, source, reading), repair)

    layouts = list({repr(layout): layout for _, layout in laid_out}.values())
    tokenizes = any(shape_of(layout).tokenizes for layout in layouts)
    has_chats = any(layout.conversational for layout in layouts)
    early = EarlyWork(model, laid_out, meanwhile)
    parts = ModelParts(partial(_usual_tokenizer, model, tokenizes), model.chat_templates, has_chats, early.do)
    if running:
        session = trainer.restart(reading, parts, running)
    else:
        session = trainer.start(reading, parts, _trainer_processes(laid_out, settings))
    requested = requested_length(reading, layouts)
    model = model if tokenizes else model.for_stored_ids(requested.tokens)
    bounds, explanation = settle_bounds(model, reading, session, layouts, repair)
    text_bytes = sum(piece.weight for found, _ in laid_out for piece in found.pieces) if tokenizes else 0
    adds_eos = tokenizes and _adds_eos(settings, trainer, session.tokenizer)
    names_columns, names_shape = bool(settings.column or settings.template), bool(settings.shape or reading.config)
    intent = FieldIntent(
        settings.metadata, names_columns, names_shape, settings.excerpts, is_estimated=ESTIMATES in session.doubts
    )
    engine = early.engine.with_spec(session.tokenizer) if early.engine and session.tokenizer else None
    context = WorkerContext(bounds, adds_eos, session, intent, model.compiling, text_bytes, engine)

    setup = SetupFacts(
        bounds=bounds,
        model=model.facts,
        tokenizer=session.tokenizer,
        tokenizes=tokenizes,
        stand_in=model.stand_in,
        requested_length=requested.tokens,
        requested_target_length=settings.max_target_length,
        largest_storable=_largest_storable(laid_out),
        faults=source.faults,
        loader_notes=loader_notes([found for found, _ in laid_out], reading, source),
        unread=[FileNote(name, "its format is not read") for name in source.unread_data],
        misread_columns=list(dict.fromkeys(name for layout in layouts for name in layout.unused.misread)),
        unended_files=partial(unended_files, laid_out, context, trainer),
        length_origin=requested.origin,
        token_name=context.token_name,
        foreign_templates=session.foreign_templates,
    )
    return Plan(
        paths=paths,
        settings=settings,
        repair=repair,
        source=source,
        files=[(found.file, layout) for found, layout in laid_out],
        layouts=layouts,
        pieces=keyed_pieces(laid_out, context, trainer),
        context=context,
        setup=setup,
        model_name=model.name,
        explanation=explanation,
        read_options=options,
        reading=replace(reading, shapes=tuple(layout.shape for layout in layouts)),
        doubts={**reading.doubts, **session.doubts, **unread, **doubts_about(setup, layouts)},
        notes=reading.notes + session.notes,
        in_memory=in_memory or was_saved or tokenizer is not None,
    )


def _trainer_processes(laid_out: list[LaidOut], settings: Settings) -> int:
    """Each takes seconds and most of a gigabyte to start, so small data gets one. Forked workers copy that one."""
    pieces = sum(len(found.pieces) for found, _ in laid_out)
    wanted = settings.workers or min(available_cpus(), _MOST_TRAINER_PROCESSES, pieces // 2)
    return 1 if settings.ray or can_fork() else max(min(wanted, pieces), 1)


def _usual_tokenizer(model: ChosenModel, tokenizes: bool) -> TokenizerSpec | None:
    return model.tokenizer if tokenizes else model.tokenizer_if_any()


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


def _largest_storable(laid_out: list[LaidOut]) -> dict[str, int]:
    return {
        found.file.name: column.largest_storable
        for found, layout in laid_out
        for column in found.columns
        if column.name == layout.columns.get("input_ids") and column.largest_storable
    }

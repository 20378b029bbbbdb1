"""Gives each file its layout, with the labels of `--remap-labels`, and leaves out files that are not data."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from audit.core.errors import AuditError
from audit.core.records import FileNote, IdStream, Layout
from audit.core.settings import FixSettings
from audit.formats.base import DataFile
from audit.formats.discovery.inspection import Inspection
from audit.formats.discovery.source import Source
from audit.formats.registry import format_of
from audit.formats.text.delimited import Csv
from audit.media.recordings import hearing_of
from audit.plan.chosen_model import ChosenModel
from audit.shapes.detect import parse_columns
from audit.shapes.header import NoShape, Request, locate
from audit.shapes.registry import SHAPES, shape_named, shape_of
from audit.trainers.base import Reading

# For a dataset in which no row can be read: stored ids need no tokenizer to report that.
_STORED = next(shape for shape in SHAPES if not shape.tokenizes)
_NOTHING_READABLE = Layout(_STORED.name, {role.name: role.name for role in _STORED.needs})


class LaidOut(NamedTuple):
    inspection: Inspection
    layout: Layout


def request_of(model: ChosenModel) -> Request:
    """What the settings and the model say of how rows become examples."""
    settings, facts = model.settings, model.facts
    if settings.shape:
        shape_named(settings.shape)  # A wrong name is an error even where no row can be read.
    head = settings.num_labels or facts.num_labels or None
    problem_type = model.files and model.files.config("config.json").text("problem_type")
    return Request(
        settings.shape,
        parse_columns(settings.column),
        settings.template,
        facts.encoder_decoder,
        head is not None or not (facts.causal or facts.encoder_decoder),
        head=head,
        is_multi_label=problem_type == "multi_label_classification",
        has_chat_template=partial(_has_chat_template, model),
        embeds=bool(model.files and model.files.path("sentence_bert_config.json")),
        model_type=facts.model_type,
        hears=bool(model.files and hearing_of(model.files)),
    )


def _has_chat_template(model: ChosenModel) -> bool:
    return bool(model.settings.chat_template or model.tokenizer.chat_templates)


def lay_out(inspections: list[Inspection], request: Request, source: Source, reading: Reading) -> list[LaidOut]:
    source.faults += [FileNote(found.file.name, found.fault) for found in inspections if found.fault]
    inspections = [found for found in inspections if not found.fault]
    detector = _Detector(inspections, replace(request, has_no_trainer=not reading.trainer.name), reading)
    layouts: dict[str, Layout] = {}
    strays: dict[str, str] = {}  # lone JSON objects, each with why it is not rows
    for found in (found for found in inspections if found.columns):
        file = found.file
        may_be_stray = file.dialect.is_one_object and file.name not in source.named
        try:
            layout = detector.layout(found)
        except NoShape as error:
            if not may_be_stray:
                raise AuditError(f"{error}{_way_out(file, error, len(inspections))}") from None
            strays[file.name] = str(error)
            continue
        if file.sides and layout.is_guess:
            raise AuditError(
                f"Cannot tell which columns of {file.name} to measure. {format_of(file).header_hint(file)}"
            )
        if may_be_stray and layout.is_guess and len(inspections) > 1:
            strays[file.name] = f"{file.name} is one JSON object, not rows."
        else:
            layout = _with_labelling(layout, file, request)
            stream = IdStream(file.dialect.signed_ids, file.dialect.eos_id, file.dialect.opening_id)
            layouts[file.name] = layout if stream == layout.stream else replace(layout, stream=stream)
    if strays and not layouts:
        raise AuditError(next(iter(strays.values())))
    for name in strays:
        source.skip(name, "one JSON object, not rows", copied=True)
    # A file with no readable row shows no columns. Its bad rows must still be reported.
    usual = next(iter(layouts.values()), _NOTHING_READABLE)
    return [
        LaidOut(found, layouts.get(found.file.name, usual)) for found in inspections if found.file.name not in strays
    ]


def _with_labelling(layout: Layout, file: DataFile, request: Request) -> Layout:
    """What the trainer will do with the labels, and how its loader will type them."""
    if "label" not in layout.columns:
        return layout
    of_rows = request.classifies and indexes_a_head(layout) and layout.columns["label"] not in layout.parallel
    labelling = layout.labelling._replace(
        are_verdicts=shape_of(layout).label_is_verdict,
        are_classes_of_rows=of_rows,
        head=request.head if of_rows else None,
        are_untyped=isinstance(format_of(file), Csv),
    )
    return replace(layout, labelling=labelling)


class _Detector:
    """Files may differ in columns: --column speaks for those that have its names, and the rest are detected."""

    def __init__(self, inspections: list[Inspection], request: Request, reading: Reading) -> None:
        self._request, self._reading = request, reading
        self._some_have_names = bool(request.columns) and any(map(self._has_named_columns, inspections))
        self._known: dict[tuple[object, ...], Layout] = {}

    def _has_named_columns(self, found: Inspection) -> bool:
        return any(locate(found.columns, name) for name in self._request.columns.values())

    def layout(self, found: Inspection) -> Layout:
        key = found.likeness()
        # A config may give two files with the same columns different meanings.
        if key not in self._known or self._reading.config:
            request = self._request
            if self._some_have_names and not self._has_named_columns(found):
                request = replace(request, columns={}, shape=None)
            self._known[key] = self._reading.trainer.layout(self._reading, found, request)
        return self._known[key]


def _way_out(file: DataFile, error: NoShape, files: int) -> str:
    if "\n" not in str(error):
        return " Or leave the file out with --exclude." if files > 1 else ""
    hint = format_of(file).header_hint(file)
    return f"\n  {hint}" if hint else ""


def indexes_a_head(layout: Layout) -> bool:
    return "label" in layout.columns and shape_of(layout).label_is_class


def with_remapped_labels(laid_out: list[LaidOut], repair: FixSettings) -> list[LaidOut]:
    for found, layout in laid_out if repair.format else ():
        if layout.labelling.are_verdicts and layout.labelling.are_untyped:
            raise AuditError(
                f"--format would store the labels of {found.file.name} as text, on which KTO raises. Leave it out."
            )
    if not repair.remap_labels:
        return laid_out
    pairs = _pairs(repair.remap_labels)
    labelled = [found.file for found, layout in laid_out if _has_classes(layout)]
    if not labelled:
        raise AuditError("--remap-labels needs class labels, and there are none. Name them with --column label=NAME.")
    if repair.emit == "ids":
        raise AuditError("--remap-labels does not go with --emit ids. Remap first, then fix that output.")
    if fixed := next((file for file in labelled if not format_of(file).capacity.rewrites_labels), None):
        raise AuditError(f"The labels of {fixed.name} cannot be rewritten. Convert it first, with --format jsonl.")
    return [LaidOut(found, _renaming(layout, pairs)) for found, layout in laid_out]


def _renaming(layout: Layout, pairs: tuple[tuple[str, str], ...]) -> Layout:
    return replace(layout, labelling=layout.labelling._replace(renamed=pairs)) if _has_classes(layout) else layout


def _has_classes(layout: Layout) -> bool:
    """A multi-hot list names its classes by their places."""
    return indexes_a_head(layout) and not layout.labelling.width


def _pairs(given: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    names: dict[str, str] = {}
    for pair in given:
        old, _, new = pair.rpartition("=")
        if not (old and new):
            raise AuditError(f"--remap-labels takes OLD=NEW, as in 4=3 or Good=good; not {pair!r}.")
        if names.setdefault(old, new) != new:
            raise AuditError(f"--remap-labels gives {old!r} two new labels. Leave out one.")
    return tuple((old, new) for old, new in names.items() if old != new)

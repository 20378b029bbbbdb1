"""How `datasets.load_dataset` would fare with these files together."""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.quoting import listed
from audit.core.records import Column, FileNote
from audit.formats.base import LATE, WHOLE, DataFile
from audit.formats.discovery.card import parse_card
from audit.formats.discovery.inspection import Inspection
from audit.formats.loader_failure import BARE_QUOTES, FAILS
from audit.formats.registry import format_of

_PASS_FEATURES = "pass it features=..."
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_NULL_WORDS = ("", "na", "n/a", "nan", "null", "none")
_COMPOUND = ("texts", "ids", "messages", "message", "list")
_OPTION = re.compile(r"pass (?:it|load_dataset) (\w+)=")


def notes_from_first_rows(inspections: list[Inspection]) -> list[FileNote]:
    """For files that one call loads. It takes its columns from the first file of the training split."""
    inspections = sorted(inspections, key=lambda found: found.file.split != "train")
    files = [found.file for found in inspections]
    notes = [FileNote(file.name, note) for file in files for note in _notes_on_one(file)]
    return [*notes, *_notes_on_formats(files), *_notes_on_columns(inspections)]


def _notes_on_one(file: DataFile) -> Iterator[str]:
    yield from file.loader_notes
    loading = format_of(file).loading
    is_loaded = loading.builder and not file.sides  # CoNLL and parallel files need a loader of their own.
    for side in file.sides or [file]:
        if name := side.dialect.encoding:
            # Only under the name without a byte order does Python leave the mark out.
            to_pass = name.removesuffix("-le").removesuffix("-be") if side.dialect.bom else name
            outcome = f"{FAILS} on all but UTF-8" if is_loaded else "load_dataset reads UTF-8"
            yield f"{side.name if file.sides else 'it'} is {name}, and {outcome}: pass it encoding={to_pass!r}"
    if not file.size and not loading.accepts_empty:
        yield f"it has no rows, so {FAILS if loading.goes_by_first_file else 'load_dataset may fail'}"


def _notes_on_formats(files: list[DataFile]) -> Iterator[FileNote]:
    """Within a split the commonest format is read alone. Between splits the formats must agree."""
    loaders: dict[str, str] = {}
    by_split: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for file in files:
        kind = format_of(file)
        loaders[loader := kind.loading.builder or file.format] = file.name
        if kind.loading.builder or kind.capacity.is_arrow:
            by_split[file.split][loader] += 1
    if len(loaders) > 1:
        splits_differ = len({own.most_common(1)[0][0] for own in by_split.values()}) > 1
        outcome = f"{FAILS} on splits of several formats" if splits_differ else "load_dataset reads one format"
        yield FileNote(max(loaders.values()), f"{outcome}, and there are {listed(loaders)}")


def _notes_on_columns(inspections: list[Inspection]) -> Iterator[FileNote]:
    alike: defaultdict[tuple[str, str], list[Inspection]] = defaultdict(list)
    for found in inspections:
        if found.columns and format_of(found.file).loading.goes_by_first_file:
            alike[os.path.dirname(found.file.name), found.file.format].append(found)
    for first, *others in alike.values():
        known, capacity = _filled_columns(first), format_of(first.file).capacity
        if any(_filled_columns(found) - known for found in others) and not _has_header(first.file):
            known |= _early_columns(first)
        for found in others:
            name, own = found.file.name, _filled_columns(found)
            if extra := sorted(own - known):
                reason = f"{FAILS} on {listed(extra)}, of which {first.file.name} shows no value"
                yield FileNote(name, reason if _has_header(first.file) else f"{reason}: {_PASS_FEATURES}")
            elif capacity.holds_only_text and found.file.split == first.file.split and (absent := sorted(known - own)):
                yield FileNote(name, f"{FAILS}, since it lacks {listed(absent)} of {first.file.name}")
            elif changed := _uncastable(first.columns, found.columns, capacity.holds_only_text):
                reason = f"{FAILS} on {listed(changed)}, whose type differs from that in {first.file.name}"
                yield FileNote(name, f"{reason}: {_PASS_FEATURES}")


def _uncastable(first: Sequence[Column], later: Sequence[Column], is_untyped: bool) -> list[str]:
    """The columns whose later values the loader cannot turn into the first file's numbers."""

    def are_numbers(column: Column) -> set[bool]:
        return {bool(_NUMBER.fullmatch(sample)) for sample in column.samples if sample.lower() not in _NULL_WORDS}

    typed = {column.name for column in first if column.kind in ("integer", "number")}
    numbers = typed | {column.name for column in first if is_untyped and are_numbers(column) == {True}}
    wordy = (own for own in later if own.kind in _COMPOUND or (own.kind == "text" and are_numbers(own) == {False}))
    return [column.name for column in wordy if column.name in numbers]


def _has_header(file: DataFile) -> bool:
    """Without one, a column of nulls gives a loader no type for it."""
    capacity = format_of(file).capacity
    return capacity.is_arrow or capacity.holds_only_text


def _filled_columns(found: Inspection) -> set[str]:
    has_header = _has_header(found.file)
    return {column.name.partition(".")[0] for column in found.columns if has_header or column.kind != "null"}


def _early_columns(found: Inspection) -> set[str]:
    """Those with a value in the part that the loader goes by, which is far more than the first rows."""
    names: set[str] = set()
    with suppress(AuditError):  # Measuring reports it.
        for batch in chain.from_iterable(format_of(found.file).read(piece, None) for piece in found.pieces):
            types = batch.column_types()
            names.update(column.partition(".")[0] for column, kind in types if not kind.startswith(LATE))
            if any(kind.startswith(LATE) for _, kind in types):
                break
    return names


def notes_on_file(file: DataFile, noted: set[str], column_types: set[tuple[str, str]]) -> list[FileNote]:
    """From what the batches of all its pieces showed."""
    notes = {*noted, *_notes_on_types(column_types)}
    if BARE_QUOTES in notes and _stops_the_parser(file):
        notes = notes - {BARE_QUOTES} | {BARE_QUOTES.replace("load_dataset joins rows", FAILS)}
    return [FileNote(file.name, note) for note in sorted(notes)]


def _stops_the_parser(file: DataFile) -> bool:
    """That depends on every quote mark in the file, so the loader's own parser is tried."""
    import pandas as pd

    try:
        options = {"sep": file.dialect.delimiter, "dtype": str, "encoding_errors": "replace"}
        with pd.read_csv(file.path, chunksize=10_000, **options) as tables:
            deque(tables, maxlen=0)
    except pd.errors.ParserError:
        return True
    return False


def _notes_on_types(column_types: set[tuple[str, str]]) -> Iterator[str]:
    """From each column with each type of value in it, in all the pieces of one file."""
    early: defaultdict[str, set[str]] = defaultdict(set)
    types: defaultdict[str, set[str]] = defaultdict(set)
    uncastable: defaultdict[str, set[str]] = defaultdict(set)
    for column, kind in column_types:
        types[column].add(kind.removeprefix(LATE).removeprefix(WHOLE))
        if WHOLE not in kind:
            uncastable[column].add(kind.removeprefix(LATE))
        if not kind.startswith(LATE):
            early[column].add(kind)
    for column, kinds in types.items():
        # Later values are cast to the early type. Text and mixed JSON hold anything, and a float holds an integer.
        first = early[column] - {"int"} if "float" in early[column] else early[column]
        later = kinds - first - ({"int"} if "float" in first else set())
        named = ", ".join(sorted(kinds))
        is_cast = first <= {"int", "float"} and later.isdisjoint(uncastable[column])
        if not first:
            where = "first appears late in the file, with no value in the first 10 MB"
            yield f"column {column} {where}, so {FAILS} on it: {_PASS_FEATURES}"
        elif later and len(first) == 1 and first != {"str"} and not is_cast:
            yield f"column {column} changes type ({named}) after the first 10 MB, so {FAILS}: {_PASS_FEATURES}"
        elif later or len(first) > 1:
            yield f"column {column} changes type ({named}), which load_dataset alters, or in older versions refuses"


def unsettled(notes: list[FileNote], root: str) -> list[FileNote]:
    """Without the notes that ask for an option which the dataset's card gives the loader."""
    card = None
    if notes:
        with suppress(OSError, AuditError):
            card = parse_card(storage.read_bytes(storage.join(root, "README.md")))
    parts = [card[0].get(key) for key in ("configs", "dataset_info")] if card else []
    entries = chain.from_iterable(part if isinstance(part, list) else [part] for part in parts)
    given = {key for entry in entries if isinstance(entry, dict) for key in entry}
    given |= {"sep"} if "delimiter" in given else set()
    return [note for note in notes if given.isdisjoint(_OPTION.findall(note.reason))]

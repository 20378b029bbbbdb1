"""How `datasets.load_dataset` would fare with these files together."""

import os
from collections import defaultdict

from audit.core.quoting import listed
from audit.core.records import FileNote
from audit.formats.base import LATE
from audit.formats.discovery.inspection import Inspection
from audit.formats.registry import format_of


def notes_from_first_rows(inspections: list[Inspection]) -> list[FileNote]:
    files = [found.file for found in inspections]
    notes = [FileNote(file.name, note) for file in files for note in file.loader_notes]
    loaders = {format_of(file).loading.builder or file.format: file.name for file in files}
    if len(loaders) > 1:
        notes.append(FileNote(max(loaders.values()), f"load_dataset reads one format, and there are {listed(loaders)}"))
    for file in files:
        if not file.size and not format_of(file).loading.accepts_empty:
            notes.append(FileNote(file.name, "it has no rows, so load_dataset may fail"))
    firsts: dict[tuple[str, str], Inspection] = {}
    for found in inspections:
        file = found.file
        if found.columns and format_of(file).loading.goes_by_first_file:
            first = firsts.setdefault((os.path.dirname(file.name), file.format), found)
            if extra := sorted(_filled_columns(found) - _filled_columns(first)):
                reason = f"load_dataset fails on {listed(extra)}, of which {first.file.name} shows no value"
                notes.append(FileNote(file.name, reason))
    return notes


def _filled_columns(found: Inspection) -> set[str]:
    """Without a schema, a column of nulls gives a loader no type for it."""
    is_typed = format_of(found.file).capacity.is_arrow
    return {column.name.partition(".")[0] for column in found.columns if is_typed or column.kind != "null"}


def notes_on_types(column_types: set[tuple[str, str]]) -> list[str]:
    """From each column with each type of value in it, in all the pieces of one file."""
    types: defaultdict[str, set[str]] = defaultdict(set)
    for column, kind in column_types:
        kind = kind.removeprefix(LATE)
        types[column].add("number" if kind in ("int", "float") else kind)
    typed_early = {column for column, kind in column_types if not kind.startswith(LATE)}
    late = [
        f"column {column} first appears late in the file, with no value in the first 10 MB, so load_dataset fails on it"
        for column in types.keys() - typed_early
    ]
    mixed = [
        f"column {column} changes type ({', '.join(sorted(kinds))}), so load_dataset fails or alters its values"
        for column, kinds in types.items()
        if len(kinds) > 1
    ]
    return late + mixed

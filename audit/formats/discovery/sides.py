"""Finds parallel files, which have one name and an ending for each column, as `train.en` and `train.de` do."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable

from audit.core import storage
from audit.formats.base import DataFile
from audit.formats.discovery.not_data import may_hold_examples, split_ending, why_skipped
from audit.formats.line_file import LineFile
from audit.formats.registry import format_claiming
from audit.formats.text.parallel import ParallelText, table_of

# A language, as in en, en_XX or eng_Latn; or a direction.
_USUAL_COLUMN = re.compile(r"[a-z]{2}|[a-z]{2,3}[-_][A-Za-z]{2,4}|src|tgt|trg|source|target")
_USUAL_SOURCE = re.compile(r"en|en[-_].*|eng(_.*)?|src|source|in|input")
_TOOLS = re.compile(r"(?<![a-z])(vocab|dict|codes|model)(?![a-z])")  # one for each language, and of any length


def _column(name: str) -> str:
    """A side's ending. Empty for a file that cannot be a side."""
    stem, ending = split_ending(name)
    if not may_hold_examples(stem + ending) or not ending[1:2].isalpha():
        return ""
    if format_claiming(ending) or why_skipped(stem) or _TOOLS.search(storage.basename(stem)):
        return ""
    return name[len(stem) + 1 : len(stem) + len(ending)]


def with_other_sides(path: str) -> list[str]:
    """One side is of no use alone, so to name it is to name them all."""
    if storage.is_remote(path) or not _USUAL_COLUMN.fullmatch(_column(storage.basename(path))):
        return [path]
    stem = split_ending(path)[0]
    beside = (other for other in storage.matches(f"{glob.escape(stem)}.*") if split_ending(other)[0] == stem)
    sides = [other for other in beside if _USUAL_COLUMN.fullmatch(_column(storage.basename(other)))]
    return sides if path in sides else [path]


def sides_among(unclaimed: Iterable[tuple[str, str]], is_all_there_is: bool) -> set[str]:
    """From each file's name and path. Where there is no other data, any endings will do for files of text."""
    by_stem: defaultdict[str, list[LineFile]] = defaultdict(list)
    for name, path in unclaimed:
        if _column(name):
            by_stem[split_ending(name)[0]].append(LineFile(path, name))
    names: set[str] = set()
    for files in by_stem.values():
        sides = [file for file in files if _USUAL_COLUMN.fullmatch(_column(file.name))]
        if len(sides) < 2 <= len(files) and is_all_there_is:
            sides = [file for file in files if file.sample and not file.sample[0].startswith(b"{")]
        if len({_column(side.name) for side in sides}) > 1:
            names.update(side.name for side in sides)
    return names


def with_sides_joined(files: list[DataFile]) -> list[DataFile]:
    """The files, with one table in place of each set of sides."""
    joined = [file for file in files if file.format != ParallelText.name]
    by_stem: defaultdict[str, list[DataFile]] = defaultdict(list)
    for file in files:
        if file.format == ParallelText.name:
            by_stem[split_ending(file.name)[0]].append(file)
    for sides in by_stem.values():
        sides.sort(key=_source_first)
        joined.append(table_of(sides, [_column(side.name) for side in sides]))
    return sorted(joined, key=lambda file: file.name)


def _source_first(side: DataFile) -> tuple[bool, bool]:
    """As the name says, in `train.de-en.de`; or else as is usual."""
    column = _column(side.name)
    return f".{column}-" not in storage.basename(side.name), not _USUAL_SOURCE.fullmatch(column)

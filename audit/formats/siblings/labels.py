"""Gives a text file the labels that lie in a file beside it."""

from __future__ import annotations

from collections.abc import Callable

from audit.formats.base import DataFile
from audit.formats.registry import format_of
from audit.formats.siblings.lines import LineFile

_MOST_LINES = 2**40


def with_labels(file: DataFile, label_files: list[DataFile], belongs: Callable[[str, str], bool]) -> DataFile:
    """A list of the classes' names is no label for each line, and shows that by its length."""
    candidates = [labels for labels in label_files if belongs(file.name, labels.name)]
    labelled = format_of(file).claim.with_label_file
    if not labelled or not candidates:
        return file
    lines = LineFile(file.path, file.name).count_lines(_MOST_LINES)
    matches = [own for own in candidates if LineFile(own.path, own.name).count_lines(lines + 1) == lines]
    return file._replace(format=labelled, labels_path=matches[0].path) if len(matches) == 1 else file

"""Makes one table of a text file and the file of labels beside it."""

from collections import Counter, defaultdict

from audit.core.errors import FileFault
from audit.formats.base import DataFile, ReadOptions
from audit.formats.discovery.source import Source
from audit.formats.line_file import LineFile
from audit.formats.registry import probed
from audit.formats.siblings import names
from audit.formats.siblings.find import lists_classes
from audit.formats.text.parallel import LABEL_COLUMN, table_of
from audit.formats.text.plain_text import PlainText


def join_label_files(source: Source, sample_by: str) -> None:
    """A file of class names or numbers is no text to train on. One that joins no text is carried over as it is."""
    plain = {file.name: file for file in source.files if file.format == PlainText.name}
    named = (LineFile(file.path, name) for name, file in plain.items() if names.words(name) & names.LABEL_WORDS)
    label_files = {file.name: file for file in named if file.holds_labels}
    if not 0 < len(label_files) < len(source.files):
        return
    texts_by_part: defaultdict[frozenset[str], list[LineFile]] = defaultdict(list)
    for name, file in plain.items():
        if name not in label_files and sample_by == "line" and _is_plain_text(file):
            texts_by_part[names.part(name)].append(LineFile(file.path, name))

    partners = {name: _texts_of(file, texts_by_part[names.part(name)]) for name, file in label_files.items()}
    claims = Counter(text for texts in partners.values() for text in texts)
    tables, joined = [], set(label_files)
    for name, texts in partners.items():
        if texts and all(claims[text] == 1 for text in texts):
            columns = ["text"] if len(texts) == 1 else [_column(text, texts) for text in texts]
            tables.append(table_of([plain[side] for side in (*texts, name)], [*columns, LABEL_COLUMN]))
            joined.update(texts)
        else:
            source.skip(name, "labels for another file's lines", copied=True)
    others = [file for file in source.files if file.name not in joined]
    source.files[:] = sorted([*others, *tables], key=lambda file: file.name) if tables else others


def _is_plain_text(file: DataFile) -> bool:
    """And not, say, CoNLL in a .txt."""
    try:
        return probed(file, ReadOptions()).format == PlainText.name
    except FileFault:  # Reading reports it.
        return False


def _texts_of(labels: LineFile, texts: list[LineFile]) -> list[str]:
    """The names of those that have a line for each label. Or of one that should have, which reading reports."""
    near = [text for text in texts if names.are_near(text.name, labels.name)]
    # Where a folder holds several pairs, the names say which is whose.
    namesakes = [text for text in near if names.family(text.name) == names.family(labels.name)]
    # A header above the labels and a blank line below the texts make the lengths equal, with every label one line off.
    level = (text for text in namesakes or near if not labels.header_for(text.counts.last_filled))
    if partners := [text.name for text in level if labels.is_as_long_as(text)]:
        return partners
    if len(namesakes) != 1:
        return []
    rows = namesakes[0].counts.filled
    # With a header, or with no labels for blank lines, it still has an entry for each row. A fix follows that.
    return [] if labels.header_for(rows) is not None or lists_classes(labels, rows) else [namesakes[0].name]


def _column(name: str, texts: list[str]) -> str:
    """What tells it from the others: `premise`, for `train_premise.txt` beside `train_hypothesis.txt`."""
    shared = frozenset.intersection(*map(names.words, texts))
    return "_".join(sorted(names.words(name) - shared)) or "text"

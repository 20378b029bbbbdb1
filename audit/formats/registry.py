"""Every format. To add one, write its file and name it here."""

from audit.formats.bare_ids import BareIds
from audit.formats.base import DataFile, Format, ReadOptions
from audit.formats.conll import Conll
from audit.formats.delimited import Csv, Tsv
from audit.formats.internevo import InternEvo
from audit.formats.ipc import Ipc
from audit.formats.json_document import JsonDocument
from audit.formats.json_lines import JsonLines
from audit.formats.labelled_text import LabelledText
from audit.formats.llmc import LlmcShard
from audit.formats.mds import Mds
from audit.formats.megatron import Megatron
from audit.formats.npy import Npy
from audit.formats.parquet import Parquet
from audit.formats.plain_text import PlainText
from audit.formats.squad import Squad
from audit.formats.webdataset import WebDataset

# A `.bin` is the first of these that recognises it, or else bare ids.
_BIN_FORMATS: list[Format] = [
    Megatron(),
    LlmcShard(),
    Npy(),
    InternEvo(),
]
FORMATS: list[Format] = [
    Parquet(),
    Ipc(),
    JsonLines(),
    JsonDocument(),
    Csv(),
    Tsv(),
    PlainText(),
    LabelledText(),
    Conll(),
    Squad(),
    Mds(),
    WebDataset(),
    BareIds(unless=_BIN_FORMATS),
    *_BIN_FORMATS,
]


def format_named(name: str) -> Format:
    for known in FORMATS:
        if known.name == name:
            return known
    raise KeyError(name)


def format_of(file: DataFile) -> Format:
    return format_named(file.format)


def probed(file: DataFile, options: ReadOptions) -> DataFile:
    """The file with its true format and its dialect."""
    hidden = (known for known in FORMATS if file.format in known.hides_in and known.is_hidden_in(file, options))
    return next(hidden, format_of(file)).probe(file, options)


def format_claiming(ending: str) -> Format | None:
    """The format that a file's ending suggests. Its `probe` has the last word."""
    return next((known for known in FORMATS if ending in known.endings), None)


def known_endings() -> str:
    return " ".join(ending for known in FORMATS for ending in known.endings)

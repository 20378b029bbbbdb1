"""Every format. To add one, write its file and name it here."""

from audit.formats.base import DataFile, Disguised, Format, Indexed, ReadOptions
from audit.formats.ids.bare_ids import BareIds
from audit.formats.ids.internevo import InternEvo
from audit.formats.ids.llmc import LlmcShard
from audit.formats.ids.megatron import Megatron
from audit.formats.ids.npy import Npy
from audit.formats.tables.ipc import Ipc
from audit.formats.tables.mds import Mds
from audit.formats.tables.parquet import Parquet
from audit.formats.tables.webdataset import WebDataset
from audit.formats.text.conll import Conll, Conllu
from audit.formats.text.delimited import Csv, Tsv
from audit.formats.text.json_document import JsonDocument, JsonLines
from audit.formats.text.parallel import ParallelText, side_paths
from audit.formats.text.plain_text import PlainText
from audit.formats.text.squad import Squad

FORMATS: list[Format] = [
    Parquet(),
    Ipc(),
    JsonLines(),
    JsonDocument(),
    Csv(),
    Tsv(),
    PlainText(),
    ParallelText(),
    Conll(),
    Conllu(),
    Squad(),
    Mds(),
    WebDataset(),
    BareIds(),
    # A `.bin` is the first of these that is hidden in it, or else bare ids.
    Megatron(),
    LlmcShard(),
    Npy(),
    InternEvo(),
]
_DISGUISED = [known for known in FORMATS if isinstance(known, Disguised)]
INDEXED = [known for known in FORMATS if isinstance(known, Indexed)]


def indexes_of(file: DataFile, path: str | None = None) -> list[str]:
    """The indexes or other sides that belong beside the file, or beside its copy at `path`."""
    kind = format_of(file)
    if isinstance(kind, ParallelText):
        return side_paths(file, path or file.path)[1:]
    return kind.indexes(path or file.path) if isinstance(kind, Indexed) else []


def format_named(name: str) -> Format:
    return next(known for known in FORMATS if known.name == name)


def format_of(file: DataFile) -> Format:
    return format_named(file.format)


def probed(file: DataFile, options: ReadOptions) -> DataFile:
    """The file with its true format and its dialect."""
    hidden = (known for known in _DISGUISED if file.format in known.hides_in and known.is_hidden_in(file, options))
    return next(hidden, format_of(file)).probe(file, options)


def format_claiming(ending: str) -> Format | None:
    """The format that a file's ending suggests. Its `probe` has the last word."""
    return next((known for known in FORMATS if ending in known.claim.endings), None)


def known_endings() -> str:
    return " ".join(ending for known in FORMATS for ending in known.claim.endings)

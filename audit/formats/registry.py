"""Files to batches of rows, and back."""

from audit.formats.base import Format
from audit.formats.delimited import Delimited
from audit.formats.ipc import Ipc
from audit.formats.json_document import JsonDocument
from audit.formats.json_lines import JsonLines
from audit.formats.parquet import Parquet
from audit.formats.plain_text import PlainText
from audit.formats.token_files import BareIds, InternEvo, Megatron

FORMATS: dict[str, Format] = {
    "parquet": Parquet(),
    "arrow": Ipc(),
    "jsonl": JsonLines(),
    "json": JsonDocument(),
    "csv": Delimited(),
    "tsv": Delimited(),
    "text": PlainText(),
    "bin": BareIds(),
    "megatron": Megatron(),
    "internevo": InternEvo(),
}

# The format that a file's ending suggests. Its `probe` has the last word.
ENDINGS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".jsonlines": "jsonl",
    ".jl": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "text",
    ".text": "text",
    ".md": "text",
    ".markdown": "text",
    ".bin": "bin",
}

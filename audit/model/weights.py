"""What local safetensors files say of the token tables. Only headers and single rows are read."""

import re
from pathlib import Path
from typing import NamedTuple

import orjson

from audit.core.remembered import remembered
from audit.model.files import ModelFiles

_WEIGHT = r"(\.base_layer|\.modules_to_save)?\.weight$"
_INPUT = re.compile(r"(^|\.)(embed_tokens|wte|word_embeddings|shared|embed_in|tok_embeddings|tokens_embed)" + _WEIGHT)
_OUTPUT = re.compile(r"((^|\.)(lm_head|embed_out)|^output)" + _WEIGHT)
# Parts of a composite model that have a vocabulary of their own, which the text's ids never meet.
_OTHER_PART = re.compile("vision|visual|audio|speech|t2u|codec|depth|talker|qformer")
_MAX_HEADER_BYTES = 100 << 20
_FLOAT_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "F8_E5M2": 1}


class Table(NamedTuple):
    path: Path
    name: str
    rows: int
    columns: int
    dtype: str
    start: int  # in the file


class TokenTables(NamedTuple):
    input: Table
    output: Table | None  # None where it is tied to the input table, and so not stored


def token_tables(files: ModelFiles, expected_rows: int | None, encoder_decoder: bool = False) -> TokenTables | None:
    """Of several tables, the text model's is the one nearest to the size that its config declares."""

    def distance(table: Table) -> int:
        return abs(table.rows - expected_rows) if expected_rows else -table.rows

    for folder in files.folders:
        tables = [table for path in sorted(folder.glob("*.safetensors")) for table in _tables_in(path)]
        inputs = [table for table in tables if _INPUT.search(table.name)]
        if encoder_decoder:
            inputs = [table for table in inputs if "decoder" not in table.name] or inputs
        if inputs:
            outputs = [table for table in tables if _OUTPUT.search(table.name)]
            chosen = min(inputs, key=lambda table: (distance(table), "decoder" in table.name))
            return TokenTables(chosen, min(outputs, key=distance, default=None))
    return None


def all_zero_rows(files: ModelFiles, embedding_rows: int | None = None) -> list[int] | None:
    """The ids whose row of the input table is all zero, in order.

    None means that it could not be checked: there are no local weights, or they are quantized or cut short.
    `embedding_rows`, from the model's limits, tells the text model's table from any other.
    """
    tables = token_tables(files, embedding_rows)
    if tables is None or tables.input.dtype not in _FLOAT_BYTES:
        return None
    table = tables.input
    status = table.path.stat()
    stamp = (table.path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return remembered([repr((table, stamp))], lambda: _zero_rows_of(table))


def _zero_rows_of(table: Table) -> list[int] | None:
    width = _FLOAT_BYTES[table.dtype]
    row_bytes = table.columns * width
    if table.path.stat().st_size < table.start + table.rows * row_bytes:
        return None
    found = []
    with table.path.open("rb", buffering=0) as stream:
        for index in range(table.rows):
            stream.seek(table.start + index * row_bytes)
            # A table can take gigabytes, and the first value clears nearly every row.
            if _is_zero(stream.read(width), width) and _is_zero(stream.read(row_bytes - width), width):
                found.append(index)
    return found


def _is_zero(row: bytes, width: int) -> bool:
    """A float's last byte holds its sign, and -0.0 is zero too."""
    return not row[width - 1 :: width].strip(b"\0\x80") and not any(
        row[at::width].strip(b"\0") for at in range(width - 1)
    )


def _tables_in(path: Path) -> list[Table]:
    try:
        with path.open("rb") as stream:
            size = int.from_bytes(stream.read(8), "little")
            header = orjson.loads(stream.read(size)) if size < _MAX_HEADER_BYTES else {}
        tables = []
        for name, tensor in header.items():
            if (_INPUT.search(name) or _OUTPUT.search(name)) and not _OTHER_PART.search(name):
                rows, *others = tensor["shape"]
                start = 8 + size + tensor.get("data_offsets", [0])[0]
                # Quantizers store a table flat, as one column.
                if len(others) == 1 and others[0] > 1:
                    tables.append(Table(path, name, int(rows), int(others[0]), str(tensor.get("dtype")), start))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []  # A pointer file or a partial download: config.json still has an answer.
    return tables

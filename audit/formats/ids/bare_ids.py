"""nanoGPT's token files: nothing but ids, with EOS after each document."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from audit.core import storage
from audit.core.errors import AuditError, FileFault
from audit.formats import streams
from audit.formats.base import (
    Batch,
    BinFormat,
    Capacity,
    Claim,
    DataFile,
    Format,
    Piece,
    ReadOptions,
    byte_pieces,
    corrupt,
)
from audit.formats.discovery.foreign import HEAD_BYTES, refuse_other_content
from audit.formats.ids.id_width import check_width
from audit.formats.ids.stored_ids import IdStream, chosen_eos, write_documents


class BareIds(Format):
    name = "bin"
    claim = Claim(endings=(".bin",))
    capacity = Capacity(holds_lists=False)

    def __init__(self, unless: Sequence[BinFormat] = ()) -> None:
        """Any bytes can be read as ids, so the formats in `unless` are asked first."""
        self._others = unless

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        if file.name.lower().endswith(streams.COMPRESSED_ENDINGS):
            raise FileFault("is compressed, and token files are memory-mapped. Decompress it first.")
        head = storage.read_bytes(file.path, HEAD_BYTES)
        for other in self._others:
            if other.recognises(file, head):
                return other.probe(file, options)
        # Text is a fair stream of ids for a model of bytes.
        refuse_other_content(head, text_too=options.dtype != "uint8")
        if not options.dtype:
            raise AuditError(
                f"{file.name} has no header, and no .idx or .meta beside it, so the type of its ids is unknown. "
                "Pass --dtype (nanoGPT writes uint16), or leave the file out with --exclude."
            )
        dialect = file.dialect._replace(dtype=options.dtype, eos_id=chosen_eos(options))
        file = file._replace(format=self.name, dialect=dialect)
        check_width(file)
        if file.size % np.dtype(options.dtype).itemsize:
            raise corrupt(f"{options.dtype} ids", f"it has {file.size:,} bytes")
        return file

    def split(self, file: DataFile, piece_bytes: int) -> list[Piece]:
        return byte_pieces(file, piece_bytes)

    def read(self, piece: Piece, columns: Sequence[str] | None) -> Iterator[Batch]:
        return IdStream(piece.file).documents(piece)

    def write(self, file: DataFile, batches: Iterator[pa.RecordBatch], target: str) -> list[str]:
        with storage.open_write(target) as stream:
            write_documents(file, batches, stream)
        return [target]

    def describe(self, file: DataFile) -> str:
        return f"bare {file.dialect.dtype} ids, each document ending with id {file.dialect.eos_id}"

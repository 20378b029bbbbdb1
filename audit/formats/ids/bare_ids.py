"""nanoGPT's token files: nothing but ids, with EOS after each document."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from audit.core import storage
from audit.core.errors import AuditError, FileFault
from audit.formats import streams
from audit.formats.base import BinFormat, Claim, DataFile, ReadOptions, corrupt
from audit.formats.discovery.foreign import HEAD_BYTES, refuse_other_content
from audit.formats.ids.id_width import check_width
from audit.formats.ids.stored_ids import IdRunFormat, chosen_eos


class BareIds(IdRunFormat):
    name = "bin"
    claim = Claim(endings=(".bin",))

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

    def describe(self, file: DataFile) -> str:
        return f"bare {file.dialect.dtype} ids, each document ending with id {file.dialect.eos_id}"

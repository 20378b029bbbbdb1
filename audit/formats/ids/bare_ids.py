"""nanoGPT's token files: nothing but ids, with EOS after each document. Only their values tell their width."""

import numpy as np

from audit.core import storage
from audit.core.errors import AuditError, FileFault
from audit.formats.base import Claim, DataFile, ReadOptions, corrupt
from audit.formats.compression import COMPRESSED_ENDINGS
from audit.formats.ids.stored_ids import IdRunFormat, chosen_eos, id_count, ids_at
from audit.formats.not_ids import HEAD_BYTES, check_sample, refuse_other_content

_SAMPLE_IDS = 1 << 15


class BareIds(IdRunFormat):
    name = "bin"
    claim = Claim(endings=(".bin",))

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        if file.name.lower().endswith(COMPRESSED_ENDINGS):
            raise FileFault("is compressed, and token files are memory-mapped. Decompress it first.")
        # Text is a fair stream of ids for a model of bytes.
        refuse_other_content(storage.read_bytes(file.path, HEAD_BYTES), text_too=options.dtype != "uint8")
        if not options.dtype:
            raise AuditError(
                f"{file.name} has no header, and no .idx or .meta beside it, so the type of its ids is unknown. "
                "Pass --dtype (nanoGPT writes uint16), or leave the file out with --exclude."
            )
        dialect = file.dialect._replace(dtype=options.dtype, eos_id=chosen_eos(options))
        file = file._replace(format=self.name, dialect=dialect)
        # The start, the middle and the end, since files are often joined and padded.
        length = id_count(file)
        for start in sorted({0, length // 2, max(length - _SAMPLE_IDS, 0)}):
            check_sample(ids_at(file, start - start % 8, _SAMPLE_IDS))
        if options.dtype == "uint8" and (dialect.eos_id or 0) > 255:
            raise FileFault(f"cannot be uint8, which has no room for EOS, id {dialect.eos_id}. Check --dtype.")
        if file.size % np.dtype(options.dtype).itemsize:
            raise corrupt(f"{options.dtype} ids", f"it has {file.size:,} bytes")
        return file

    def describe(self, file: DataFile) -> str:
        return f"bare {file.dialect.dtype} ids, each document ending with id {file.dialect.eos_id}"

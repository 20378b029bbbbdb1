"""nanoGPT's token files: nothing but ids, with EOS after each document. Only their values tell their width."""

from collections.abc import Sequence

import numpy as np

from audit.core import storage
from audit.core.arrays import Ints
from audit.core.errors import AuditError, FileFault
from audit.formats.base import BinFormat, Claim, DataFile, ReadOptions, corrupt
from audit.formats.compression import COMPRESSED_ENDINGS
from audit.formats.discovery.not_data import HEAD_BYTES, refuse_other_content
from audit.formats.ids.stored_ids import IdRun, IdRunFormat, chosen_eos

_SAMPLE_IDS = 1 << 15
_FEWEST_IDS = 4
_NO_VOCABULARY = 1 << 20  # No tokenizer has so many ids.
_LARGEST_UPPER_HALF = _NO_VOCABULARY >> 16
_USUAL_TYPES = {1: "uint8", 2: "uint16", 4: "uint32", 8: "int64"}


class BareIds(IdRunFormat):
    name = "bin"
    claim = Claim(endings=(".bin",))

    def __init__(self, unless: Sequence[BinFormat] = ()) -> None:
        """Any bytes can be read as ids, so the formats in `unless` are asked first."""
        self._others = unless

    def probe(self, file: DataFile, options: ReadOptions) -> DataFile:
        if file.name.lower().endswith(COMPRESSED_ENDINGS):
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


def check_width(file: DataFile) -> None:
    """Looks at the start, the middle and the end, since files are often joined and padded."""
    stream, given = IdRun(file), file.dialect.dtype
    for start in sorted({0, stream.length // 2, max(stream.length - _SAMPLE_IDS, 0)}):
        check_sample(stream.ids(start - start % 8, _SAMPLE_IDS))
    if given == "uint8" and (file.dialect.eos_id or 0) > 255:
        raise FileFault(f"cannot be uint8, which has no room for EOS, id {file.dialect.eos_id}. Check --dtype.")


def check_sample(ids: Ints) -> None:
    if _are_halves(ids):
        sign = "every second id is 0 or close to it"
    elif _are_pairs(ids):
        sign = "most ids are far beyond any vocabulary"
    else:
        return
    likely = _USUAL_TYPES[_likely_width(ids)]
    raise FileFault(f"looks like {likely}, not {ids.dtype}: read as {ids.dtype}, {sign}. Pass --dtype {likely}.")


def _likely_width(ids: Ints) -> int:
    while _are_halves(ids):
        ids = ids[: len(ids) // 2 * 2].view(f"i{ids.itemsize * 2}")
    while _are_pairs(ids):
        ids = ids.view(f"u{ids.itemsize // 2}")
    return ids.itemsize


def _are_halves(ids: Ints) -> bool:
    """Whether every second value is the nearly empty upper half of a wider id."""
    if ids.itemsize == 8:
        return False
    pairs = ids[: len(ids) // 2 * 2].view(f"u{ids.itemsize}").reshape(-1, 2)
    # Padding says nothing, and nor does a negative marker such as -100, whose upper half is all ones.
    lower, upper = pairs[pairs.any(axis=1) & (pairs[:, 1] != np.iinfo(pairs.dtype).max)].T
    if len(upper) < _FEWEST_IDS:
        return False
    ceiling = np.sort(upper)[len(upper) * 98 // 100]
    # Only two bytes can be too few for an id. A short run of small ids may be chance.
    allowed = _LARGEST_UPPER_HALF if ids.itemsize == 2 and len(upper) >= 4 * _FEWEST_IDS else 0
    return bool(ceiling <= allowed and np.mean(lower > ceiling) > 0.5)


def _are_pairs(ids: Ints) -> bool:
    """Whether each value is two narrower ids, the second of which makes it huge."""
    filled = ids[ids != 0].astype(np.int64)
    return len(filled) >= _FEWEST_IDS and bool(np.mean(np.abs(filled) >= _NO_VOCABULARY) > 0.5)

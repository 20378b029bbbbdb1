"""Any bytes can be read as ids. These checks refuse those of another kind of file, or of ids of another width."""

import re

import numpy as np

from audit.core.arrays import Ints
from audit.core.errors import FileFault

_FEWEST_IDS = 4
_NO_VOCABULARY = 1 << 20  # No tokenizer has so many ids.
_LARGEST_UPPER_HALF = _NO_VOCABULARY >> 16
_USUAL_TYPES = {1: "uint8", 2: "uint16", 4: "uint32", 8: "int64"}
HEAD_BYTES = 1024
EXPORT = "Export its rows as Parquet or JSON Lines."
_LEAVE_OUT = "Leave it out with --exclude."
_UNPACK = "Unpack it first."
# First bytes, what they mean, and the remedy. Each pattern is too long for ids to match it by chance.
_HEADERS = [
    (rb"GGUF", "a GGUF model", "Name the training data instead, or leave the file out with --exclude."),
    (rb'.{4}\0{4}\{"[ -~]{4}', "a safetensors file", _LEAVE_OUT),
    (rb"PK\x03\x04.\0", "a zip archive, as torch.save and numpy.savez write", EXPORT),
    (rb"\x80\x02\x8a\nl\xfc|\x80[\4\5]\x95.{5}\0{3}|\x80[\2\3](c[\w.]+\n|[\]}]q\0)", "a pickle", EXPORT),
    (rb"\x89HDF\r\n", "an HDF5 file", EXPORT),
    (rb"SQLite format 3", "an SQLite database", EXPORT),
    (rb"LITPKDS", "a packed dataset of lit-gpt", EXPORT),
    (rb"MMIDIDX\0|TNTIDX\0", "the index of a token file", "Name the .bin that it belongs to."),
    (rb"PAR1\x15", "a Parquet file", "Give it the ending .parquet."),
    (rb"ARROW1\0\0|\xff{4}..\0\0\x10\0\0\0\0\0\n\0", "an Arrow file", "Give it the ending .arrow."),
    (rb".{257}ustar[\0 ]", "a tar archive", "Give it the ending .tar."),
    (rb"\x1f\x8b\x08[\0\x08].{4}[\0\2\4][\0\3\x0a\x0b\x13\xff]", "compressed with gzip", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
    (rb"BZh[1-9]1AY&SY", "compressed with bzip2", _UNPACK),
    (rb"\xfd7zXZ\0", "compressed with xz", _UNPACK),
]
_CONTROL_BYTES = re.compile(rb"[\0-\x08\x0e-\x1f]")


def refuse_other_content(head: bytes, text_too: bool = False) -> None:
    """Raises FileFault for a file whose first bytes show that it is no stream of ids."""
    for pattern, what, remedy in _HEADERS:
        if re.match(pattern, head, re.DOTALL):
            raise FileFault(f"is {what}, and not data that is read under this name. {remedy}")
    # llm.c and its forks start each file with a date and a version, and fill the rest of 1,024 bytes with zeros.
    number = int.from_bytes(head[:4], "little")
    if 2020_01_01 <= number <= 2099_12_31 and head[512:HEAD_BYTES] == bytes(512):
        raise FileFault(
            f"has a header in the manner of llm.c, with the number {number}, as its "
            f"weights, tokenizers and evaluation sets do. Only its shards of training ids are read. {_LEAVE_OUT}"
        )
    if text_too and _is_text(head):
        raise FileFault("holds text, and not ids. Give it the ending of its format, such as .jsonl or .txt.")


def _is_text(head: bytes) -> bool:
    # The last character may be cut in two.
    is_utf8 = len(head.decode(errors="ignore").encode()) >= len(head) - 3
    return len(head) >= 32 and is_utf8 and not _CONTROL_BYTES.search(head) and len(set(head)) > 8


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

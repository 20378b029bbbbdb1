"""Files and folders that are known and not read. Each is refused by name, so that it is never taken for data."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from audit.core import storage
from audit.core.errors import FileFault

HEAD_BYTES = 1024
_EXPORT = "Export its rows as Parquet or JSON Lines."
_LEAVE_OUT = "Leave it out with --exclude."
_UNPACK = "Unpack it first."
# First bytes, what they mean, and the remedy. Each pattern is too long for ids to match it by chance.
_HEADERS = [
    (re.compile(pattern, re.DOTALL).match, what, remedy)
    for pattern, what, remedy in [
        (rb"GGUF", "a GGUF model", "Name the training data instead, or leave the file out with --exclude."),
        (rb'.{4}\0{4}\{"[ -~]{4}', "a safetensors file", _LEAVE_OUT),
        (rb"PK\x03\x04.\0", "a zip archive, as torch.save and numpy.savez write", _EXPORT),
        (rb"\x80\x02\x8a\nl\xfc|\x80[\4\5]\x95.{5}\0{3}|\x80[\2\3](c[\w.]+\n|[\]}]q\0)", "a pickle", _EXPORT),
        (rb"\x89HDF\r\n", "an HDF5 file", _EXPORT),
        (rb"SQLite format 3", "an SQLite database", _EXPORT),
        (rb"LITPKDS", "a packed dataset of lit-gpt", _EXPORT),
        (rb"MMIDIDX\0|TNTIDX\0", "the index of a token file", "Name the .bin that it belongs to."),
        (rb"PAR1\x15", "a Parquet file", "Give it the ending .parquet."),
        (rb"ARROW1\0\0|\xff{4}..\0\0\x10\0\0\0\0\0\n\0", "an Arrow file", "Give it the ending .arrow."),
        (rb".{257}ustar[\0 ]", "a tar archive", "Give it the ending .tar."),
        (rb"\x1f\x8b\x08[\0\x08].{4}[\0\2\4][\0\3\x0a\x0b\x13\xff]", "compressed with gzip", _UNPACK),
        (rb"\x28\xb5\x2f\xfd", "compressed with zstd", _UNPACK),
        (rb"BZh[1-9]1AY&SY", "compressed with bzip2", _UNPACK),
        (rb"\xfd7zXZ\0", "compressed with xz", _UNPACK),
    ]
]
_CONTROL_BYTES = re.compile(rb"[\0-\x08\x0e-\x1f]")


class Foreign(NamedTuple):
    """A dataset that is not read. All its files are passed over, so that its metadata is not taken for rows."""

    what: str
    remedy: str = _EXPORT


_LANCE = Foreign("a Lance dataset", "Export it as Parquet: pyarrow.parquet.write_table(dataset.to_table(), path).")
_LITDATA = Foreign("a litdata dataset")
_DATATROVE = Foreign("a token file of datatrove", "Write it with MegatronDocumentTokenizer, or scan the text instead.")
_STREAMING = Foreign("an MDS shard compressed with Brotli or Snappy", "Write it as MDS: plain, zstd, gz or bz2.")
# The first group is the dataset, and also the start of the name of each of its files.
_FOREIGN_NAMES = [
    (re.compile(pattern).fullmatch, foreign)
    for pattern, foreign in [
        (r"((?:.*/)?)(_versions/\d+\.manifest|data/\w+\.lance)", _LANCE),
        (r"(.*\.lance)", _LANCE),
        (r"(.*\.ds)(\.(index|metadata|loss))?", _DATATROVE),
        (r"(.*\.mds\.(br|snappy))", _STREAMING),
    ]
]
_LITDATA_CHUNK = re.compile(r"chunk-\d+-\d+\.bin")
_LITDATA_INDEX = re.compile(rb'\s*\{\s*"chunks":\s*\[\s*\{\s*"chunk_bytes"')


def foreign_datasets(files: Iterable[tuple[str, str]]) -> dict[str, Foreign]:
    """From each file's name and path: the start of the names of each dataset's files, and what it is."""
    found: dict[str, Foreign] = {}
    for name, path in files:
        if storage.basename(name) == "index.json" and _LITDATA_INDEX.match(_head(path)):
            found[os.path.join(os.path.dirname(name), "")] = _LITDATA
        elif _LITDATA_CHUNK.fullmatch(storage.basename(name)) and _starts_with_offsets(_head(path)):
            found[name] = _LITDATA
        elif known := next(((start[1], kind) for match, kind in _FOREIGN_NAMES if (start := match(name))), None):
            found[known[0]] = known[1]
    folders = tuple(start for start in found if start[-1:] in ("", "/"))
    return {start: foreign for start, foreign in found.items() if start in folders or not start.startswith(folders)}


def _starts_with_offsets(head: bytes) -> bool:
    """A count, and then so many offsets and one more, of which the first points just past them."""
    return int.from_bytes(head[4:8], "little") == 4 * int.from_bytes(head[:4], "little") + 8


def _head(path: str) -> bytes:
    try:
        return storage.read_bytes(path, HEAD_BYTES)
    except OSError:
        return b""


def refuse_other_content(head: bytes, text_too: bool = False) -> None:
    """Raises FileFault for a file whose first bytes show that it is no stream of ids."""
    for matches, what, remedy in _HEADERS:
        if matches(head):
            raise FileFault(f"is {what}, and not data that is read under this name. {remedy}")
    if _has_dated_header(head):
        raise FileFault(
            f"has a header in the manner of llm.c, with the number {int.from_bytes(head[:4], 'little')}, as its "
            f"weights, tokenizers and evaluation sets do. Only its shards of training ids are read. {_LEAVE_OUT}"
        )
    if text_too and _is_text(head):
        raise FileFault("holds text, and not ids. Give it the ending of its format, such as .jsonl or .txt.")


def _has_dated_header(head: bytes) -> bool:
    """llm.c and its forks start each file with a date and a version, and fill the rest of 1,024 bytes with zeros."""
    is_date = 2020_01_01 <= int.from_bytes(head[:4], "little") <= 2099_12_31
    return is_date and head[512:HEAD_BYTES] == bytes(512)


def _is_text(head: bytes) -> bool:
    # The last character may be cut in two.
    is_utf8 = len(head.decode(errors="ignore").encode()) >= len(head) - 3
    return len(head) >= 32 and is_utf8 and not _CONTROL_BYTES.search(head) and len(set(head)) > 8

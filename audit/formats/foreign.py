"""Files and folders that are known and not read. Each is refused by name, so that it is never taken for data."""

from __future__ import annotations

import re

from audit.core.errors import FileFault

HEAD_BYTES = 1024
_EXPORT = "Export its rows as Parquet or JSON Lines."
_LEAVE_OUT = "Leave it out with --exclude."
_UNPACK = "Unpack it first."
# First bytes, what they mean, and the remedy. Each pattern is too long for ids to match it by chance.
_HEADERS = [
    (re.compile(pattern, re.DOTALL).match, what, remedy)
    for pattern, what, remedy in [
        (rb"GGUF", "a GGUF model", _LEAVE_OUT),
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


def refuse_other_content(head: bytes, text_too: bool = False) -> None:
    """Raises FileFault for a file whose first bytes show that it is no stream of ids."""
    for matches, what, remedy in _HEADERS:
        if matches(head):
            raise FileFault(f"is {what}, and not a file of ids. {remedy}")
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

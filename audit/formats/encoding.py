"""Which encoding a text file has. All that is above this layer sees UTF-8."""

import codecs
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from audit.core.errors import AuditError, Refusal

UTF8 = "utf-8"
ASCII_SO_FAR = "ascii"
# chardet reads no damaged UTF-16, even with its mark, and does not tell the byte order to write it back in.
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", UTF8)
_HIGH_BYTES = bytes(range(128, 256))
_SAMPLE_BYTES = 100_000
_CONTEXT_BYTES = 100
_MOST_BYTES_BY_CHANCE = 16
_RUN = re.compile(rb"[\x80-\xff]+")
_RUNS_NEARBY = re.compile(rb"[\x80-\xff]++(?:[\0-\x7f]{1,%d}+[\x80-\xff]++)*" % (2 * _CONTEXT_BYTES))
# Filler, and a UTF-8 letter, quote mark or emoji cut short. No text in another encoding has only these.
_DAMAGE = re.compile(rb"\x80*[\x81\x8d\x8f\x90\x9d\xfd-\xff]+|\xc3|\xe2\x80|\xf0\x9f.?")


def _named(given: str) -> str:
    try:
        "a".encode(given)
    except LookupError as error:
        raise AuditError(f"--encoding {given} is not known. Use a name such as utf-8 or cp1252.") from error
    name = codecs.lookup(given).name.removesuffix("-sig")
    return f"{name}-le" if name in ("utf-16", "utf-32") else name


def declared(head: bytes, given: str | None) -> str | None:
    """The encoding that a file's first bytes or the user say that it has."""
    if marked := next((name for name in _MARKED if head.startswith("\ufeff".encode(name))), None):
        return marked
    if given:
        name = _named(given)
        # One flag speaks for all of a dataset's files, and would garble those that are UTF-8 already.
        return UTF8 if name != UTF8 and _is_surely_utf8(head, name) else name
    # Without its mark, UTF-16 can pass for UTF-8 that is full of NULs.
    return guess if b"\0" in head[:512] and (guess := _guess(head)) in _MARKED else None


def detected(blocks: Iterable[bytes], patience: int | None = None) -> str:
    """The encoding of the bytes beyond ASCII. Gives up with ASCII_SO_FAR after `patience` blocks that have none."""
    sample = b""
    for count, block in enumerate(blocks):
        if not sample and count == patience:
            return ASCII_SO_FAR
        if not sample and shows_utf8(block):
            return UTF8
        for found in () if block.isascii() else _RUNS_NEARBY.finditer(block):
            sample += block[max(found.start() - _CONTEXT_BYTES, 0) : found.end() + _CONTEXT_BYTES]
        if len(sample) > _SAMPLE_BYTES:
            break
    if _is_damaged_utf8(sample):
        return UTF8
    # A stray line of UTF-8 would rule out the right encoding. Reading reports that line.
    return _guess(b"\n".join(line for line in sample.split(b"\n") if line.isascii() or not is_utf8(line)))


def shows_utf8(block: bytes) -> bool:
    """Whether it has characters beyond ASCII, and all are UTF-8. Its ends may lie within one."""
    inner = block.strip(_HIGH_BYTES)
    return not inner.isascii() and is_utf8(inner)


def is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def has_utf8_line(block: bytes, name: str) -> bool:
    """Whether a line of this text in `name` is really UTF-8, as where two files were joined.

    Chance makes a few short lines valid UTF-8 too, but of letters that `name` lacks or that it spells no shorter.
    """
    for line in block.split(b"\n"):
        with suppress(UnicodeError):
            if not line.isascii() and len(line.decode().encode(name)) < len(line):
                return True
    return False


def _is_surely_utf8(head: bytes, name: str) -> bool:
    """And not text in `name` that is valid UTF-8 by chance."""
    block = head.rstrip(_HIGH_BYTES)  # It may end within a character.
    if block.isascii() or not is_utf8(block):
        return False
    return len(block) - len(block.translate(None, _HIGH_BYTES)) > _MOST_BYTES_BY_CHANCE or has_utf8_line(block, name)


def _is_damaged_utf8(sample: bytes) -> bool:
    """chardet would name some other encoding, in which the sound rows are garbled. Chance makes few runs valid."""
    runs = _RUN.findall(sample)
    valid = sum(map(len, filter(_is_utf8_run, runs)))
    return valid * 10 >= sum(map(len, runs)) or all(map(_DAMAGE.fullmatch, runs))


def _is_utf8_run(run: bytes) -> bool:
    """Whole, or cut short after a few letters, as by a limit that counts bytes."""
    try:
        letters, size = codecs.utf_8_decode(run, "strict", False)
    except UnicodeDecodeError:
        return False
    return size == len(run) or len(letters) > 1


def _guess(sample: bytes) -> str:
    import chardet

    # Shift JIS 2004 reads a backslash as ¥. And where £ is the only sign beyond ASCII, chardet takes it for Ł.
    unwanted = ["shift_jis_2004", *(["cp1250", "iso8859-2"] if re.search(rb" \xa3\d|[,\"]\xa3\d", sample) else [])]
    name = (
        chardet.detect(
            sample,
            encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,
            exclude_encodings=unwanted,
            prefer_superset=True,
            compat_names=False,
        )["encoding"]
        or UTF8
    )
    is_western = not sample.isascii() and sample.decode(name, "replace") == sample.decode("cp1252", "replace")
    return "Windows-1252" if is_western else name.replace("cp125", "Windows-125")  # Of two that fit, the commoner.


def _errors(encoding: str) -> str:
    """Bytes that the encoding lacks travel as lone surrogates: their row is a fault, and is written back intact."""
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"


def to_utf8(encoding: str) -> Callable[[bytes], bytes]:
    """Transcodes one block after another. An empty block ends the stream."""
    decoder = codecs.getincrementaldecoder(encoding)(_errors(encoding))
    return lambda block: decoder.decode(block, final=not block).encode(errors="surrogatepass")


def from_utf8(block: bytes, encoding: str) -> bytes:
    try:
        return block.decode(errors="surrogatepass").encode(encoding, _errors(encoding))
    except UnicodeEncodeError as error:
        lacking = error.object[error.start]
        raise Refusal(f"A repaired row holds {lacking!r}, which {encoding} lacks. Pass --format jsonl.") from error

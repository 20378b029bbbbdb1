"""Where the record batches of an Arrow file lie, from their headers alone. Arrow's readers would read them whole."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

from audit.core import storage
from audit.formats.base import DataFile, corrupt

_CONTINUES = -1
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
_FOOTER_END = struct.Struct("<i6s")  # the footer's size, and the magic
_BLOCK = struct.Struct("<qi4xq")  # in the footer: a message's position, and the sizes of its header and body


class StoredBatch(NamedTuple):
    position: int
    rows: int
    size: int


class _Table(NamedTuple):
    """A FlatBuffers table, which is how Arrow writes headers. Fields go by their numbers in Arrow's schemas."""

    data: bytes
    start: int

    def _read(self, kind: str, position: int) -> int:
        return int(struct.unpack_from(kind, self.data, position)[0])

    def _place(self, field: int) -> int | None:
        directory, entry = self.start - self._read("<i", self.start), 4 + 2 * field
        offset = self._read("<H", directory + entry) if entry < self._read("<H", directory) else 0
        return self.start + offset if offset else None

    def number(self, field: int, kind: str) -> int:
        place = self._place(field)
        return 0 if place is None else self._read(kind, place)

    def target(self, field: int) -> int | None:
        """Where the table or list that this field points to begins."""
        place = self._place(field)
        return None if place is None else place + self._read("<I", place)


def _root(data: bytes) -> _Table:
    return _Table(data, struct.unpack_from("<I", data)[0])


def stored_batches(file: DataFile) -> list[StoredBatch]:
    with storage.open_read(file.path) as stream:
        try:
            return list((_of_a_file if file.dialect.variant == "file" else _of_a_stream)(stream, file.size))
        except (struct.error, ValueError) as error:
            raise corrupt("Arrow", "a header is damaged, or describes more than the file holds") from error


def _of_a_stream(stream: IO[bytes], end: int) -> Iterator[StoredBatch]:
    position = 0
    while position < end and (message := _message(stream, position, end)):
        batch, position = message
        if batch:
            yield batch


def _of_a_file(stream: IO[bytes], end: int) -> Iterator[StoredBatch]:
    size, magic = _FOOTER_END.unpack(_bytes_at(stream, end - _FOOTER_END.size, _FOOTER_END.size, end))
    if magic != b"ARROW1":
        raise ValueError
    footer = _root(_bytes_at(stream, end - _FOOTER_END.size - size, size, end))
    if (blocks := footer.target(3)) is None:
        return
    for index in range(struct.unpack_from("<I", footer.data, blocks)[0]):
        message = _message(stream, _BLOCK.unpack_from(footer.data, blocks + 4 + index * _BLOCK.size)[0], end)
        if message is None or message[0] is None:
            raise ValueError
        yield message[0]


def _message(stream: IO[bytes], position: int, end: int) -> tuple[StoredBatch | None, int] | None:
    """The record batch here, if it is one, and the position after it. None at the mark that ends a stream."""
    start, size = position, _CONTINUES
    while size == _CONTINUES and start < position + 8:
        (size,) = struct.unpack("<i", _bytes_at(stream, start, 4, end))
        start += 4
    if size == 0:
        return None
    message = _root(_bytes_at(stream, start, size, end))
    body, header = message.number(3, "<q"), message.target(2)
    if header is None or not 0 <= body <= end - start - size:
        raise ValueError
    if (kind := message.number(1, "<B")) == (_DICTIONARY if position else _SCHEMA):
        return None, start + size + body
    rows = _Table(message.data, header).number(0, "<q")
    if kind != _RECORD_BATCH or rows < 0:
        raise ValueError
    return StoredBatch(position, rows, body), start + size + body


def _bytes_at(stream: IO[bytes], position: int, size: int, end: int) -> bytes:
    if not 0 <= position <= position + size <= end:
        raise ValueError
    stream.seek(position)
    return stream.read(size)

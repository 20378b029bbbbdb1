"""Where a thread stopped in a file that can only be read forwards, so that its next piece goes on from there."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from audit.core.errors import FileFault
from audit.formats.base import TO_THE_END, DataFile

_resting = threading.local()


def forget_cursor() -> None:
    """Releases the file that this thread may hold open."""
    vars(_resting).pop("cursor", None)


def read_on(file: DataFile, part: object, opener: Callable[[], Iterator[Any]], start: int, stop: int) -> Iterator[Any]:
    """The blocks of `opener` from `start` to their end. `stop` is where the next piece of that part will begin."""
    key = os.getpid(), file, part  # A forked worker shares its parent's open files, so it must open its own.
    left_under, cursor = vars(_resting).pop("cursor", (None, None))
    if left_under != key or cursor.offset > start:
        cursor = BlockCursor(opener())
    is_sound = True
    try:
        yield from cursor.blocks(start, stop)
    except BaseException as error:
        is_sound = isinstance(error, GeneratorExit | FileFault)  # After any other, its stream would seem to end.
        raise
    finally:
        if is_sound and file.stamp and stop != TO_THE_END:
            _resting.cursor = key, cursor


class BlockCursor:
    """Blocks of bytes or of rows, part read. With it a worker decodes a file once, however many pieces it gets."""

    def __init__(self, blocks: Iterator[Any]) -> None:
        self._rest = blocks
        self._kept: deque[Any] = deque()  # A piece reads past its end, to finish its last row.
        self._fault: str | None = None  # Each later piece must meet it too, without another pass.
        self.offset = 0  # of the first kept block

    def blocks(self, start: int, stop: int) -> Iterator[Any]:
        """From `start` to the end. What lies past `stop` is kept for the next piece."""
        position, index = self.offset, 0
        while index < len(self._kept) or self._read_more():
            block = self._kept[index]
            wanted, position = block[max(start - position, 0) :], position + len(block)
            if position < stop:
                self.offset += len(self._kept.popleft())
            else:
                index += 1
            if wanted:
                yield wanted

    def _read_more(self) -> bool:
        if self._fault:
            raise FileFault(self._fault)
        try:
            self._kept.append(next(self._rest))
        except StopIteration:
            return False
        except FileFault as fault:
            self._fault = str(fault)
            raise
        return True

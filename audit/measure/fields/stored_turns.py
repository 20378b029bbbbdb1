"""The outlines of plain chats, read from Arrow's buffers. To walk each turn in Python would slow a scan of chats."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pyarrow as pa

from audit.core.arrays import Ints
from audit.measure.fields.structure import BLANK, END_OF_THOUGHT, Outlines, is_a_name

_LONGEST_BLANK = max(map(len, BLANK))


def outlines_of_turns(chats: pa.Array, places: Ints, speaker_keys: Collection[str]) -> Outlines | None:
    """Of the rows at `places`. None unless every turn has the same keys, each with a text and no reasoning."""
    if not pa.types.is_list(chats.type) or not pa.types.is_struct(chats.type.value_type) or chats.null_count:
        return None
    edges, keys = _offsets(chats), [field.name for field in chats.type.value_type]
    turns = chats.values[int(edges[0]) : int(edges[-1])]  # flatten() would import all of pyarrow.compute.
    if not len(turns):
        return None
    edges = edges - edges[0]
    parts: list[list[int] | list[bytes]] = [np.diff(edges).tolist()]
    for key, texts in zip(keys, turns.flatten(), strict=True):
        if not pa.types.is_string(texts.type) or texts.null_count:
            return None
        offsets = _offsets(texts)
        letters = bytes(memoryview(texts.buffers()[2] or b"")[offsets[0] : offsets[-1]])
        offsets = offsets - offsets[0]
        if is_a_name(key, speaker_keys):
            parts.append([letters[start:stop] for start, stop in pairwise(offsets[edges].tolist())])
        elif END_OF_THOUGHT.encode() in letters or _has_a_blank(letters, offsets):
            return None
    own = list(zip(*parts, strict=True))
    return Outlines(("turns", *keys), own if len(places) == len(own) else [own[at] for at in places.tolist()])


def _offsets(array: pa.Array) -> Ints:
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def _has_a_blank(letters: bytes, offsets: Ints) -> bool:
    short = np.flatnonzero(np.diff(offsets) <= _LONGEST_BLANK)
    return any(letters[offsets[at] : offsets[at + 1]].decode(errors="replace") in BLANK for at in short)

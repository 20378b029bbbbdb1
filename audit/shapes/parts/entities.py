"""Which words belong to the same entity as the word before them, judging by their tags."""

from __future__ import annotations

import re
from collections import Counter
from itertools import pairwise
from typing import Any

_PREFIX = re.compile(r"([BIELMSU])(?:[-_]|$)")
_OUTSIDE = ("O", "o", "0", "_", "")


def continues_entity(tags: list[Any], is_sure: bool) -> list[int]:
    """The places of those words. Unless the list `is_sure` to mark entities, only a prefix such as `I-` counts."""
    if set(map(type, tags)) == {str}:
        pairs = enumerate(pairwise(tags), 1)
        return [at for at, (before, tag) in pairs if _name_continues(before, tag, is_sure)]
    if set(map(type, tags)) == {int} and is_sure:
        opening = _opening_numbers(tags)
        return [at for at, tag in enumerate(tags) if at and tag not in opening]
    return []


def _name_continues(before: str, tag: str, is_sure: bool) -> bool:
    if before in _OUTSIDE or tag in _OUTSIDE:
        return False
    if prefix := _PREFIX.match(tag):
        return prefix[1] in "IELM"
    return is_sure and tag == before


def _opening_numbers(tags: list[int]) -> set[int]:
    """Numbers do not say which of them continue an entity, so a cut goes only before one that cannot.

    0 is `O`, or in alphabetical order a `B-` tag. `O` is then the commonest, and follows any tag, as no `I-` tag does.
    """
    pairs = set(pairwise(tags))
    commonest = Counter(tags).most_common(1)[0][0]
    after = {before for before, tag in pairs if tag == commonest != before}
    is_outside = (0, 0) not in pairs and (tags[0] == commonest or len(after) > 1)
    return {0, commonest} if is_outside else {0}

"""Which pixel limit would bring a row's images or video down to so many tokens."""

import math

from audit.core.media import Patching, Size
from audit.media.base import processor_settings
from audit.model.files import ModelFiles

_LIMITS = [1 << power for power in range(25, 9, -1)]  # Few, so that many rows share one.


def patching_of(files: ModelFiles) -> Patching | None:
    """None for a model that scales every image to one size, or cuts it into tiles."""
    settings = processor_settings(files, "image_processor")
    patch, merged, size = (settings.values.get(key) for key in ("patch_size", "merge_size", "size"))
    if not (isinstance(patch, int) and isinstance(merged, int)):
        return None
    stated = size if isinstance(size, dict) else {}
    return Patching(patch * merged, settings.whole("min_pixels", least=0) or stated.get("shortest_edge") or 0)


def tokens_at(size: Size, most_pixels: int, patching: Patching) -> int:
    """At most: processors round each side either down or to the nearest patch."""
    scale = min(1, math.sqrt(most_pixels / (size.width * size.height)))
    return math.prod(max(1, round(side * scale / patching.side)) for side in size)


def pixel_limit_for(sizes: list[Size], repeats: float, room: int, patching: Patching) -> int | None:
    """The highest at which pictures of these sizes, each fed `repeats` times, take no more than `room` tokens."""
    for limit in _LIMITS:
        if limit < 2 * patching.least_pixels:  # Near there, the processor enlarges them again.
            return None
        if repeats * sum(tokens_at(size, limit, patching) for size in sizes) <= room:
            return limit
    return None

"""Packing examples into sequences, from their lengths alone."""

from bisect import bisect_left, insort

PACKED_TOGETHER = 1000  # TRL packs each run of so many rows by itself.


def best_fit_rooms(lengths: list[int], limit: int) -> list[int]:
    """The room left in each sequence, least first, once each example in turn is in the fullest that can hold it."""
    rooms: list[int] = []
    for length in lengths:
        place = bisect_left(rooms, length)
        insort(rooms, (rooms.pop(place) if place < len(rooms) else limit) - length)
    return rooms

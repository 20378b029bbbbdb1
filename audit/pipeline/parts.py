"""Saved work: streams of Arrow batches, each proven whole by a receipt that is written after it.

The media files that measurements rest on are saved beside them, and looked at before any reuse.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import pyarrow as pa

from audit.core import storage
from audit.core.media import Sighting
from audit.core.records import Json
from audit.formats.compression import KeptOpen
from audit.media.sources import stamp_at

SIGHTINGS = ".media.json"


@contextmanager
def part_writer(path: str, compressed: bool = False) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """A part that gets no batch is an empty file."""
    options = pa.ipc.IpcWriteOptions(compression="lz4" if compressed else None, use_threads=False)
    with storage.open_write(path) as stream, ExitStack() as stack:
        writers: list[pa.ipc.RecordBatchStreamWriter] = []

        def write(table: pa.RecordBatch) -> None:
            if not writers:
                writers.append(stack.enter_context(pa.ipc.new_stream(KeptOpen(stream), table.schema, options=options)))
            writers[0].write_batch(table)

        yield write


def read_part(path: str) -> Iterator[pa.RecordBatch]:
    with storage.open_read(path) as stream:
        if stream.read(1):
            stream.seek(0)
            yield from pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))


def write_receipt(base: str, parts: list[str], content: Json) -> None:
    sizes = {ending: storage.stat(base + ending).size for ending in parts}
    storage.write_bytes(f"{base}.json", json.dumps({"sizes": sizes, "content": content}).encode())


def read_receipt(base: str) -> Json | None:
    try:
        receipt = json.loads(storage.read_bytes(f"{base}.json"))
        whole = all(storage.stat(base + ending).size == size for ending, size in receipt["sizes"].items())
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return receipt["content"] if whole else None


def adopt(_: object, task: tuple[str, str]) -> None:
    """Gives a run its own copy of another run's saved work, which that one is free to delete at any moment."""
    theirs, ours = task
    if read_receipt(ours) is not None:
        return
    # Work that is missing or damaged is simply done again.
    with suppress(FileNotFoundError, PermissionError, ValueError, KeyError, TypeError):
        receipt = storage.read_bytes(f"{theirs}.json")
        for ending in json.loads(receipt)["sizes"]:
            storage.link_or_copy(theirs + ending, ours + ending)
        storage.write_bytes(f"{ours}.json", receipt)


def save_sightings(base: str, sightings: dict[str, Sighting]) -> str:
    """Returns their digest."""
    content = json.dumps(sightings).encode()
    storage.write_bytes(base + SIGHTINGS, content)
    return hashlib.sha256(content).hexdigest()[:16]


def saved_sightings(base: str) -> dict[str, Sighting]:
    return {path: Sighting(*seen) for path, seen in json.loads(storage.read_bytes(base + SIGHTINGS)).items()}


def are_media_unchanged(base: str) -> bool:
    try:
        return all(stamp_at(path) == seen.stamp for path, seen in saved_sightings(base).items())
    except (OSError, ValueError, TypeError):
        return False

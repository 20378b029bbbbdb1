"""The media files that a piece's measurements rest on. They are saved beside them, and looked at before any reuse."""

import hashlib
import json

from audit.core import storage
from audit.core.media import Sighting
from audit.media.sources import stamp_at

SIGHTINGS = ".media.json"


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

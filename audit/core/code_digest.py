"""Two installs from git can share a version number, so whatever is saved is keyed on the code itself."""

from functools import cache
from pathlib import Path

from xxhash import xxh3_128


@cache
def code_digest() -> str:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return xxh3_128(b"".join(map(Path.read_bytes, sources))).hexdigest()


def digest_of(value: object) -> str:
    """A key for a plain value, such as all that some saved work depends on."""
    return xxh3_128(ascii(value).encode()).hexdigest()

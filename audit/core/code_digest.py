"""Two installs from git can share a version number, so whatever is saved is keyed on the code itself."""

import os
from functools import cache

from xxhash import xxh3_128

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


@cache
def code_digest() -> str:
    digest = xxh3_128()
    for folder, inner, names in os.walk(_PACKAGE):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as source:
                digest.update(source.read())
    return digest.hexdigest()


def digest_of(value: object) -> str:
    """A key for a plain value, such as all that some saved work depends on."""
    return xxh3_128(ascii(value).encode()).hexdigest()

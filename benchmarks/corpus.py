"""Builds the benchmark corpus: real, unrepeated text from four Debian packages."""

from __future__ import annotations

import gzip
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

PACKAGES = ("linux-doc-6.1", "python3.11-doc", "dict-gcide", "fortunes")
SHARDS = 8
_DICTIONARY_ROW_CHARACTERS = 1000


def _unpack(folder: Path) -> Path:
    """Downloads and unpacks the packages. Nothing is installed."""
    root = folder / "packages"
    if not root.exists():
        if not shutil.which("apt-get"):
            raise SystemExit("The corpus is built from Debian packages. Elsewhere, run: make bench DATASET=path")
        folder.mkdir(parents=True, exist_ok=True)
        if subprocess.run(["apt-get", "download", "-qq", *PACKAGES], cwd=folder).returncode:
            raise SystemExit("The corpus needs Debian 12's packages. Run `apt-get update`, or: make bench DATASET=path")
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg-deb", "-x", package, folder / "unpacking"], check=True)
        (folder / "unpacking").rename(root)
    return root


def _documents(root: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(root):
        folders.sort()
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_symlink():
                continue
            if path.name == "gcide.dict.dz":
                row = ""
                for entry in gzip.decompress(path.read_bytes()).decode(errors="replace").split("\n\n"):
                    if len(row := f"{row}{entry}\n\n") >= _DICTIONARY_ROW_CHARACTERS:
                        yield row
                        row = ""
            elif "games/fortunes" in parent and not path.suffix:
                yield from path.read_text(errors="replace").split("\n%\n")
            elif path.name.endswith((".rst.gz", ".txt.gz")):
                yield gzip.decompress(path.read_bytes()).decode(errors="replace")
            elif path.name.endswith(".rst.txt") and "python3" in parent:
                yield path.read_text(errors="replace")


def build(folder: Path) -> Path:
    target = folder / "corpus"
    if not target.exists():
        unique = {text for text in _documents(_unpack(folder)) if text.strip()}
        texts = sorted(unique, key=lambda text: hashlib.sha256(text.encode()).digest())
        write_shards(texts, target)
    return target


def write_shards(texts: list[str], target: Path, copies: int = 1) -> None:
    partial = target.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    for shard in range(SHARDS * copies):
        table = pa.table({"text": texts[shard % SHARDS :: SHARDS]})
        pq.write_table(table, partial / f"train-{shard:05}.parquet", row_group_size=1000)
    partial.rename(target)

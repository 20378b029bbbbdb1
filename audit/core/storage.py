"""Local paths and fsspec URLs behind one set of functions. fsspec is imported only for a URL."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from audit.core.errors import AuditError

_VERSION_KEYS = ("ETag", "etag", "blob_id", "md5Hash", "generation", "LastModified", "mtime", "created")


class Entry(NamedTuple):
    path: str
    size: int
    # Changes whenever the content may have. None where the store gives no such sign.
    stamp: str | None


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if is_remote(text) else os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/")


def relative_to_here(path: str) -> str:
    """The short form of a path below the working folder, safe to use as a command's argument."""
    if is_remote(path) or not os.path.isabs(path) or not contains(os.getcwd(), path):
        return path
    short = os.path.relpath(path)
    return f"./{short}" if short.startswith(("-", "~")) else short


def join(base: str, *parts: str) -> str:
    return "/".join([base.rstrip("/"), *parts])


def parent(path: str) -> str:
    return path.rpartition("/")[0] if is_remote(path) else os.path.dirname(path)


def basename(path: str) -> str:
    return path.rpartition("/")[2] if os.sep == "/" else os.path.basename(path)


def contains(folder: str, path: str) -> bool:
    """Whether `path` is `folder` or lies below it, once links are followed."""
    folder, path = (name if is_remote(name) else os.path.realpath(name).replace(os.sep, "/") for name in (folder, path))
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _remote(url: str) -> tuple[Any, str]:
    import fsspec

    try:
        # Other processes write here too, so listings must not be cached.
        options = {"use_listings_cache": False} if url.startswith(("s3://", "s3a://")) else {}
        system, path = fsspec.core.url_to_fs(url, **options)
    except ImportError as error:
        extra = " Install the `s3` extra: pip install '.[s3]' in a clone." if url.startswith("s3") else ""
        raise AuditError(f"{url} needs a package that is not installed: {error}.{extra}") from error
    except ValueError as error:
        raise AuditError(f"Cannot open {url}: {error}. Check the URL's scheme.") from error
    return system, path


def forget_event_loop() -> None:
    """For a forked child, where the thread that ran the loop is gone.

    fsspec does this itself from 2025.3.2 on, but LLaMA-Factory's version of datasets allows none so new.
    """
    if loops := sys.modules.get("fsspec.asyn"):
        loops.reset_lock()


@contextmanager
def _store(url: str) -> Iterator[tuple[Any, str]]:
    """Each store's client has errors of its own; they all become one that names the URL."""
    try:
        yield _remote(url)
    except (AuditError, FileNotFoundError):
        raise
    except Exception as error:
        raise AuditError(
            f"Cannot reach {url}: {error or type(error).__name__}. Check the address, network and credentials."
        ) from error


def exists(path: str) -> bool:
    if not is_remote(path):
        return os.path.lexists(path)
    try:
        stat(path)
    except FileNotFoundError:
        return False
    return True


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    with suppress(FileNotFoundError), _store(path) as (system, inner):
        return bool(system.info(inner)["type"] == "directory")
    return False


def _remote_entry(url: str, info: dict[str, Any]) -> Entry:
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
    return Entry(url, int(info.get("size") or 0), version and f"{info.get('size')}:{version}")


def stat(path: str) -> Entry:
    if is_remote(path):
        with _store(path) as (system, inner):
            return _remote_entry(path, system.info(inner))
    found = os.stat(path)
    # The change time catches a rewrite that restores the modification time.
    return Entry(path, found.st_size, f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}")


def walk(folder: str) -> Iterator[Entry]:
    """Every file below `folder`. Locally, a hidden folder is given as one entry, and not entered."""
    if is_remote(folder):
        with _store(folder) as (system, inner):
            found = system.find(inner, detail=True)
        for name, info in sorted(found.items()):
            if (tail := name[len(inner.rstrip("/")) :].lstrip("/")) and not tail.endswith("/"):
                yield _remote_entry(join(folder, tail), info)
    else:
        yield from _walk_local(folder, frozenset())


def _walk_local(folder: str, above: frozenset[str]) -> Iterator[Entry]:
    real = os.path.realpath(folder)
    if real in above:
        return
    for child in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = join(folder, child.name)
        if child.is_dir() and not child.name.startswith("."):
            yield from _walk_local(path, above | {real})
        else:
            yield stat(path) if child.is_file() else Entry(path, -1, None)


def matches(pattern: str) -> list[str]:
    if not is_remote(pattern):
        return sorted(glob.glob(pattern, recursive=True))
    with _store(pattern) as (system, inner):
        return sorted(system.unstrip_protocol(name) for name in system.glob(inner))


def open_read(path: str, reads_ahead: bool = True) -> IO[bytes]:
    """Reading ahead in a remote file is wasted on a look at its start, and on a reader that jumps about."""
    if not is_remote(path):
        return open(path, "rb")
    with _store(path) as (system, inner):
        stream: IO[bytes] = system.open(
            inner, "rb", block_size=4 << 20, **({} if reads_ahead else {"cache_type": "none"})
        )
        return stream


def read_bytes(path: str, most: int = -1) -> bytes:
    with open_read(path, reads_ahead=False) as stream:
        return stream.read(most)


@contextmanager
def open_write(path: str) -> Iterator[IO[bytes]]:
    """The file appears under its name only once it is whole."""
    if is_remote(path):
        with tempfile.NamedTemporaryFile(prefix="audit-") as spool:
            yield spool
            spool.flush()
            with _store(path) as (system, inner):
                system.put_file(spool.name, inner)
        return
    os.makedirs(parent(path), exist_ok=True)
    partial = join(parent(path), f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "wb") as stream:
            yield stream
        os.replace(partial, path)
    except OSError as error:
        error.filename = error.filename or path
        raise
    finally:
        with suppress(OSError):
            os.unlink(partial)


def write_bytes(path: str, data: bytes) -> None:
    with open_write(path) as stream:
        stream.write(data)


def copy(source: str, target: str) -> None:
    if is_remote(source) and source.partition("://")[0] == target.partition("://")[0]:
        with _store(source) as (system, inner):
            system.cp_file(inner, _remote(target)[1])
        return
    with open_read(source) as reader, open_write(target) as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)


def link_or_copy(source: str, target: str) -> None:
    """For a file that is only ever replaced whole, never changed in place."""
    if not is_remote(source) and not is_remote(target):
        with suppress(OSError):
            os.makedirs(parent(target), exist_ok=True)
            os.link(source, target)
            return
    copy(source, target)


def remove(path: str) -> None:
    """Removes a file or a whole folder, if it is there."""
    with suppress(FileNotFoundError):
        if is_remote(path):
            with _store(path) as (system, inner):
                system.rm(inner, recursive=True)
        elif os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def cache_folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("AUDIT_CACHE") or Path(base) / "audit")

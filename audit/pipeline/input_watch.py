"""Notices an input that changes under a run. Results that mix two versions of a file must not be published."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from audit.core import storage
from audit.core.errors import AuditError
from audit.formats.registry import indexes_of
from audit.plan.plan import Plan

_LOGS = (".log", ".out")  # The run's own messages may be going to one of these.


class InputWatch:
    def __init__(self, plan: Plan, side_files: bool) -> None:
        source = plan.source
        self._root = source.root
        # A store may spell a version one way in a listing and another for one file, so it is asked again.
        listed = {file.path: file.stamp for file in source.files if not storage.is_remote(file.path)}
        others = [file.path for file in source.files if file.path not in listed]
        others += [index for file, _ in plan.files for index in indexes_of(file)]
        if side_files:
            others += [storage.join(source.root, name) for name in source.side_files if not name.endswith(_LOGS)]
        self._stamps = _stamps(others) | {path: stamp for path, stamp in listed.items() if stamp}

    def check(self) -> None:
        for path, stamp in _stamps(list(self._stamps)).items():
            if stamp != self._stamps[path]:
                name = path.removeprefix(storage.join(self._root, ""))
                how = "" if stamp else ": it is gone"
                raise AuditError(
                    f"{name} changed during the run{how}. Nothing was published. "
                    "Run the command again once the dataset is still."
                )

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        """A file that changes can break a reader in any way at all. The change is then the cause to report."""
        try:
            yield
        except Exception:
            self.check()
            raise


def _stamps(paths: list[str]) -> dict[str, str | None]:
    if not any(map(storage.is_remote, paths)):
        return {path: _stamp(path) for path in paths}
    with ThreadPoolExecutor(32) as pool:  # A store's latency is the whole cost here.
        return dict(zip(paths, pool.map(_stamp, paths), strict=True))


def _stamp(path: str) -> str | None:
    try:
        entry = storage.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return entry.stamp or str(entry.size)

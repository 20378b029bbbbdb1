"""Files at web addresses through the standard library, for environments that lack the aiohttp that fsspec needs."""

from __future__ import annotations

from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 20


def _request(url: str, method: str, **headers: str) -> Any:
    try:
        return urlopen(Request(url, headers=headers, method=method), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == 404:
            raise FileNotFoundError(url) from error
        raise


class WebFiles(AbstractFileSystem):  # type: ignore[misc]
    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        # A signed address is often good for GET alone. The body is not read.
        with _request(path, "GET", Range="bytes=0-0") as reply:
            total = reply.headers.get("Content-Range", "").rpartition("/")[2] or reply.headers.get("Content-Length", "")
            if not total.isdigit():
                raise OSError("the server does not say how large the file is, so download it first")
            return {"name": path, "type": "file", "size": int(total), "ETag": reply.headers.get("ETag")}

    def glob(self, path: str, **_: Any) -> list[str]:
        raise OSError("a glob over web addresses needs the package aiohttp")

    def _open(self, path: str, mode: str = "rb", **options: Any) -> _WebFile:
        return _WebFile(self, path, mode, **options)


class _WebFile(AbstractBufferedFile):  # type: ignore[misc]
    def _fetch_range(self, start: int, end: int) -> bytes:
        size = min(end, self.size) - start
        if size <= 0:
            return b""
        with _request(self.path, "GET", Range=f"bytes={start}-{start + size - 1}") as reply:
            unwanted = 0 if reply.status == 206 else start  # Some servers send the whole file.
            while unwanted and (block := reply.read(min(unwanted, _BLOCK_BYTES))):
                unwanted -= len(block)
            data: bytes = reply.read(size)
        if len(data) < size:
            raise OSError(f"The connection to {self.path} broke")
        return data

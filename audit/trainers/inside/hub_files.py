"""Has `datasets` find a hub dataset's files. It reads its variables on import, and a launch may set its own."""

from __future__ import annotations

import os
from dataclasses import fields
from typing import Any

_SAYS_WHERE_OR_HOW_FAST = (
    *("name", "version", "description", "data_dir", "data_files", "features"),
    *("chunksize", "block_size", "batch_size", "use_threads"),
)


def builder_options(config: Any) -> dict[str, Any]:
    """Those that differ from the builder's defaults, and bear on the rows."""
    usual, names = type(config)(), [own.name for own in fields(config) if own.name not in _SAYS_WHERE_OR_HOW_FAST]
    return {name: getattr(config, name) for name in names if getattr(config, name) != getattr(usual, name)}


class Hub:
    def __init__(self, folder: str, cache: str | None, token: str | None) -> None:
        os.chdir(folder)
        import datasets

        # Each would ask another server than the hub, for nothing that decides the files.
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
        self._cache = os.path.abspath(cache or os.path.join(datasets.config.HF_CACHE_HOME, "datasets"))
        self._token = token

    def description(self) -> None:
        return None

    def find(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The files by split: addresses; or where the hub cannot be asked, the tables that `datasets` has cached."""
        from datasets import load_dataset_builder

        builder = load_dataset_builder(**arguments, cache_dir=self._cache, token=self._token)
        if type(builder).__name__ == "Cache":
            splits = builder.as_dataset().items()
            tables = {str(split): [file["filename"] for file in own.cache_files] for split, own in splits}
            return {"files": tables, "builder": "arrow", "options": []}
        files = {str(split): list(own) for split, own in builder.config.data_files.items()}
        # The ending of a file's name can set the separator, which is found out from the file anyway.
        return {
            "files": files,
            "builder": builder.name,
            "options": list(builder_options(builder.config).keys() - {"sep"}),
        }

    def size(self, addresses: list[str]) -> int:
        from huggingface_hub import HfFileSystem

        return sum(HfFileSystem(token=self._token).sizes(addresses))

    def download(self, repository: str, revision: str | None, name: str) -> str:
        """Into the cache where the trainer will look for it."""
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(repository, name, repo_type="dataset", revision=revision, token=self._token)
        return os.path.abspath(path)

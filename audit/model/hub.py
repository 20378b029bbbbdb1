"""Requests to the model hub, and what to tell the user when one fails."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from audit.core.errors import AuditError

COMMIT = re.compile("[0-9a-f]{40}")
_GLANCE_SECONDS = 2
_TIMEOUT_SECONDS = 5
_PAUSES_SECONDS = (1, 2, 4, 8)
_LONGEST_PAUSE_SECONDS = 30
_BUSY = (429, 500, 502, 503, 504)

_Answer = TypeVar("_Answer")


class HubError(AuditError):
    """The hub did not give what was asked for. A cached copy may still do."""


@dataclass(frozen=True)
class Listing:
    commit: str
    files: tuple[str, ...]

    def __post_init__(self) -> None:
        if not COMMIT.fullmatch(self.commit):
            raise ValueError("the hub named no commit")


def glance(name: str, revision: str) -> Listing:
    """One short request with no retry, for when a whole copy is at hand.

    It goes through urllib, since importing the hub's own client would add half a second to every scan.
    """
    import ssl
    import urllib.request
    from urllib.parse import quote

    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise HubError(_unreachable(name, "HF_HUB_OFFLINE is set"))
    try:
        request = urllib.request.Request(f"{constants.ENDPOINT}/api/models/{name}/revision/{quote(revision, safe='')}")
        if token := _token():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.urlopen(request, timeout=_GLANCE_SECONDS) as response:
            answer = json.load(response)
        return Listing(answer["sha"], tuple(file["rfilename"] for file in answer["siblings"]))
    except Exception as error:
        if isinstance(getattr(error, "reason", None), ssl.SSLError):
            return list_files(name, revision)  # The hub's client brings certificates that some Pythons lack.
        raise HubError(_unreachable(name, type(error).__name__)) from error


def _token() -> str | None:
    from huggingface_hub import constants

    if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN:
        return None
    with suppress(OSError):
        return (os.environ.get("HF_TOKEN") or Path(constants.HF_TOKEN_PATH).read_text()).strip()
    return None


def list_files(name: str, revision: str) -> Listing:
    from huggingface_hub import HfApi

    def request() -> Listing:
        info = HfApi().model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
        return Listing(info.sha or "", tuple(file.rfilename for file in info.siblings or ()))

    return _patiently(name, revision, request)


def download(name: str, commit: str, files: list[str]) -> None:
    """Into the hub's cache."""
    from huggingface_hub import hf_hub_download, utils

    bars_were_on = not utils.are_progress_bars_disabled()  # type: ignore[attr-defined]
    utils.disable_progress_bars()  # type: ignore[attr-defined]
    try:
        for file in files:
            _patiently(name, commit, partial(hf_hub_download, name, file, revision=commit))
    finally:
        if bars_were_on:
            utils.enable_progress_bars()  # type: ignore[attr-defined]


def _patiently(name: str, revision: str, request: Callable[[], _Answer]) -> _Answer:
    """Asks again while the hub says that it is busy."""
    pauses = iter(_PAUSES_SECONDS)
    while True:
        try:
            return request()
        except Exception as error:
            status, headers = _response(error)
            pause = next(pauses, None) if status in _BUSY else None
            if pause is None:
                raise HubError(_advice(name, revision, error)) from error
            asked = headers.get("retry-after", "")
            time.sleep(min(int(asked), _LONGEST_PAUSE_SECONDS) if asked.isdecimal() else pause)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _response(error: Exception) -> tuple[int | None, dict[str, str]]:
    """The HTTP status and headers behind an error."""
    for cause in _causes(error):
        if (response := getattr(cause, "response", None)) is not None:
            return response.status_code, {key.lower(): value for key, value in response.headers.items()}
    return None, {}


def _advice(name: str, revision: str, error: Exception) -> str:
    status, headers = _response(error)
    log_in = "run `hf auth login`, or set HF_TOKEN"
    refused = f"{name} is not a folder here, and the hub refused it (HTTP {status})."
    if headers.get("x-error-code") == "RevisionNotFound":
        return f"{name} has no revision {revision} on the hub. Name one of its branches, tags or commits."
    if headers.get("x-error-code") == "GatedRepo":
        return f"{name} is gated (HTTP {status}). Accept its terms on its hub page, and then {log_in}."
    if status in (401, 403, 404):
        spelling = "the spelling" if revision == "main" else f"the spelling and the revision {revision}"
        return f"{refused} Check {spelling}; for a gated or private model, {log_in}."
    if status in _BUSY:
        return (
            f"The hub is busy (HTTP {status}), and still refused {name} after {len(_PAUSES_SECONDS) + 1} tries. "
            f"Try again later; for a higher rate limit, {log_in}."
        )
    return _unreachable(name, type(error).__name__)


def _unreachable(name: str, cause: str) -> str:
    return (
        f"{name} is not in the local cache, and the hub cannot be reached ({cause}). "
        "Check the network and HF_HUB_OFFLINE, or pass --model a folder with config.json and tokenizer.json."
    )

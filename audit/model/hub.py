"""Requests to the model hub, and what to tell the user when one fails."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from audit.core.errors import AuditError

COMMIT = re.compile("[0-9a-f]{40}")
_GLANCE_SECONDS = 2
_TIMEOUT_SECONDS = 5
_PAUSES_SECONDS = (1, 2, 4, 8)
_BUSY = (429, 500, 502, 503, 504)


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
    """One short request, for when a whole copy is at hand. Loading the hub's client adds 0.25 s to a scan."""
    from ssl import SSLError
    from urllib.error import HTTPError
    from urllib.parse import quote
    from urllib.request import urlopen

    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise HubError(_unreachable(name, "HF_HUB_OFFLINE is set"))
    address = f"{constants.ENDPOINT}/api/models/{name}/revision/{quote(revision, safe='')}"
    try:
        with urlopen(address, timeout=_GLANCE_SECONDS) as response:
            answer = json.load(response)
        return Listing(answer["sha"], tuple(file["rfilename"] for file in answer["siblings"]))
    except Exception as error:
        if isinstance(error, HTTPError) or isinstance(getattr(error, "reason", None), SSLError):
            # The client has the user's token, and certificates that some Pythons lack.
            return list_files(name, revision, pauses=())
        raise HubError(_unreachable(name, type(error).__name__)) from error


def list_files(name: str, revision: str, pauses: Sequence[int] = _PAUSES_SECONDS) -> Listing:
    """Asks again after each of `pauses` while the hub is busy. The client does that only for downloads."""
    from huggingface_hub import model_info

    try:
        info = model_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
        return Listing(info.sha or "", tuple(file.rfilename for file in info.siblings or ()))
    except Exception as error:
        if _status(error) not in _BUSY or not pauses:
            raise HubError(_advice(name, revision, error)) from error
    time.sleep(pauses[0])
    return list_files(name, revision, pauses[1:])


def download(name: str, commit: str, files: list[str]) -> None:
    """Into the hub's cache. `snapshot_download` would wait for ever on a hub that does not answer."""
    from huggingface_hub import hf_hub_download, utils

    bars_were_on = not utils.are_progress_bars_disabled()  # type: ignore[attr-defined]
    utils.disable_progress_bars()  # type: ignore[attr-defined]
    try:
        for file in files:
            hf_hub_download(name, file, revision=commit)
    except Exception as error:
        raise HubError(_advice(name, commit, error)) from error
    finally:
        if bars_were_on:
            utils.enable_progress_bars()  # type: ignore[attr-defined]


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, or behind its cause."""
    if error is None:
        return None
    response = getattr(error, "response", None)
    return _status(error.__cause__) if response is None else int(response.status_code)


def _advice(name: str, revision: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

    status = _status(error)
    log_in = "run `hf auth login`, or set HF_TOKEN"
    if isinstance(error, RevisionNotFoundError):
        return f"{name} has no revision {revision} on the hub. Name one of its branches, tags or commits."
    if isinstance(error, GatedRepoError):
        return f"{name} is gated (HTTP {status}). Accept its terms on its hub page, and then {log_in}."
    if status in (401, 403, 404):
        spelling = "the spelling" if revision == "main" else f"the spelling and the revision {revision}"
        return (
            f"{name} is not a folder here, and the hub refused it (HTTP {status}). "
            f"Check {spelling}; for a gated or private model, {log_in}."
        )
    if status in _BUSY:
        return (
            f"The hub is busy (HTTP {status}), and kept refusing {name}. "
            f"Try again later; for a higher rate limit, {log_in}."
        )
    return _unreachable(name, type(error).__name__)


def _unreachable(name: str, cause: str) -> str:
    return (
        f"{name} is not in the local cache, and the hub cannot be reached ({cause}). "
        "Check the network and HF_HUB_OFFLINE, or pass --model a folder with config.json and tokenizer.json."
    )

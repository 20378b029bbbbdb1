"""What a call takes from elsewhere: its report folder, and the last scan there. docs/usage.md states the rule."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError, warn
from audit.core.quoting import shell_command
from audit.core.secrets import hidden, public_words, restored
from audit.core.settings import (
    DEFAULT_OUT,
    FixSettings,
    PathLike,
    Settings,
    as_flags,
    default_out,
    is_same_model,
    resolve,
)
from audit.formats.discovery.finding import base_folder, is_pattern
from audit.launch.command import command_words
from audit.plan.configured import is_config, settings_for
from audit.report.files import read_report
from audit.report.schema.scan import ScanReport


class _NotGiven(str):
    """Tells a default from the same name given on purpose."""


USUAL_OUT: str = _NotGiven(DEFAULT_OUT)


def report_folder(out: PathLike | None) -> PathLike | None:
    return default_out() if out is USUAL_OUT else out


def last_scan(out: PathLike, required: bool) -> ScanReport | None:
    report = read_report(storage.absolute(out))
    if report and report["dataset"]:
        return report
    if required:
        raise AuditError(
            f"There is no scan of files in {os.fspath(out)}. Run `audit scan DATASET`, or name the dataset."
        )
    return None


def settings_for_fix(
    paths: Sequence[str] | None, given: Mapping[str, Any], out: PathLike | None
) -> tuple[Sequence[str], Settings, FixSettings]:
    """A fix follows the last scan if it names no dataset, or names data that the scan covered and no other model."""
    last = last_scan(out or default_out(), required=paths is None) if out or paths is None else None
    if not last or (paths and not (_covers(last, paths) and is_same_model(last, given.get("model")))):
        return paths or [], *settings_for(paths or [], given)
    dataset, scan = paths or list(map(restored, last["dataset"])), f"the scan in {os.fspath(out or default_out())}"
    scanned = dict(last["settings"])
    # The limit is written into the config that trains on the output, so only this very call may change it.
    limit = scanned.pop("max_length") if is_config(dataset, resolve(given, last)[0]) else None
    if limit and not given.get("max_length"):
        warn(f"The config's own limit applies, and not the --max-length {limit} of {scan}.")
    settings, repair = settings_for(dataset, given, {**last, "settings": scanned})
    unaided = replace(settings_for(dataset, given)[0], fail_on=settings.fail_on)
    named = [] if paths else [storage.relative_to_here(path) for path in last["dataset"]]
    if taken := [*named, *as_flags(settings, unlike=unaided)]:
        warn(f"Taken from {scan}: {hidden(shell_command(taken))}")
    return dataset, settings, repair


def _covers(last: ScanReport, paths: Sequence[str]) -> bool:
    if command_words(paths) or command_words(last["dataset"]):
        return public_words(paths) == last["dataset"]
    scanned = [base_folder(path) if is_pattern(path) else path for path in last["dataset"]]
    return all(any(storage.contains(own, hidden(path)) for own in scanned) for path in paths)

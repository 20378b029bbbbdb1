"""What a call takes from elsewhere: its report folder, and the last scan there. docs/usage.md states the rule."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from audit.core import storage
from audit.core.errors import AuditError, warn
from audit.core.settings import DEFAULT_OUT, default_out, is_same_model, resolve
from audit.formats.discovery.finding import base_folder, is_pattern
from audit.report.files import read_report
from audit.report.schema.scan import ScanReport

PathLike: TypeAlias = str | os.PathLike[str]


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


def scan_to_follow(
    out: PathLike, paths: Sequence[str], given: Mapping[str, Any], from_python: bool
) -> ScanReport | None:
    """The last scan, if it covered `paths` and the call names no other model."""
    # A program that names its data and its model relies on getting the same result, whatever was scanned before.
    stands_alone = from_python and bool(given.get("model") or given.get("tokenizer"))
    try:
        last = last_scan(out, required=False)
    except AuditError:
        if stands_alone:
            return None
        raise
    if not last or not _covers(last, paths) or not is_same_model(last, given.get("model")):
        return None
    if from_python and (differing := ", ".join(_inherited_settings(last, given))):
        scan = f"the scan in {os.fspath(out)}"
        warn(
            f"audit.fix names a model, so it does not take {differing} from {scan}. Pass each, or out=None."
            if stands_alone
            else f"audit.fix takes {differing} from {scan}. Pass out=None to take nothing."
        )
    return None if stands_alone else last


def _covers(last: ScanReport, paths: Sequence[str]) -> bool:
    scanned = [base_folder(path) if is_pattern(path) else path for path in last["dataset"]]
    return all(any(storage.contains(own, path) for own in scanned) for path in paths)


def _inherited_settings(last: ScanReport, given: Mapping[str, Any]) -> list[str]:
    """The settings that following the scan would change, but for those that have no bearing on the output."""
    alone = resolve(given)[0]
    following = replace(resolve(given, last)[0], workers=alone.workers, fail_on=alone.fail_on)
    return [f"{name}={value!r}" for name, value in vars(following).items() if value != getattr(alone, name)]

"""Writes the files of a report, and reads a stored one back."""

import json
import re
from typing import Any

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.json_text import indented
from audit.report import html, markdown
from audit.report.migration import migrate
from audit.report.schema.common import FORMAT
from audit.report.schema.fix import Manifest
from audit.report.schema.scan import ScanReport

_NUMBER_LIST = re.compile(rb"\[\n[\d\s,]+\]")


def as_json(content: ScanReport | Manifest) -> bytes:
    """Indented, except that each list of numbers keeps to one line."""
    return _NUMBER_LIST.sub(lambda found: b"".join(found[0].split()), indented(content)) + b"\n"


def write_scan_report(report: ScanReport, folder: str, name: str) -> None:
    storage.write_bytes(storage.join(folder, "report.html"), html.scan_page(report).encode())
    storage.write_bytes(storage.join(folder, "summary.md"), markdown.scan_markdown(report).encode())
    storage.write_bytes(storage.join(folder, name), as_json(report))


def write_fix_report(manifest: Manifest, folder: str, name: str) -> None:
    storage.write_bytes(storage.join(folder, ".audit", "report.html"), html.fix_page(manifest).encode())
    storage.write_bytes(storage.join(folder, name), as_json(manifest))


def read_stored(path: str) -> Any:
    """The report or manifest at `path`, with today's keys whichever release wrote it. None if there is neither."""
    try:
        stored = json.loads(storage.read_bytes(path))
    except (OSError, ValueError):
        return None
    if not isinstance(stored, dict) or stored.get("tool") != "audit":
        return None
    if stored.get("format") != FORMAT:
        raise AuditError(f"{path} has format {stored.get('format')}, from a newer audit. Upgrade, or scan again.")
    try:
        migrate(stored)
    except (KeyError, TypeError, AttributeError) as error:
        raise AuditError(f"{path} has lost part of what audit wrote in it. Delete it, and scan again.") from error
    return stored


def read_report(folder: str) -> ScanReport | None:
    report: ScanReport | None = read_stored(storage.join(folder, "report.json"))
    return report

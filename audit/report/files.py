"""Writes the files of a report, and reads a stored one back."""

from __future__ import annotations

import json
import re
from typing import cast

from audit.core import storage
from audit.core.errors import AuditError
from audit.core.json_text import indented
from audit.report import html, markdown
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


def read_report(folder: str) -> ScanReport | None:
    path = storage.join(folder, "report.json")
    try:
        report = json.loads(storage.read_bytes(path))
    except (OSError, ValueError):
        return None
    if not isinstance(report, dict) or report.get("tool") != "audit":
        return None
    if report.get("format") != FORMAT:
        raise AuditError(f"{path} has format {report.get('format')}, from a newer audit. Upgrade, or scan again.")
    return cast(ScanReport, report)

"""The exit statuses."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from audit.report.results import ScanResult

CLEAN, FINDINGS, FAILED, INTERRUPTED = 0, 1, 2, 130
_FAILING_SEVERITIES = {"error": ("error",), "warning": ("error", "warning"), "never": ()}  # by --fail-on


def scan_status(result: "ScanResult") -> int:
    if result.report["unreadable_files"]:
        return FAILED
    failing = _FAILING_SEVERITIES[result.report["settings"]["fail_on"]]
    return FINDINGS if any(finding.severity in failing for finding in result.findings) else CLEAN

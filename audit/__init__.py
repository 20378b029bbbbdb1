"""Checks a training dataset against a model before any GPU is rented, and repairs it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from audit.core.errors import AuditError, FindingsError
from audit.core.version import __version__

if TYPE_CHECKING:
    from audit.api import fix, model_limits, scan, scan_trainer
    from audit.model.limits import ModelLimits
    from audit.report.results import Finding, FixResult, ScanResult

__all__ = [
    "AuditError",
    "Finding",
    "FindingsError",
    "FixResult",
    "ModelLimits",
    "ScanResult",
    "__version__",
    "fix",
    "model_limits",
    "scan",
    "scan_trainer",
]

# Imported on first use, so that `audit --help` does not wait for Arrow.
_HOMES = {
    **dict.fromkeys(("scan", "scan_trainer", "fix", "model_limits"), "audit.api"),
    **dict.fromkeys(("ScanResult", "FixResult", "Finding"), "audit.report.results"),
    "ModelLimits": "audit.model.limits",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'audit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
